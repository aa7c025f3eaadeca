"""Asks the node whether mail is due: whether the agent must be told of it now.

Coding agents' hooks use this module and must start quickly, so it imports little.
"""

import json
import math
import time
from collections.abc import Callable
from typing import NamedTuple

from meshnode.model import limits
from meshnode.model.errors import UnavailableError
from meshnode.wire.v1.api_pb2 import Attend, Request, Response


class Notice(NamedTuple):
    """The answer to an `Attend`. It holds no title and no payload.

    A new field needs a default, because upgraded hooks may talk to an older node that still runs.
    """

    due: bool
    """If true, and the call did not peek, the caller must tell the agent or send `give_back`."""
    unshown_count: int
    unread_count: int
    senders: list[str]
    """The senders of the newest mail, if any is due."""
    urgent: bool
    state: str
    session_id: str | None
    session_over: bool
    """The session that the call named has ended, or another has taken its place."""
    paused: bool
    held: str | None
    """Why the loop guard keeps mail from starting a turn, and what to do about it."""
    unanswered: bool
    """Since its last turn was started, the agent has read nothing and reported no state."""
    catching_up: str | None = None
    """Warns that the node is fetching what it missed, and says how much mail waits for that."""


def notice_of(response: Response) -> Notice:
    document = json.loads(response.document)
    return Notice(**{name: document[name] for name in Notice._fields if name in document})


def attend(
    call: Callable[[Request], Response], asked: Attend, wait_s: float = 0.0, retry_s: float = 0.1
) -> Notice:
    """Waits up to `wait_s` for mail to be due, even across a restart of the node."""
    deadline, request = time.monotonic() + wait_s, Request(attend=asked)
    while True:
        request.attend.wait_ms = next_wait_ms(deadline)
        try:
            notice = notice_of(call(request))
        except UnavailableError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(retry_s)
        else:
            if notice.due or notice.session_over or time.monotonic() >= deadline:
                return notice
            request.attend.report.begins = request.attend.give_back = False


def next_wait_ms(deadline: float) -> int:
    return math.ceil(min(max(deadline - time.monotonic(), 0), limits.WAIT_S) * 1000)
