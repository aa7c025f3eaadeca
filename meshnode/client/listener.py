"""Listens to the hub for wakes, and also polls the inbox in case a wake is lost."""

import asyncio
import math
import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from meshnode.client import requests, results
from meshnode.client.bundle import Bundle
from meshnode.client.identity import (
    HomePath,
    Identity,
    locate,
    no_remote_bundles,
    read_challenge,
    unreachable,
)
from meshnode.client.pipeline import FramedStream, Pipeline
from meshnode.client.results import Wake
from meshnode.model import limits
from meshnode.model.decoding import decode
from meshnode.model.errors import (
    DeniedError,
    InvalidError,
    MeshnodeError,
    UnavailableError,
    error_for,
)
from meshnode.model.home import Home
from meshnode.trust.delegation import expired
from meshnode.wire.v1.hub_pb2 import Hint, HubEvent, Listen

if TYPE_CHECKING:
    from meshnode.client.remote.wakes import RemoteWakes

DELEGATION_S = 3600.0
RECONNECT_S = 0.1
SHORTEST_POLL_S = 0.05


class AsyncWakeListener:
    """Yields wakes (notices of new mail) for ever. `async with` waits for the first, a "welcome".

    By default it uses the agent's key file, and reconnects and polls by itself. With a `bundle` (a
    temporary credential) or an `api_key`, it raises once that is expired or revoked. While unread
    mail remains, a "backstop" wake comes every `poll_s`. Changes to memories in `namespaces` also
    cause wakes, but only if the node pushes them: the poll does not find them.
    """

    def __init__(
        self,
        agent_id: str | None = None,
        *,
        home: HomePath = None,
        url: str | None = None,
        api_key: str | None = None,
        bundle: Bundle | None = None,
        poll_s: float = 30.0,
        namespaces: Iterable[str] = (),
    ) -> None:
        if not SHORTEST_POLL_S <= poll_s <= limits.POLL_S:
            raise InvalidError(
                f"The poll should be every {SHORTEST_POLL_S} to {limits.POLL_S} s, not {poll_s:g}:"
                " it bounds how long mail can go unnoticed."
            )
        if bundle is None:
            node = locate(agent_id, home, url, api_key)
        elif url is not None or api_key is not None:
            raise no_remote_bundles()
        elif agent_id in (None, bundle.agent_id):
            folder = home or os.environ.get("MESHNODE_HOME") or bundle._stored.home
            node = Identity(Home.locate(folder), bundle.agent_id)
        else:
            raise InvalidError(f"This bundle is for {bundle.agent_id}, not for {agent_id}.")
        self._source: _LocalWakes | RemoteWakes
        if isinstance(node, Identity):
            self._source = _LocalWakes(node, bundle, poll_s, requests.patterns(namespaces))
        else:
            from meshnode.client.remote import wakes

            self._source = wakes.RemoteWakes(node, poll_s, requests.patterns(namespaces))
        self._welcome: Wake | None = None
        self._started = False
        self._closed = False

    @property
    def agent_id(self) -> str:
        """If only an API key was given, it is empty until the listener has started."""
        return self._source.agent_id

    async def __aenter__(self) -> Self:
        await self._start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Wake:
        """Safe to cancel, so `asyncio.wait_for` can bound it."""
        while not self._closed:
            await self._start()
            wake, self._welcome = self._welcome, None
            if wake or (not self._closed and (wake := await self._source.step())):
                return wake
        raise StopAsyncIteration

    async def close(self) -> None:
        self._closed = True
        await self._source.close()

    async def _start(self) -> None:
        """Raises if the node is not running. After this, a node that stops is waited for."""
        if not self._started:
            self._welcome = await self._source.start()
            self._started = True


class WakeListener:
    """`AsyncWakeListener` for a thread without an event loop."""

    def __init__(
        self,
        agent_id: str | None = None,
        *,
        home: HomePath = None,
        url: str | None = None,
        api_key: str | None = None,
        bundle: Bundle | None = None,
        poll_s: float = 30.0,
        namespaces: Iterable[str] = (),
    ) -> None:
        self._listener = AsyncWakeListener(
            agent_id,
            home=home,
            url=url,
            api_key=api_key,
            bundle=bundle,
            poll_s=poll_s,
            namespaces=namespaces,
        )
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)

    @property
    def agent_id(self) -> str:
        return self._listener.agent_id

    def __enter__(self) -> Self:
        try:
            self._runner.run(self._listener.__aenter__())
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Wake:
        wake = self.wait()
        if wake is None:
            raise StopIteration
        return wake

    def wait(self, timeout_s: float | None = None) -> Wake | None:
        """The next wake, or None at the timeout or once closed."""
        # The task does not return the wake, because `Runner.run` formats its result twice.
        wake: Wake | None = None

        async def wait() -> None:
            nonlocal wake
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    wake = await anext(self._listener, None)

        if not self._listener._closed:
            self._runner.run(wait())
        return wake

    def close(self) -> None:
        if not self._listener._closed:
            self._runner.run(self._listener.close())
        self._runner.close()


