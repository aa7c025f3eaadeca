"""The asyncio client."""

import asyncio
import math
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from meshnode.client import requests, responses
from meshnode.client.bundle import Bundle
from meshnode.client.identity import HomePath, Identity
from meshnode.client.pipeline import Pipeline, closed
from meshnode.client.results import Agent, Inbox, Message, Receipt
from meshnode.model.errors import UnavailableError
from meshnode.wire.v1.api_pb2 import Report, Request, Response

if TYPE_CHECKING:
    from meshnode.client.memory import AsyncMemoryClient


class AsyncClient:
    """`Client` for asyncio. Calls made at the same time share one connection, and one commit."""

    def __init__(self, agent_id: str | None = None, *, home: HomePath = None) -> None:
        self._identity = Identity.of_agent(agent_id, home)
        self._quorum = requests.quorum_from_environment()
        self._pipeline: Pipeline | None = None
        self._for_waits: list[Pipeline] = []
        self._in_waits: set[Pipeline] = set()
        self._closings = 0
        self._connecting = asyncio.Lock()
        self.agent_id = self._identity.agent_id

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Calls that are under way fail, waits included. A later call connects again."""
        pipelines = [self._pipeline, *self._for_waits, *self._in_waits]
        self._pipeline, self._for_waits = None, []
        self._closings += 1
        for pipeline in filter(None, pipelines):
            await pipeline.close()

    @property
    def memory(self) -> "AsyncMemoryClient":
        from meshnode.client.memory import AsyncMemoryClient

        return AsyncMemoryClient(self._call, self._quorum)

    async def register(
        self, agent_type: str | None = None, *, namespaces: Iterable[str] | None = None
    ) -> None:
        pipeline = await Pipeline.open(Identity(self._identity.home))
        try:
            await pipeline.call(requests.register(self.agent_id, agent_type, namespaces))
        finally:
            await pipeline.close()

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
        return responses.receipt(self.agent_id, request, await self._call(request))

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
            return responses.inbox(self.agent_id, await self._call(request))
        now = asyncio.get_running_loop().time
        deadline, closings = now() + wait_s, self._closings
        while True:
            request.inbox.wait_ms = requests.wait_ms(deadline - now())
            try:
                response = await self._wait(request, closings)
            except UnavailableError:
                if now() >= deadline or closings != self._closings:
                    raise
                await asyncio.sleep(requests.RETRY_S)
            else:
                if not response.page.timed_out or now() >= deadline - requests.RETRY_S:
                    return responses.inbox(self.agent_id, response)

    async def messages(self) -> AsyncIterator[Message]:
        page = await self.inbox()
        while True:
            for message in page:
                yield message
            page = await self.inbox(after=page.next_cursor, wait_s=math.inf)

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

    async def set_state(self, state: str, *, lease_s: float = 300.0) -> None:
        await self._call(requests.set_state(state, lease_s))

    async def delegate(self, ttl_s: float = 3600.0) -> Bundle:
        return Bundle._mint(self._identity, ttl_s)

    async def _call(self, request: Request) -> Response:
        if not (self._pipeline and self._pipeline.is_usable):
            async with self._connecting:
                if not (self._pipeline and self._pipeline.is_usable):
                    self._pipeline = await Pipeline.open(self._identity)
        return await self._pipeline.call(request)

    async def _wait(self, request: Request, closings: int) -> Response:
        """On its own connection: if the wait is cancelled, the node must mark nothing shown."""
        self._for_waits = [each for each in self._for_waits if each.is_usable]
        pipeline = self._for_waits.pop() if self._for_waits else await Pipeline.open(self._identity)
        self._in_waits.add(pipeline)
        try:
            if closings != self._closings:
                raise closed()
            response = await pipeline.call(request)
        except BaseException:
            with suppress(asyncio.CancelledError):
                await pipeline.close()
            raise
        finally:
            self._in_waits.discard(pipeline)
        self._for_waits.append(pipeline)
        return response
