"""What is sent to the HTTP door, and what its answers and failures mean. No I/O."""

import json
import os
import socket
import ssl
from dataclasses import dataclass
from typing import Any

import httpx

from meshnode.client import responses
from meshnode.client.remote.endpoint import Endpoint
from meshnode.model.decoding import decode
from meshnode.model.errors import (
    DeniedError,
    InvalidError,
    MeshnodeError,
    StorageError,
    TooLargeError,
    UnavailableError,
    error_for,
)
from meshnode.model.text import safe_line
from meshnode.wire.v1.api_pb2 import Request, Response

RETRY_S = 0.25
"""Between a wait's attempts to reach a node that is restarting."""
FAULTS = (httpx.TransportError, OSError)
"""What a transport raises. Some TLS errors pass through httpx as they are."""

_PROTOBUF = "application/x-protobuf"
_NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)
_TURNED_AWAY = (UnavailableError.code, StorageError.code)
"""A repeat that gets one of these learns nothing about the attempt before it."""


@dataclass(frozen=True, slots=True)
class Greeting:
    agent_id: str
    """Who acts. Empty for an operator's key that names no agent."""
    hub_id: str


def hello(endpoint: Endpoint) -> httpx.Request:
    """Comes before a client's first call, so that a wrong setting is never an unknown outcome."""
    return endpoint.request("/capabilities", responses.ANSWER_S)


def greeting(endpoint: Endpoint, answer: httpx.Response) -> Greeting:
    said = _object(answer)
    if answer.status_code != httpx.codes.OK or "hub_id" not in said:
        raise refusal(endpoint, answer)
    return Greeting(said.get("agent_id") or "", said["hub_id"] or "")


class Exchange:
    """One call, over one connection or, if a kept one turns out to be dead, over a second."""

    def __init__(self, endpoint: Endpoint, request: Request) -> None:
        request.id = 1
        self._endpoint = endpoint
        self._request = request
        self._loss: MeshnodeError | None = None
        self.outgoing = endpoint.request(
            "/call",
            responses.patience_s(request),
            body=request.SerializeToString(),
            headers={"Content-Type": _PROTOBUF, "Accept": _PROTOBUF},
        )
        self.takes_kept = request.WhichOneof("call") not in ("edit_memory", "delete_memory")
        """A kept connection may be dead, and these two have no key to make a repeat safe."""

    def on_fault(self, fault: Exception, was_kept: bool) -> None:
        """Raises, unless the call should be sent once more, on a new connection."""
        cause = unreachable(self._endpoint, fault)
        if isinstance(fault, _NOT_SENT):
            raise self._loss or cause from None
        self._loss = responses.after_loss(self._request, cause)
        # A wait is repeated by its caller, who knows how much time is left.
        if not was_kept or isinstance(fault, httpx.TimeoutException) or self._request.inbox.wait_ms:
            raise self._loss from None

    def on_answer(self, answer: httpx.Response) -> Response:
        if answer.status_code == httpx.codes.OK and is_of_type(answer, _PROTOBUF):
            try:
                response = responses.checked(self._request, decode(Response, answer.content))
            except (UnavailableError, StorageError) as error:
                raise self._loss or error from None
            receipts = response.memory_receipts.receipts
            if self._loss and any(each.failure.code in _TURNED_AWAY for each in receipts):
                raise self._loss
            return response
        cause = refusal(self._endpoint, answer)
        turned_away = answer.status_code == httpx.codes.SERVICE_UNAVAILABLE and _is_ours(answer)
        if answer.is_server_error and not turned_away:
            cause = responses.after_loss(self._request, cause)
        raise self._loss or cause


def is_of_type(answer: httpx.Response, media_type: str) -> bool:
    return bool(answer.headers.get("Content-Type", "").partition(";")[0].strip() == media_type)


