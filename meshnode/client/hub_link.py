"""A listener's connection to the hub, and its place in the agent's wakes across reconnects."""

import asyncio
from collections.abc import Iterable

from meshnode.client.bundle import Bundle
from meshnode.client.identity import read_challenge, unreachable
from meshnode.client.streams import FramedStream
from meshnode.model import limits
from meshnode.model.decoding import decode
from meshnode.model.errors import MeshnodeError, error_for
from meshnode.model.home import Home
from meshnode.wire.v1.hub_pb2 import Hint, HubEvent, Listen


class HubLink:
    def __init__(self, home: Home, namespaces: Iterable[str] = ()) -> None:
        self._home = home
        self._stream: FramedStream | None = None
        self._place = Listen(namespaces=namespaces)

    @property
    def is_open(self) -> bool:
        return self._stream is not None

    async def open(self, bundle: Bundle, backstop_s: float = 0.0) -> Hint:
        """Returns the welcome. What was missed since the last connection follows it."""
        try:
            self._stream = stream = await FramedStream.open(self._home.hub_socket)
            async with asyncio.timeout(limits.LOGIN_S):
                nonce = read_challenge(await stream.read_frame()).nonce
                self._place.backstop_ms = int(backstop_s * 1000)
                stream.writer.write(bundle._listen(nonce, self._place))
                return await self.read()
        except BaseException as fault:
            self.close()
            raise unreachable(self._home, fault) if isinstance(fault, OSError) else fault from None

    async def read(self) -> Hint:
        """Safe to cancel. An error closes the connection."""
        assert self._stream is not None
        try:
            event = decode(HubEvent, await self._stream.read_frame())
            if event.HasField("failure"):
                raise error_for(event.failure.code, event.failure.message)
        except (OSError, MeshnodeError) as fault:
            self.close()
            raise unreachable(self._home, fault) if isinstance(fault, OSError) else fault from None
        hint, place = event.hint, self._place
        # Wakes are replayed after a later welcome, so it must not move the place past them.
        if hint.reason != "welcome" or not place.epoch:
            place.after_change = hint.change_number or place.after_change
            if not hint.memory_id:
                place.epoch, place.after = hint.epoch or place.epoch, hint.high_watermark
        return hint

    def close(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            stream.close()
