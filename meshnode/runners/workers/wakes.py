"""What `watch` and `wake-listen` do on a wake: read the new mail, or run the user's handler."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from meshnode.client import requests, results
from meshnode.client.results import Message, Wake
from meshnode.model import limits
from meshnode.model.errors import UnavailableError
from meshnode.model.mail import PRIORITIES
from meshnode.model.routing import DELIVERED
from meshnode.wire.v1.api_pb2 import Request, Response
from meshnode.wire.v1.log_pb2 import ACK_STATUS_READ

Call = Callable[[Request], Response]

EXEC_S = 30.0
"""The longest time that the handler of `wake-listen --exec` may run."""
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def is_postponed(wake: Wake) -> bool:
    """Whether the agent's state delays this mail. A new wake comes once it is deliverable."""
    return not wake.memory_id and wake.decision not in (None, *DELIVERED)


def is_stale(wake: Wake, call: Call) -> bool:
    """Whether the wake's message has been shown or acked since the wake was sent."""
    if not wake.inbox_row_id:
        return False
    try:
        page = call(requests.inbox(True, 1, id=wake.inbox_row_id, peek=True)).page
    except UnavailableError:
        return False
    return any(each.shown or each.status >= ACK_STATUS_READ for each in page.messages)


class MailReader:
    """Reads mail without marking it as shown, so that the agent's session is still told of it."""

    def __init__(self, agent_id: str, call: Call) -> None:
        self._agent_id = agent_id
        self._call = call
        self._cursor: str | None = None

    def pages(self, wake: Wake) -> Iterator[list[Message]]:
        """Yields all unread mail at the start, and later only unshown mail, most urgent first."""
        starting, more = wake.reason == "welcome" and self._cursor is None, not is_postponed(wake)
        while more:
            asked = requests.inbox(False, limits.PAGE_ROWS, self._cursor, peek=True)
            response = self._call(asked)
            messages = zip(
                response.page.messages, results.inbox(self._agent_id, response), strict=True
            )
            fresh = [message for wire, message in messages if starting or not wire.shown]
            yield sorted(fresh, key=lambda each: -PRIORITIES[each.priority])
            self._cursor, more = response.page.next_cursor, response.page.has_more


def _kill_group(process: "subprocess.Popen[bytes]") -> None:
    """Kills a child and the process group that it leads."""
    if process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def _stop_signals_deferred() -> Iterator[None]:
    """Delays stop signals until the block ends, without a signal mask, which children inherit."""
    caught: list[int] = []
    handlers = {
        number: signal.signal(number, lambda number, _: caught.append(number))
        for number in _STOP_SIGNALS
        if callable(signal.getsignal(number))
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])


def run_handler(handler: str, wake: Wake, warn: Callable[[str], None]) -> None:
    """Runs the handler in a shell. Its output goes to stderr, since stdout lists the wakes."""
    variables = {
        f"{prefix}_WAKE_{name.upper()}": "" if value is None else str(value)
        for name, value in wake.to_dict().items()
        for prefix in ("MESHNODE", "AI_MEMORY")
    }
    with ExitStack() as cleanup:
        with _stop_signals_deferred():  # a signal inside Popen would orphan the child
            process = subprocess.Popen(
                handler,
                shell=True,
                env={**os.environ, **variables},
                stdin=subprocess.DEVNULL,
                stdout=sys.stderr,
                start_new_session=True,
            )
            cleanup.callback(_kill_group, process)
        try:
            if status := process.wait(EXEC_S):
                warn(f"The handler exited with status {status}. Unread mail will wake it again.")
        except subprocess.TimeoutExpired:
            warn(f"The handler was ended after {EXEC_S:g} s. Unread mail will wake it again.")