def refusal(endpoint: Endpoint, answer: httpx.Response) -> MeshnodeError:
    """For an answer that is not the one asked for: from the node, a proxy, or a stranger."""
    status, url = answer.status_code, endpoint.url
    if _is_ours(answer):
        said = _object(answer)
        text = said["error"].replace(endpoint.key, "[the key]")
        if status in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
            return DeniedError(text)
        if status == httpx.codes.NOT_FOUND:
            return InvalidError(f"{text} Check that the node's URL, {url}, has no extra path.")
        busy = status == httpx.codes.TOO_MANY_REQUESTS
        return UnavailableError(text) if busy else error_for(said["code"], text)
    if 300 <= status < 400:
        return InvalidError(
            f"{url} answers with a redirect (HTTP {status}), and a key is never sent on. Set"
            " MESHNODE_URL to the node's final address."
        )
    if status == httpx.codes.REQUEST_ENTITY_TOO_LARGE:
        return TooLargeError(f"A proxy before {url} finds the request too large. Raise its limit.")
    if status >= 500 or status in (httpx.codes.REQUEST_TIMEOUT, httpx.codes.TOO_MANY_REQUESTS):
        return UnavailableError(
            f"{url} answers HTTP {status}. Check that the node behind it is running."
        )
    return InvalidError(
        f"{url} does not answer as a node does (HTTP {status}). Set MESHNODE_URL to the address"
        " under [http] in the node's config.toml."
    )


def unreachable(endpoint: Endpoint, fault: Exception) -> MeshnodeError:
    """An InvalidError where only another setting helps, so that no wait rides it out."""
    url, root = endpoint.url, _root(fault)
    if isinstance(root, ssl.SSLCertVerificationError):
        return InvalidError(
            f"The certificate of {url} is not trusted: {root.verify_message.rstrip('.')}. Use a"
            " name that it holds, and set MESHNODE_CA_FILE to the certificate that signed it."
        )
    if isinstance(root, ssl.SSLError) and getattr(root, "reason", "") in _NO_TLS:
        return InvalidError(f"{url} does not speak TLS. Use http://, or give it a certificate.")
    if isinstance(fault, _NOT_SENT):
        through = " through the proxy" if endpoint.proxy else ""
        return UnavailableError(
            f"The node at {url} cannot be reached{through}: {_reason(fault, root)}. Check"
            " MESHNODE_URL, and that the node is running."
        )
    if isinstance(fault, httpx.TimeoutException):
        return UnavailableError(f"The node at {url} does not answer. See its node.log.")
    setting = (
        "it wants a client certificate, set MESHNODE_CLIENT_CERT and MESHNODE_CLIENT_KEY"
        if url.startswith("https:")
        else "it serves TLS, use https://"
    )
    return UnavailableError(
        f"The connection to the node at {url} was lost. See its node.log. If {setting}."
    )


_NO_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG")


def _reason(fault: Exception, root: BaseException) -> str:
    if isinstance(fault, httpx.ConnectTimeout):
        return "it timed out"
    if isinstance(root, socket.gaierror):
        return "its name does not resolve"
    if isinstance(root, ssl.SSLError):
        return "the TLS handshake failed"
    if isinstance(root, OSError) and root.errno:
        return os.strerror(root.errno).lower()
    return safe_line(str(root)[:200]) or "the connection was closed"


def _root(fault: BaseException) -> BaseException:
    """The first error under httpx's own that says what went wrong."""
    while not (isinstance(fault, OSError) and fault.errno):
        grouped = fault.exceptions[0] if isinstance(fault, BaseExceptionGroup) else None
        if not (cause := grouped or fault.__cause__ or fault.__context__):
            break
        fault = cause
    return fault


def _is_ours(answer: httpx.Response) -> bool:
    said = _object(answer)
    return isinstance(said.get("error"), str) and isinstance(said.get("code"), str)


def _object(answer: httpx.Response) -> dict[str, Any]:
    try:
        said = json.loads(answer.content)
    except (ValueError, RecursionError):
        return {}
    return said if isinstance(said, dict) else {}
