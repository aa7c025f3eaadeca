"""The asyncio client."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from meshnode.client import requests, responses
from meshnode.client.asking import Question
from meshnode.client.attending import Notice, next_wait_ms, notice_of
from meshnode.client.bundle import Bundle
from meshnode.client.identity import HomePath, Identity, locate, no_remote_bundles
from meshnode.client.pipeline import AsyncSocketCalls, closed
from meshnode.client.results import Agent, Answer, Inbox, Message, Receipt, Threads
from meshnode.model.errors import DeniedError, UnavailableError
from meshnode.wire.v1.api_pb2 import Attend, Report, Request, Response

if TYPE_CHECKING:
    from meshnode.client.interests import AsyncInterestClient
    from meshnode.client.memory import AsyncMemoryClient
    from meshnode.client.remote.aio import AsyncHttpCalls
    from meshnode.client.remote.endpoint import Endpoint


def _calls_to(node: "Identity | Endpoint") -> "AsyncSocketCalls | AsyncHttpCalls":
    if isinstance(node, Identity):
        return AsyncSocketCalls(node)
    from meshnode.client.remote.aio import AsyncHttpCalls

    return AsyncHttpCalls(node)


class AsyncClient:
    """`Client` for asyncio. Locally, calls at the same time share a connection and a commit."""

    def __init__(
        self,
        agent_id: str | None = None,
        *,
        home: HomePath = None,
        url: str | None = None,
        api_key: str | None = None,
    ) -> None:
        self._node = locate(agent_id, home, url, api_key)
        self._calls = _calls_to(self._node)
        self._quorum = requests.quorum_from_environment()
        self._closings = 0

    async def __aenter__(self) -> Self:
        try:
            await self._identify()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Calls that are under way fail, waits included. A later call connects again."""
        self._closings += 1
        await self._calls.close()

    @property
    def agent_id(self) -> str:
        """If it was left out, it is empty until `async with` or a first call has asked the node."""
        return self._calls.agent_id

    @property
    def memory(self) -> "AsyncMemoryClient":
        from meshnode.client.memory import AsyncMemoryClient

        return AsyncMemoryClient(self._call, self._quorum)

    @property
    def interests(self) -> "AsyncInterestClient":
        from meshnode.client.interests import AsyncInterestClient

        return AsyncInterestClient(self._call)

    async def register(
        self, agent_type: str | None = None, *, namespaces: Iterable[str] | None = None
    ) -> None:
        await self._identify()
        request = requests.register(self.agent_id, agent_type, namespaces)
        operator = self._calls.as_operator()
        try:
            await operator.call(request)
        except DeniedError:
            changes = agent_type is not None or namespaces is not None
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
        return responses.receipt(self.agent_id, request, response)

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
        request = requests.inbox(include_acked, limit, after, id, conversation_id, newest, peek)
        if not requests.check_wait(wait_s):
            response = await self._call(request)
            return responses.inbox(self.agent_id, response)
        deadline = time.monotonic() + wait_s

        def renewed() -> Request:
            request.inbox.wait_ms = requests.wait_ms(deadline - time.monotonic())
            return request

        response = await self._wait(renewed, deadline, lambda each: not each.page.timed_out)
        return responses.inbox(self.agent_id, response)

    async def messages(self) -> AsyncIterator[Message]:
        page = await self.inbox()
        while True:
            for message in page:
                yield message
            page = await self.inbox(after=page.next_cursor, wait_s=math.inf)

    async def wait_for_turn(self, timeout_s: float = math.inf) -> bool:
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
        question = Question(conversation_id, timeout_s)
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
        with suppress(UnavailableError):  # the question is stored, so its receipt must come back
            while question.is_open:
                question.take(receipt, await self.inbox(**question.next_read(receipt)))
            if question.reply:
                await self.ack(question.reply)
        return Answer(receipt, question.reply)

    async def threads(self, *, limit: int = 50, after: str | None = None) -> Threads:
        return responses.threads(await self._call(requests.threads(None, limit, after)))

    async def thread(
        self, conversation_id: str, *, limit: int = 50, after: str | None = None
    ) -> Inbox:
        response = await self._call(requests.threads(conversation_id, limit, after))
        return responses.inbox(self.agent_id, response)

    async def ack(
        self,
        ids: requests.Acked = None,
        *,
        through: str | None = None,
        all: bool = False,
        status: str = "read",
    ) -> int:
        request = requests.ack(ids, through, all, status)
        return int(responses.document(await self._call(request))["count"]) if request else 0

    async def agents(self) -> list[Agent]:
        return responses.agents(await self._call(requests.report(Report.TOPIC_AGENTS)))

    async def set_state(
        self,
        state: str,
        *,
        lease_s: float = 300.0,
        session_id: str | None = None,
        new_session: bool = False,
    ) -> None:
        await self._call(requests.set_state(state, lease_s, session_id, new_session))

    async def delegate(self, ttl_s: float = 3600.0) -> Bundle:
        if not isinstance(self._node, Identity):
            raise no_remote_bundles()
        return Bundle._mint(self._node, ttl_s)

    async def _attend(self, asked: Attend, wait_s: float = 0.0) -> Notice:
        deadline, request = time.monotonic() + wait_s, Request(attend=asked)

        def renewed() -> Request:
            request.attend.wait_ms = next_wait_ms(deadline)
            return request

        return notice_of(await self._wait(renewed, deadline, lambda each: notice_of(each).due))

    async def _wait(
        self, request: Callable[[], Request], deadline: float, ends: Callable[[Response], bool]
    ) -> Response:
        """A series of long polls, which rides out a restart of the node."""
        closings = self._closings
        while True:
            try:
                if closings != self._closings:
                    raise closed()
                response = await self._calls.wait(request())
            except UnavailableError:
                if time.monotonic() >= deadline or closings != self._closings:
                    raise
                await asyncio.sleep(self._calls.retry_s)
            else:
                if ends(response) or time.monotonic() >= deadline - requests.RETRY_S:
                    return response

    async def _identify(self) -> None:
        if not (self.agent_id or isinstance(self._calls, AsyncSocketCalls)):
            await self._calls.greet()

    async def _call(self, request: Request) -> Response:
        return await self._calls.call(request)
