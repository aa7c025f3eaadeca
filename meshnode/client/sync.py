"""The blocking client."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Self

from meshnode.client import requests, responses
from meshnode.client.asking import Question
from meshnode.client.attending import attend
from meshnode.client.bundle import Bundle
from meshnode.client.connection import SocketCalls
from meshnode.client.identity import HomePath, Identity, locate, no_remote_bundles
from meshnode.client.results import Agent, Answer, Inbox, Message, Receipt, Threads
from meshnode.model.errors import DeniedError, UnavailableError
from meshnode.wire.v1.api_pb2 import Attend, Report, Request, Response

if TYPE_CHECKING:
    from meshnode.client.interests import InterestClient
    from meshnode.client.memory import MemoryClient
    from meshnode.client.remote.blocking import HttpCalls
    from meshnode.client.remote.endpoint import Endpoint


def calls_to(node: "Identity | Endpoint") -> "SocketCalls | HttpCalls":
    if isinstance(node, Identity):
        return SocketCalls(node)
    from meshnode.client.remote.blocking import HttpCalls

    return HttpCalls(node)


class Client:
    """An agent's way to its node. It connects when needed, and threads can share it.

    `agent_id` defaults to MESHNODE_AGENT, and `home` to MESHNODE_HOME or the platform's folder.
    Unless `home` is given, `url` and `api_key` default to MESHNODE_URL and MESHNODE_API_KEY, and
    with a URL the calls go over HTTP. An agent's API key says who acts, so it needs no id.
    """

    def __init__(
        self,
        agent_id: str | None = None,
        *,
        home: HomePath = None,
        url: str | None = None,
        api_key: str | None = None,
    ) -> None:
        self._node = locate(agent_id, home, url, api_key)
        self._calls = calls_to(self._node)
        self._quorum = requests.quorum_from_environment()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._calls.close()

    @property
    def agent_id(self) -> str:
        """If it was left out, the node is asked. Empty for an operator's key that names none."""
        return self._calls.agent_id

    @property
    def memory(self) -> "MemoryClient":
        from meshnode.client.memory import MemoryClient

        return MemoryClient(self._call, self._quorum)

    @property
    def interests(self) -> "InterestClient":
        from meshnode.client.interests import InterestClient

        return InterestClient(self._call)

    def register(
        self, agent_type: str | None = None, *, namespaces: Iterable[str] | None = None
    ) -> None:
        """Make this agent's key and record, unless it has them.

        Over HTTP, a new agent or any change takes an operator's key.
        """
        request = requests.register(self.agent_id, agent_type, namespaces)
        with closing(self._calls.as_operator()) as operator:
            try:
                operator.call(request)
            except DeniedError:
                changes = agent_type is not None or namespaces is not None
                if changes or operator.agent_id != self.agent_id:
                    raise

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
                time.sleep(self._calls.retry_s)
            else:
                if not response.page.timed_out or time.monotonic() >= deadline - requests.RETRY_S:
                    return responses.inbox(self.agent_id, response)

    def messages(self) -> Iterator[Message]:
        """All unacked mail, then each message as it arrives, for ever. Ack what you handle."""
        page = self.inbox()
        while True:
            yield from page
            page = self.inbox(after=page.next_cursor, wait_s=math.inf)

    def wait_for_turn(self, timeout_s: float = math.inf) -> bool:
        """Wait for unshown mail that may start a turn, and spend one. False at the timeout.

        Unlike `inbox` and `messages`, it heeds interrupt policies, pauses and the loop guard.
        """
        asked = Attend(occasion=Attend.OCCASION_WORKER)
        return attend(self._call, asked, requests.check_wait(timeout_s), self._calls.retry_s).due

    def ask(
        self,
        to: str,
        payload: str,
        *,
        timeout_s: float = 60.0,
        title: str = "",
        dedupe_key: str | None = None,
        priority: str = "normal",
        interrupt_policy: str = "inject_next_turn",
        conversation_id: str | None = None,
        context_refs: Iterable[str] = (),
        quorum: int | None = None,
        ttl_s: float | None = None,
    ) -> Answer:
        """Send a message, wait for the first reply to it, and ack that.

        After a timeout, the same call with the receipt's `dedupe_key` waits again, and the
        recipient still gets one message.
        """
        question = Question(conversation_id, timeout_s)
        receipt = self.notify(
            to,
            payload,
            title=title,
            dedupe_key=dedupe_key,
            quorum=quorum,
            priority=priority,
            interrupt_policy=interrupt_policy,
            conversation_id=conversation_id,
            context_refs=context_refs,
            requires_reply=True,
            ttl_s=ttl_s,
        )
        with suppress(UnavailableError):  # the question is stored, so its receipt must come back
            while question.is_open:
                question.take(receipt, self.inbox(**question.next_read(receipt)))
            if question.reply:
                self.ack(question.reply)
        return Answer(receipt, question.reply)

    def threads(self, *, limit: int = 50, after: str | None = None) -> Threads:
        """The conversations that have reached this agent, the latest first."""
        return responses.threads(self._call(requests.threads(None, limit, after)))

    def thread(self, conversation_id: str, *, limit: int = 50, after: str | None = None) -> Inbox:
        """What it has received and sent in one, oldest first. Nothing is marked as shown."""
        response = self._call(requests.threads(conversation_id, limit, after))
        return responses.inbox(self.agent_id, response)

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

    def set_state(
        self,
        state: str,
        *,
        lease_s: float = 300.0,
        session_id: str | None = None,
        new_session: bool = False,
    ) -> None:
        """Tell the mesh what this agent is doing. The state lapses unless it is set again.

        A new session has been shown nothing, so all unacked mail is news to it.
        """
        self._call(requests.set_state(state, lease_s, session_id, new_session))

    def delegate(self, ttl_s: float = 3600.0) -> Bundle:
        """A credential that can hear this agent's wakes on this node, and do nothing else."""
        if not isinstance(self._node, Identity):
            raise no_remote_bundles()
        return Bundle._mint(self._node, ttl_s)

    def _call(self, request: Request) -> Response:
        return self._calls.call(request)
