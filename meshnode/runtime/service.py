"""The base class of each feature's service: the points at which the node calls a feature."""

from collections.abc import Coroutine, Iterable, Sequence
from typing import Any

Chore = Coroutine[Any, Any, None]


class Service:
    """A service subscribes to commits and to other services in its constructor.

    It is also built when a command opens the home of a stopped node, so the constructor starts no
    background work. A subclass overrides only the methods that it needs.
    """

    parts: Sequence["Service"] = ()
    """Other services of the same feature, which the node serves, runs and stops with this one."""

    def chores(self) -> Iterable[Chore]:
        """Background work, run from when the node is online until it stops.

        Wrap each in `repeat` or `keep_running` from `model.concurrency`, so that an error in one is
        reported and does not end it.
        """
        return ()

    async def alerts(self, caller: str) -> list[str]:
        """What `status` warns this agent of. The operator's name is the empty string."""
        return []

    async def finish_writes(self) -> None:
        """Called when the node begins to stop, while the outbox still accepts writes."""

    def stop(self) -> None:
        """Called after the last write has settled, while the store and the links are still open."""
