"""Picks out the mail to show, or to act on, for each wake."""

from collections.abc import Callable, Iterator

from meshnode.client import requests, responses
from meshnode.client.results import Message, Wake
from meshnode.model import limits
from meshnode.model.errors import UnavailableError
from meshnode.model.mail import PRIORITIES
from meshnode.model.routing import DELIVERED
from meshnode.wire.v1.api_pb2 import Request, Response
from meshnode.wire.v1.log_pb2 import ACK_STATUS_READ

Call = Callable[[Request], Response]


def must_wait(wake: Wake) -> bool:
    """The node wakes again when mail may be delivered. It never does for a memory."""
    return not wake.memory_id and wake.decision not in (None, *DELIVERED)


def is_stale(wake: Wake, call: Call) -> bool:
    """Whether its message has been shown or acked since."""
    if not wake.inbox_row_id:
        return False
    try:
        page = call(requests.inbox(True, 1, None, wake.inbox_row_id, None, False, True)).page
    except UnavailableError:
        return False
    return any(each.shown or each.status >= ACK_STATUS_READ for each in page.messages)


class Presenter:
    """It only peeks: a person who watches must not keep a session from being told."""

    def __init__(self, agent_id: str, call: Call) -> None:
        self._agent_id = agent_id
        self._call = call
        self._cursor: str | None = None

    def pages(self, wake: Wake) -> Iterator[list[Message]]:
        """At first all unread mail, then what the agent has not been shown. Most urgent first."""
        starting, more = wake.reason == "welcome" and self._cursor is None, not must_wait(wake)
        while more:
            asked = requests.inbox(False, limits.PAGE_ROWS, self._cursor, None, None, False, True)
            response = self._call(asked)
            messages = zip(
                response.page.messages, responses.inbox(self._agent_id, response), strict=True
            )
            fresh = [message for wire, message in messages if starting or not wire.shown]
            yield sorted(fresh, key=lambda each: -PRIORITIES[each.priority])
            self._cursor, more = response.page.next_cursor, response.page.has_more
