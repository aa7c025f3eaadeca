"""What a target is: a function of bytes, and valid inputs for it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from meshnode.model.errors import MeshnodeError


@dataclass(frozen=True)
class Target:
    decode: Callable[[bytes], object]
    seeds: Callable[[], list[bytes]]
    examples: int
    """How many inputs pytest tries."""

    def run(self, data):
        """Only success and our own errors are allowed."""
        with suppress(MeshnodeError):
            self.decode(data)


def target(seeds, examples=150):
    return lambda decode: Target(decode, seeds, examples)


def all_targets():
    from tests.fuzz import doors, files, links, texts

    return {
        name: each
        for module in (texts, files, links, doors)
        for name, each in vars(module).items()
        if isinstance(each, Target)
    }
