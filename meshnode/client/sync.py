"""The blocking client."""

import math
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Self

from meshnode.client import requests, responses
from meshnode.client.bundle import Bundle
from meshnode.client.connection import Connection, call_once
from meshnode.client.identity import HomePath, Identity
from meshnode.client.results import Agent, Inbox, Message, Receipt
from meshnode.model.errors import UnavailableError
from meshnode.wire.v1.api_pb2 import Report, Request, Response

if TYPE_CHECKING:
    from meshnode.client.memory import MemoryClient


class Client:
    """An agent's way to its node. It connects when needed, and threads can share it.

    `agent_id` defaults to MESHNODE_AGENT, and `home` to MESHNODE_HOME or the platform's folder.
    """

    def __init__(self, agent_id: str | None = None, *, home: HomePath = None) -> None:
        self._identity = Identity.of_agent(agent_id, home)
        self._quorum = requests.quorum_from_environment()
        self._idle: list[Connection] = []
        self.agent_id = self._identity.agent_id

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while connection := self._take_idle():
            connection.close()

    @property
    def memory(self) -> "MemoryClient":
        from meshnode.client.memory import MemoryClient

        return MemoryClient(self._call, self._quorum)

    def register(
        self, agent_type: str | None = None, *, namespaces: Iterable[str] | None = None
    ) -> None:
        """Make this agent's key and record, unless it has them."""
        call_once(
            Identity(self._identity.home), requests.register(self.agent_id, agent_type, namespaces)
        )

    def notify(
        self,
        to: str | None,
        payload: str,
        *,
        title: str = "",
        dedupe_key: str | None = None,
        quorum: int | None = None,
        timeout_s: float = 2.0,
        priority: str = "normal",
        interrupt_policy: str = "inject_next_turn",
        reply_to: str | None = None,
        conversation_id: str | None = None,
        correlation_id: str | None = None,
        context_refs: Iterable[str] = (),
        requires_reply: bool = False,
        ttl_s: float | None = None,
        allow_unknown: bool = False,
    ) -> Receipt:
        """Send a message. A missed quorum is no error: see the receipt, and do not resend.

        `to` may be None in a reply. After an OutcomeUnknownError, retry with its `dedupe_key`.
        """
        request = requests.notify(
            to,
            payload,
            title,
            dedupe_key,
            self._quorum if quorum is None else quorum,
            timeout_s,
            priority,
            interrupt_policy,
            reply_to,
            conversation_id,
            correlation_id,
            context_refs,
            requires_reply,
            ttl_s,
            allow_unknown,
        )
        return responses.receipt(self.agent_id, request, self._call(request))

    def inbox(
        self,
        *,
        include_acked: bool = False,
        limit: int = 50,
        after: str | None = None,
        id: str | None = None,
        conversation_id: str | None = None,
        newest: bool = False,
        peek: bool = False,
        wait_s: float = 0.0,
    ) -> Inbox:
        """A page of unacked mail, oldest first. Reading acks nothing.

        With `wait_s`, wait that long for mail not yet shown, or past `after`, even across a
        restart of the node.
        """
        request = requests.inbox(include_acked, limit, after, id, conversation_id, newest, peek)
        if not requests.check_wait(wait_s):
            return responses.inbox(self.agent_id, self._call(request))
        deadline = time.monotonic() + wait_s
        while True:
            request.inbox.wait_ms = requests.wait_ms(deadline - time.monotonic())
            try:
                response = self._call(request)
            except UnavailableError:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(requests.RETRY_S)
            else:
                if not response.page.timed_out or time.monotonic() >= deadline - requests.RETRY_S:
                    return responses.inbox(self.agent_id, response)

    def messages(self) -> Iterator[Message]:
        """All unacked mail, then each message as it arrives, for ever. Ack what you handle."""
        page = self.inbox()
        while True:
            yield from page
            page = self.inbox(after=page.next_cursor, wait_s=math.inf)

    def ack(
        self,
        ids: requests.Acked = None,
        *,
        through: str | None = None,
        all: bool = False,
        status: str = "read",
    ) -> int:
        """Ack messages or ids, a page's cursor, or everything. Returns how many changed."""
        request = requests.ack(ids, through, all, status)
        return int(responses.document(self._call(request))["count"]) if request else 0

    def agents(self) -> list[Agent]:
        return responses.agents(self._call(requests.report(Report.TOPIC_AGENTS)))

    def set_state(self, state: str, *, lease_s: float = 300.0) -> None:
        """Tell the mesh what this agent is doing. The state lapses unless it is set again."""
        self._call(requests.set_state(state, lease_s))

    def delegate(self, ttl_s: float = 3600.0) -> Bundle:
        """A credential that can hear this agent's wakes on this node, and do nothing else."""
        return Bundle._mint(self._identity, ttl_s)

    def _call(self, request: Request) -> Response:
        while (connection := self._take_idle()) and not connection.is_usable:
            connection.close()
        connection = connection or Connection(self._identity)
        try:
            return connection.call(request)
        finally:
            self._idle.append(connection)

    def _take_idle(self) -> Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None