class _LocalWakes:
    """Reads wakes from the hub's socket, and polls the inbox on the API socket."""

    def __init__(
        self, identity: Identity, bundle: Bundle | None, poll_s: float, namespaces: Sequence[str]
    ) -> None:
        self.agent_id = identity.agent_id
        self._identity = identity
        self._bundle = bundle
        self._poll_s = poll_s
        self._poll_at = 0.0
        self._namespaces = namespaces
        self._hub = HubLink(identity.home, namespaces)
        self._hub_id = bundle.hub_id if bundle else ""
        self._renew_at = math.inf

    async def start(self) -> Wake:
        try:
            welcome = await self._connect()
        except UnavailableError:
            if not (self._bundle or self._namespaces):
                welcome = await self._poll("welcome")
            elif (
                self._identity.home.api_socket.exists()
                and not self._identity.home.hub_socket.exists()
            ):
                raise UnavailableError(
                    "This node's hub is switched off, and bundles and namespaces work only with it."
                    " Set `enabled = true` under [hub] in config.toml, or listen for mail alone"
                    " with the agent's key."
                ) from None
            else:
                raise
        self._poll_at = math.inf if self._bundle else time.monotonic() + self._poll_s
        return results.wake(self.agent_id, self._hub_id, welcome)

    async def step(self) -> Wake | None:
        hint = await self._step()
        return results.wake(self.agent_id, self._hub_id, hint) if hint else None

    async def close(self) -> None:
        self._hub.close()

    async def _step(self) -> Hint | None:
        """Poll, reconnect or read the hub, whichever is due. None if there is nothing to report."""
        if time.monotonic() >= self._poll_at:
            hint = None
            with suppress(UnavailableError):
                hint = await self._poll("backstop")
            self._poll_at = time.monotonic() + self._poll_s
            return hint if hint and hint.unread_count else None
        if not self._hub.is_open:
            return await self._reconnect()
        try:
            return await self._hub.read(min(self._poll_at - time.monotonic(), limits.POLL_S))
        except DeniedError:
            if self._bundle:
                raise
        except (TimeoutError, UnavailableError):
            pass
        return None

    async def _reconnect(self) -> Hint | None:
        # A reconnect that only renews the delegation is routine, so its welcome is not reported.
        renewal = time.time() >= self._renew_at
        try:
            welcome = await self._connect()
        except UnavailableError:
            self._renew_at = math.inf
            await asyncio.sleep(min(RECONNECT_S, self._poll_at - time.monotonic()))
            return None
        return None if renewal else welcome

    async def _connect(self) -> Hint:
        if self._bundle:
            if self._bundle.expires_at.timestamp() <= time.time():
                raise expired(int(self._bundle.expires_at.timestamp() * 1000))
            return await self._hub.open(self._bundle, self._poll_s)
        bundle = Bundle._mint(self._identity, DELEGATION_S)
        self._hub_id = bundle.hub_id
        welcome = await self._hub.open(bundle)
        self._renew_at = bundle.expires_at.timestamp()
        return welcome

    async def _poll(self, reason: str) -> Hint:
        pipeline = await Pipeline.open(self._identity)
        try:
            counted, state = [await pipeline.call(request) for request in requests.poll()]
        finally:
            await pipeline.close()
        return results.polled(reason, counted, state)


class HubLink:
    """A connection to the hub. It remembers the last wake read, and resumes there on `open`."""

    def __init__(self, home: Home, namespaces: Iterable[str] = ()) -> None:
        self._home = home
        self._stream: FramedStream | None = None
        self._position = Listen(namespaces=namespaces)

    @property
    def is_open(self) -> bool:
        return self._stream is not None

    async def open(self, bundle: Bundle, backstop_s: float = 0.0) -> Hint:
        """Connects, and returns the "welcome". `read` then gives the wakes missed meanwhile."""
        try:
            self._stream = stream = await FramedStream.open(self._home.hub_socket)
            nonce = read_challenge(await stream.read_frame(limits.LOGIN_S)).nonce
            self._position.backstop_ms = int(backstop_s * 1000)
            stream.transport.write(bundle._listen(nonce, self._position))
            return await self.read(limits.LOGIN_S)
        except BaseException as fault:
            self.close()
            raise unreachable(self._home, fault) if isinstance(fault, OSError) else fault from None

    async def read(self, timeout_s: float = math.inf) -> Hint:
        """Safe to cancel. An error other than TimeoutError closes the connection."""
        assert self._stream is not None
        try:
            event = decode(HubEvent, await self._stream.read_frame(timeout_s))
            if event.HasField("failure"):
                raise error_for(event.failure.code, event.failure.message)
        except TimeoutError:
            raise
        except (OSError, MeshnodeError) as fault:
            self.close()
            raise unreachable(self._home, fault) if isinstance(fault, OSError) else fault from None
        hint, position = event.hint, self._position
        # A reconnect's welcome must not advance the position: the missed wakes are still to come.
        if hint.reason != "welcome" or not position.epoch:
            position.after_change = hint.change_number or position.after_change
            if not hint.memory_id:
                position.epoch, position.after = hint.epoch or position.epoch, hint.high_watermark
        return hint

    def close(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            stream.close()
