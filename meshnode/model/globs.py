"""The two glob languages of a scope: one for agent ids, one for namespaces."""

import fnmatch
from collections.abc import Iterable, Sequence

from meshnode.model import limits
from meshnode.model.errors import InvalidError, excerpt
from meshnode.model.names import is_agent_id, owner_of

NAMESPACE_SEGMENTS = 8
NAMESPACE_CHARS = 512


def split_list(items: Iterable[str]) -> tuple[str, ...]:
    """Flatten repeated and comma-separated values, dropping spaces, blanks and repeats."""
    parts = (part.strip() for item in items for part in item.split(","))
    return tuple(dict.fromkeys(part for part in parts if part))


def check_agent_glob(glob: str) -> None:
    if not is_agent_id(glob.replace("*", "x")):
        raise InvalidError(
            f"{excerpt(glob)} is not a pattern for agent ids. Use an id, with * for any run of"
            " characters, and commas between several: ai:alice,ci:*."
        )


def check_namespace_glob(glob: str) -> None:
    *parents, last = _segments(glob)
    names = parents if last in ("*", "**") else [*parents, last]
    plain = all(name.isprintable() and name and not set(name) & set("* ,") for name in names)
    if not plain or len(names) > NAMESPACE_SEGMENTS or len(glob) > NAMESPACE_CHARS + 3:
        raise InvalidError(
            f"{excerpt(glob)} is not a pattern for namespaces. Use ** for all, team/** for team"
            " and all below it, team/* for one level below it, or a whole name."
        )


def check_namespace_globs(globs: Sequence[str]) -> tuple[str, ...]:
    """Those of an agent or a listener."""
    if len(globs) > limits.AGENT_GLOBS:
        raise InvalidError(
            f"A list of namespaces can hold {limits.AGENT_GLOBS} patterns. Use ** to shorten it."
        )
    for glob in globs:
        check_namespace_glob(glob)
    return tuple(globs)


def matches_agent(globs: Iterable[str], agent_id: str) -> bool:
    return any(fnmatch.fnmatchcase(agent_id, glob) for glob in globs)


def matches_namespace(globs: Iterable[str], namespace: str) -> bool:
    segments = _segments(namespace)
    return any(_matches_segments(_segments(glob), segments) for glob in globs)


def _matches_segments(pattern: list[str], segments: list[str]) -> bool:
    *parents, last = pattern
    if last == "**":
        return segments[: len(parents)] == parents
    if last == "*":
        return segments[:-1] == parents
    return segments == pattern


def _segments(namespace: str) -> list[str]:
    """An inbox is two segments, whatever its owner's id holds."""
    return namespace.split("/", -1 if owner_of(namespace) is None else 1)
