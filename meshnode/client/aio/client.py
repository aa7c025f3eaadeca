"""The client, and its methods for mail."""

import math
import time
from asyncio import sleep
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from meshnode.client import outcomes, requests, results
from meshnode.client.aio.transport import AsyncTransport, transport_to
from meshnode.client.attending import Notice, next_wait_ms, notice_of
from meshnode.client.bundle import Bundle
from meshnode.client.identity import HomePath, Identity, client_closed, locate, no_remote_bundles
from meshnode.client.results import Agent, Answer, Inbox, Message, Receipt, Threads
from meshnode.model.errors import DeniedError, UnavailableError
from meshnode.wire.v1.api_pb2 import Attend, Report, Request, Response
from meshnode.wire.v1.log_pb2 import ACK_STATUS_DEFERRED

if TYPE_CHECKING:
    from meshnode.client.aio.acker import AsyncAcker
    from meshnode.client.aio.interests import AsyncInterestClient
    from meshnode.client.aio.memory import AsyncMemoryClient

_AUTO_ACK_ROWS = 256
_ACK_CHECK_S = 1.0
"""The longest poll while acks are due, so that a loop with no mail learns of their failure."""


class AsyncClient:
    """An agent's connection to its node. It connects when needed.

    `agent_id` defaults to MESHNODE_AGENT, and `home` to MESHNODE_HOME or the platform's folder.
    Unless `home` is given, `url` and `api_key` default to MESHNODE_URL and MESHNODE_API_KEY, and
    with a URL the calls go over HTTP. An agent's API key says who acts, so it needs no id.

    Threads can share a `Client`, and tasks an `AsyncClient`. On the local socket, concurrent calls
    of an `AsyncClient` share one connection and are committed together.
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
        self._transport = transport_to(self._node)
        self._quorum = requests.quorum_from_environment()
        self._ackers: set[AsyncAcker] = set()

    @classmethod
    def _over(cls, transport: AsyncTransport) -> Self:
        """A client for code inside the node. It reads no environment, and cannot `delegate`."""
        client = cls.__new__(cls)
        client._transport, client._quorum, client._ackers = transport, None, set()
        return client

    async def __aenter__(self) -> Self:
        try:
            await self._transport.identify()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Send the automatic acks that are due, and disconnect until the next call.

        On an `AsyncClient`, calls still in progress raise.
        """
        try:
            for acker in tuple(self._ackers):
                await acker.finish()
        finally:
            await self._transport.close()

    @property
    def agent_id(self) -> str:
        """The id that was given, or else that of the API key's agent. Empty for an operator's key.

        A `Client` asks the node for it here, an `AsyncClient` in `async with` or its first call.
        """
        return self._transport.agent_id

    @property
    def memory(self) -> "AsyncMemoryClient":
        from meshnode.client.aio.memory import AsyncMemoryClient

        return AsyncMemoryClient(self._call, self._quorum)

    @property
    def interests(self) -> "AsyncInterestClient":
        from meshnode.client.aio.interests import AsyncInterestClient

        return AsyncInterestClient(self._call)

    async def register(
        self, agent_type: str | None = None, *, namespaces: Iterable[str] | None = None
    ) -> None:
        """Make this agent's key and record, unless it has them.

        Over HTTP, registering a new agent or changing one needs an operator's API key.
        """
        await self._transport.identify()
        request = requests.register(self.agent_id, agent_type, namespaces)
        operator = self._transport.as_operator()
        try:
            await operator.call(request)
        except DeniedError:
            changes = agent_type is not None or namespaces is not None
            # An agent's own API key proves that it is registered, so there was nothing to do.
            if changes or operator.agent_id != self.agent_id:
                raise
        finally:
            await operator.close()

    async def notify(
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
        response = await self._call(request)
        return results.receipt(self.agent_id, request, response)

    async def inbox(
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
        """A page of unacked mail, in order of arrival. Reading acks nothing.

        With `wait_s`, wait up to that long for mail that no read has returned yet, or for mail past
        the cursor `after`. The wait survives a restart of the node.
        """
        request = requests.inbox(include_acked, limit, after, id, conversation_id, newest, peek)
        if not requests.check_wait(wait_s):
            response = await self._call(request)
            return results.inbox(self.agent_id, response)
        deadline = time.monotonic() + wait_s

        def next_poll() -> Request:
            request.inbox.wait_ms = requests.wait_ms(deadline - time.monotonic())
            return request

        response = await self._wait(next_poll, deadline, lambda each: not each.page.timed_out)
        return results.inbox(self.agent_id, response)

    async def messages(self, *, auto_ack: bool = False) -> AsyncIterator[Message]:
        """All unacked mail, then each message as it arrives, for ever. Ack what you handle.

        With `auto_ack`, asking for the next message acks the last one, in the background. The
        message at which the loop ends is not acked, nor is one that you defer.
        """
        if not auto_ack:
            page = await self.inbox()
            while True:
                for message in page:
                    yield message
                page = await self.inbox(after=page.next_cursor, wait_s=math.inf)

        from meshnode.client.aio.acker import AsyncAcker

        for earlier in tuple(self._ackers):  # a loop that was left may not have been closed yet
            await earlier.wait()
        self._ackers.add(acker := AsyncAcker(self._transport))
        try:
            page, handled = await self.inbox(limit=_AUTO_ACK_ROWS), frozenset[str]()
            while True:
                for message in acker.track(page, handled):
                    yield message
                await acker.wait_for_room()
                handled = frozenset(acker.due)
                page = await self._next_page(page.next_cursor, acker)
        finally:
            await acker.finish()
            self._ackers.discard(acker)

    async def wait_for_turn(self, timeout_s: float = math.inf) -> bool:
        """Wait for new mail that may start a turn of the agent's work. False at the timeout.

        Unlike `inbox` and `messages`, it obeys interrupt policies, pauses and the loop guard, and
        the turn counts against the guard's budget.
        """
        asked = Attend(occasion=Attend.OCCASION_WORKER)
        return (await self._attend(asked, requests.check_wait(timeout_s))).due

    async def ask(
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
        deadline = time.monotonic() + requests.check_wait(timeout_s)
        receipt = await self.notify(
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
        reply = None
        with suppress(UnavailableError):  # the question is stored, so return its receipt anyway
            if reply := await self._wait_for_reply(receipt, conversation_id, deadline):
                await self.ack(reply)
        return Answer(receipt, reply)

    async def threads(self, *, limit: int = 50, after: str | None = None) -> Threads:
        """The conversations that have reached this agent, the latest first."""
        return results.threads(await self._call(requests.threads(None, limit, after)))

    async def thread(
        self, conversation_id: str, *, limit: int = 50, after: str | None = None
    ) -> Inbox:
        """A conversation's received and sent mail, oldest first. Nothing is marked as shown."""
        response = await self._call(requests.threads(conversation_id, limit, after))
        return results.inbox(self.agent_id, response)

    async def ack(
        self,
        ids: requests.Acked = None,
        *,
        through: str | None = None,
        all: bool = False,
        status: str = "read",
    ) -> int:
        """Ack these messages or ids, all up to a cursor, or all. Returns how many changed."""
        request = requests.ack(ids, through, all, status)
        if request and request.ack.status == ACK_STATUS_DEFERRED:
            for acker in tuple(self._ackers):
                acker.on_deferral(request.ack)
        return int(results.document(await self._call(request))["count"]) if request else 0

    async def agents(self) -> list[Agent]:
        return results.agents(await self._call(requests.report(Report.TOPIC_AGENTS)))

    async def set_state(
        self,
        state: str,
        *,
        lease_s: float = 300.0,
        session_id: str | None = None,
        new_session: bool = False,
    ) -> None:
        """Tell the mesh what this agent is doing. The state lapses unless it is set again.

        In a new session, all unacked mail counts as not yet shown.
        """
        await self._call(requests.set_state(state, lease_s, session_id, new_session))

    async def delegate(self, ttl_s: float = 3600.0) -> Bundle:
        """A credential that can receive this agent's wakes on this node, and do nothing else."""
        if not isinstance(self._node, Identity):
            raise no_remote_bundles()
        return Bundle._mint(self._node, ttl_s)

    async def _attend(self, asked: Attend, wait_s: float = 0.0) -> Notice:
        deadline, request = time.monotonic() + wait_s, Request(attend=asked)

        def next_poll() -> Request:
            request.attend.wait_ms = next_wait_ms(deadline)
            return request

        return notice_of(await self._wait(next_poll, deadline, lambda each: notice_of(each).due))

    async def _next_page(self, cursor: str, acker: "AsyncAcker") -> Inbox:
        request = requests.inbox(False, _AUTO_ACK_ROWS, cursor)

        def next_poll() -> Request:
            acker.raise_error()
            request.inbox.wait_ms = requests.wait_ms(_ACK_CHECK_S if acker.due else math.inf)
            return request

        response = await self._wait(next_poll, math.inf, lambda each: not each.page.timed_out)
        return results.inbox(self.agent_id, response)

    async def _wait_for_reply(
        self, question: Receipt, conversation_id: str | None, deadline: float
    ) -> Message | None:
        cursor = None
        while True:
            page = await self.inbox(
                conversation_id=conversation_id or question.id,
                include_acked=True,  # another reader may have acked the reply already
                peek=True,  # the agent's other mail must stay new
                after=cursor,
                wait_s=max(deadline - time.monotonic(), 0.0) if cursor else 0.0,
            )
            for message in page:
                # Anyone who has seen the question's id could fake a reply, so check the sender too.
                if message.sender == question.to and message.correlation_id == question.id:
                    return message
            if not page.has_more and time.monotonic() >= deadline:
                return None
            cursor = page.next_cursor

    async def _wait(
        self, request: Callable[[], Request], deadline: float, ends: Callable[[Response], bool]
    ) -> Response:
        """Send long polls until a response `ends` the wait, even across a restart of the node."""
        transport = self._transport
        interruptions = transport.interruptions
        while interruptions == transport.interruptions:
            try:
                response = await transport.wait(request())
            except UnavailableError:
                if time.monotonic() >= deadline or interruptions != transport.interruptions:
                    raise
                await sleep(transport.retry_s)
            else:
                if ends(response) or time.monotonic() >= deadline - outcomes.RETRY_S:
                    return response
        raise client_closed()

    async def _call(self, request: Request) -> Response:
        return await self._transport.call(request)
