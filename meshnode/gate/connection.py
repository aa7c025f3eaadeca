"""Calls operations on one host, as JSON lines over the stdin and stdout of `meshnode gate host`."""

import asyncio
import itertools
import json
from contextlib import suppress
from typing import Any

from meshnode.gate.checks import note, quoted
from meshnode.model import limits
from meshnode.model.errors import MeshnodeError

HOST_SUBCOMMAND = ("gate", "host")
CLEANUP_S = 30.0
_PING_S = 10.0
_LINE_BYTES = 64 * limits.MIB
_STDERR_BYTES = 2000
_UNRECORDED = ("agent_command",)
"""Arguments that stay out of the evidence, because they may hold credentials of any form."""


class HostError(MeshnodeError):
    pass


class HostConnection:
    def __init__(self, name: str, process: asyncio.subprocess.Process) -> None:
        self.name = name
        self._process = process
        self._ids = itertools.count()
        self._waiting: dict[int, asyncio.Future[dict[str, Any]]] = {}
        self._stderr_tail = b""
        self._reading = asyncio.create_task(self._read())
        self._pinging = asyncio.create_task(self._ping())

    @classmethod
    async def open(cls, name: str, command: list[str]) -> "HostConnection":
        """The process gets its own session, so Ctrl-C reaches only the gate, which cleans up."""
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *command,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            limit=_LINE_BYTES,
            start_new_session=True,
        )
        return cls(name, process)

    async def call(self, operation: str, /, **arguments: object) -> Any:
        recorded = {name: value for name, value in arguments.items() if name not in _UNRECORDED}
        note(f"{self.name} <- {operation} {quoted(recorded)}")
        number = self._send(operation, arguments)
        answered = self._waiting[number] = asyncio.get_running_loop().create_future()
        try:
            either: list[asyncio.Future[Any]] = [answered, self._reading]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            del self._waiting[number]
        if not answered.done():
            raise HostError(f"The line to {self.name} is closed: {self._reason()}")
        answer = answered.result()
        note(f"{self.name} -> {operation} {quoted(answer.get('error') or answer['result'])}")
        if "error" in answer:
            raise HostError(f"On {self.name}: {answer['error']}")
        return answer["result"]

    async def close(self) -> str | None:
        """Closes stdin, which makes the host clean up. Returns what went wrong, or None."""
        self._pinging.cancel()
        assert self._process.stdin
        self._process.stdin.close()
        try:
            async with asyncio.timeout(CLEANUP_S):
                await asyncio.shield(self._reading)
                status = await self._process.wait()
        except TimeoutError:
            self._reading.cancel()
            with suppress(ProcessLookupError):
                self._process.terminate()
            return f"it did not finish in {CLEANUP_S:g} s"
        return f"it ended with status {status}: {self._reason()}" if status else None

    def _send(self, operation: str, arguments: dict[str, object]) -> int:
        number = next(self._ids)
        request = {"id": number, "operation": operation, "arguments": arguments}
        assert self._process.stdin
        if not self._process.stdin.is_closing():
            self._process.stdin.write(f"{json.dumps(request)}\n".encode())
        return number

    async def _ping(self) -> None:
        while True:
            await asyncio.sleep(_PING_S)
            self._send("ping", {})

    async def _read(self) -> None:
        await asyncio.gather(self._read_answers(), self._read_stderr())

    async def _read_answers(self) -> None:
        assert self._process.stdout
        async for line in self._process.stdout:
            # Lines that are not answers are skipped, since a login script may print over ssh.
            with suppress(ValueError, LookupError, TypeError):
                answer = json.loads(line)
                self._waiting[answer["id"]].set_result(answer)

    async def _read_stderr(self) -> None:
        assert self._process.stderr
        while data := await self._process.stderr.read(_STDERR_BYTES):
            self._stderr_tail = (self._stderr_tail + data)[-_STDERR_BYTES:]

    def _reason(self) -> str:
        return self._stderr_tail.decode(errors="replace").strip() or "it gave no reason"
