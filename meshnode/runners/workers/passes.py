"""One pass: the command, run over a file of messages."""

import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

from meshnode.client.results import Message
from meshnode.runners.workers.events import Events
from meshnode.runners.workers.posts import Post
from meshnode.runners.workers.run_settings import RunSettings
from meshnode.runners.workers.shifts import RENEW_S
from meshnode.runners.workers.stations import PASS_VARIABLE, Station
from meshnode.runners.workers.warded import Ending, Warded

_POLL_S = 0.05


@dataclass(frozen=True, slots=True)
class Passes:
    station: Station
    settings: RunSettings
    post: Post
    events: Events
    stdout: IO[str] | None

    def wait_for_earlier(self) -> None:
        with self._alone():
            self.post.batch_file.unlink(missing_ok=True)

    def run(self, messages: Sequence[Message], attempt: int, renew: Callable[[], None]) -> Ending:
        """Raises UnrunnableError. `renew` is called now and then while the pass lasts."""
        path, ids = self.post.batch_file, [message.id for message in messages]
        variables = {PASS_VARIABLE: "1", "MESHNODE_ATTEMPT": str(attempt)}
        with self._alone() as lock:
            try:
                self._write(messages)
                with Warded(
                    [*self.settings.command, str(path)],
                    self.station.environment(variables),
                    stdout=self.stdout,
                    timeout_s=self.settings.pass_timeout_s,
                    locks=[lock],
                    scratch=path,
                ) as child:
                    what = ids[0] if len(ids) == 1 else f"{len(ids):,} messages"
                    text = f"Pass over {what}" + (f", attempt {attempt}." if attempt > 1 else ".")
                    self.events("pass", text, ids=ids, attempt=attempt, pid=child.pid)
                    while not (ending := child.wait(RENEW_S)):
                        renew()
                    return ending
            finally:
                path.unlink(missing_ok=True)

    def _write(self, messages: Sequence[Message]) -> None:
        """Not synced: the inbox is the record."""
        descriptor = os.open(self.post.batch_file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        with os.fdopen(descriptor, "w") as file:
            file.write(json.dumps([message.to_dict() for message in messages]) + "\n")

    @contextmanager
    def _alone(self) -> Iterator[int]:
        has_said = False
        while True:
            with self.post.working() as lock:
                if lock is not None:
                    yield lock
                    return
            if not has_said:
                has_said = True
                self.events(
                    "waiting",
                    "Waiting for what is left of an earlier pass to end. If this lasts, end the"
                    f" processes that have {self.post.work_lock} open.",
                )
            time.sleep(_POLL_S)
