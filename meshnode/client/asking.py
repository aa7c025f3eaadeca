"""Finds the reply to a question among a conversation's mail, for both clients."""

import time
from typing import Any

from meshnode.client import requests
from meshnode.client.results import Inbox, Message, Receipt


class Question:
    """It only peeks, so the rest of the asker's mail stays new."""

    def __init__(self, conversation_id: str | None, timeout_s: float) -> None:
        self._conversation_id = conversation_id
        self._deadline = time.monotonic() + requests.check_wait(timeout_s)
        self._cursor: str | None = None
        self.reply: Message | None = None
        self.is_open = True

    def next_read(self, receipt: Receipt) -> dict[str, Any]:
        """The arguments of `inbox`. Acked mail too, as another reader may be quicker."""
        return {
            "conversation_id": self._conversation_id or receipt.id,
            "include_acked": True,
            "peek": True,
            "after": self._cursor,
            "wait_s": max(self._deadline - time.monotonic(), 0.0) if self._cursor else 0.0,
        }

    def take(self, receipt: Receipt, page: Inbox) -> None:
        """Anyone who has seen the question's id can name it, so the sender counts too."""
        self._cursor = page.next_cursor
        asked = (each for each in page if each.sender == receipt.to)
        self.reply = next((each for each in asked if each.correlation_id == receipt.id), None)
        self.is_open = not self.reply and (page.has_more or time.monotonic() < self._deadline)
