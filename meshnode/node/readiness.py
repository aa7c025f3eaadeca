"""Telling systemd how the node is doing, as sd_notify(3) defines."""

import logging
import os
import socket

log = logging.getLogger(__name__)

VARIABLE = "NOTIFY_SOCKET"
_SEND_S = 2.0


class Readiness:
    def __init__(self) -> None:
        """Takes the address out of the environment, so that no child can speak for the node."""
        self._address = os.environ.pop(VARIABLE, "")

    def ready(self) -> None:
        self._send("READY=1")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def _send(self, state: str) -> None:
        """A supervisor that does not listen is no reason to stop serving."""
        if not (address := self._address):
            return
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.settimeout(_SEND_S)
                abstract = address.startswith("@")
                channel.sendto(state.encode(), "\0" + address[1:] if abstract else address)
        except OSError as fault:
            log.warning("%s was not sent to %s=%r: %s", state, VARIABLE, address, fault)
