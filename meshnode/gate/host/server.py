"""Answers the gate on stdin and stdout, one JSON document a line.

The host is cleaned when the gate hangs up or falls silent, so a lost connection or a killed gate
leaves no node, folder or firewall rule behind.
"""

import json
import os
import signal
import sys
import threading
from contextlib import ExitStack
from typing import Any, BinaryIO

from meshnode.gate.host.operations import Operations
from meshnode.model.errors import MeshnodeError

SILENCE_S = 120
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGALRM)


def serve() -> None:
    for name in [name for name in os.environ if name.startswith("MESHNODE_")]:
        del os.environ[name]
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    with ExitStack() as stack:
        operations = Operations(stack)
        responder = _Responder(operations, sys.stdout.buffer)
        try:
            print(flush=True)  # A login script may have left a line unfinished.
            signal.alarm(SILENCE_S)
            for line in sys.stdin.buffer:
                signal.alarm(SILENCE_S)
                threading.Thread(target=responder.answer, args=(line,), daemon=True).start()
        finally:
            for number in _STOP_SIGNALS:
                signal.signal(number, lambda *_: None)
            operations.close()


class _Responder:
    def __init__(self, operations: Operations, output: BinaryIO) -> None:
        self._operations = operations
        self._descriptor = output.fileno()
        self._lock = threading.Lock()

    def answer(self, line: bytes) -> None:
        request = json.loads(line)
        answer: dict[str, Any] = {"id": request["id"]}
        try:
            operation = getattr(self._operations, request["operation"])
            answer["result"] = operation(**request["arguments"])
        except MeshnodeError as error:
            answer["error"] = str(error)
        except Exception as fault:
            answer["error"] = repr(fault)
        # Unbuffered, so that a thread which is still writing cannot hold up the exit.
        data = memoryview(json.dumps(answer).encode() + b"\n")
        with self._lock:
            while data:
                data = data[os.write(self._descriptor, data) :]
