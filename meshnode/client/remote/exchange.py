"""Builds the HTTP requests to a node, and turns responses and failures into errors. No I/O."""

import json
import os
import socket
import ssl
from dataclasses import dataclass
from typing import Any

import httpx2

from meshnode.client import outcomes
from meshnode.client.endpoint import Endpoint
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

FAULTS = (httpx2.TransportError, OSError)
"""What a transport raises. Some TLS errors pass through httpx2 as they are."""
NOT_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)

_PROTOBUF = "application/x-protobuf"
_NO_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG")
"""OpenSSL's reasons when the server answers in plain HTTP."""
_NOT_ATTEMPTED = (UnavailableError.code, StorageError.code)
"""If a second attempt fails with one of these, the outcome of the first is still unknown."""


@dataclass(frozen=True, slots=True)
class NodeInfo:
    agent_id: str
    """Who acts. Empty for an operator's key that names no agent."""
    hub_id: str


def info_request(endpoint: Endpoint) -> httpx2.Request:
    """Sent before the first call, so that a wrong setting never makes a write's outcome unknown."""
    return endpoint.request("/capabilities", outcomes.ANSWER_S)


def parse_info(endpoint: Endpoint, answer: httpx2.Response) -> NodeInfo:
    body = _json_object(answer)
    if answer.status_code != httpx2.codes.OK or "hub_id" not in body:
        raise refusal(endpoint, answer)
    return NodeInfo(body.get("agent_id") or "", body["hub_id"] or "")


class Exchange:
    """One call. If its connection is lost, it may be sent a second time."""

    def __init__(self, endpoint: Endpoint, request: Request) -> None:
        request.id = 1
        self._endpoint = endpoint
        self._request = request
        self._loss: MeshnodeError | None = None
        """The error of an attempt that was sent and never answered."""
        self.outgoing = endpoint.request(
            "/call",
            outcomes.patience_s(request),
            body=request.SerializeToString(),
            headers={"Content-Type": _PROTOBUF, "Accept": _PROTOBUF},
        )
        self.may_repeat = outcomes.may_resend(request)
        """Whether another attempt may follow the next one."""

    def on_fault(self, fault: Exception) -> None:
        """Raises, unless the call should be sent once more, on a new connection."""
        cause = unreachable(self._endpoint, fault)
        if isinstance(fault, NOT_SENT):
            raise self._loss or cause from None
        self._loss = outcomes.after_loss(self._request, cause)
        timed_out = isinstance(fault, httpx2.TimeoutException)
        # A long poll is not resent here but by its caller, which knows how much time is left.
        if not self.may_repeat or timed_out or self._request.inbox.wait_ms:
            raise self._loss from None
        self.may_repeat = False

    def on_answer(self, answer: httpx2.Response) -> Response:
        if answer.status_code == httpx2.codes.OK and is_of_type(answer, _PROTOBUF):
            try:
                response = outcomes.checked(self._request, decode(Response, answer.content))
            except (UnavailableError, StorageError) as error:
                raise self._loss or error from None
            receipts = response.memory_receipts.receipts
            if self._loss and any(each.failure.code in _NOT_ATTEMPTED for each in receipts):
                raise self._loss
            return response
        cause = refusal(self._endpoint, answer)
        not_attempted = answer.status_code == 503 and _is_node_error(answer)
        if answer.is_server_error and not not_attempted:
            cause = outcomes.after_loss(self._request, cause)
        raise self._loss or cause


def is_of_type(answer: httpx2.Response, media_type: str) -> bool:
    return bool(answer.headers.get("Content-Type", "").partition(";")[0].strip() == media_type)


def refusal(endpoint: Endpoint, answer: httpx2.Response) -> MeshnodeError:
    """The error for an unexpected response, from the node, a proxy or some other server."""
    status, url = answer.status_code, endpoint.url
    if _is_node_error(answer):
        body = _json_object(answer)
        text = body["error"].replace(endpoint.key, "[the key]")
        if status in (httpx2.codes.UNAUTHORIZED, httpx2.codes.FORBIDDEN):
            return DeniedError(text)
        if status == httpx2.codes.NOT_FOUND:
            return InvalidError(f"{text} Check that the node's URL, {url}, has no extra path.")
        busy = status == httpx2.codes.TOO_MANY_REQUESTS
        return UnavailableError(text) if busy else error_for(body["code"], text)
    if 300 <= status < 400:
        return InvalidError(
            f"{url} answers with a redirect (HTTP {status}), and a key is never sent on. Set"
            " MESHNODE_URL to the node's final address."
        )
    if status == httpx2.codes.CONTENT_TOO_LARGE:
        return TooLargeError(f"A proxy before {url} finds the request too large. Raise its limit.")
    if status >= 500 or status in (httpx2.codes.REQUEST_TIMEOUT, httpx2.codes.TOO_MANY_REQUESTS):
        return UnavailableError(
            f"{url} answers HTTP {status}. Check that the node behind it is running."
        )
    return InvalidError(
        f"{url} does not answer as a node does (HTTP {status}). Set MESHNODE_URL to the address"
        " under [http] in the node's config.toml."
    )


def unreachable(endpoint: Endpoint, fault: Exception) -> MeshnodeError:
    """The error for a failed connection. A wrong setting gives InvalidError, which ends waits."""
    url, root = endpoint.url, _root_cause(fault)
    if isinstance(root, ssl.SSLCertVerificationError):
        return InvalidError(
            f"The certificate of {url} is not trusted: {root.verify_message.rstrip('.')}. Use a"
            " name that it holds, and set MESHNODE_CA_FILE to the certificate that signed it."
        )
    if isinstance(root, ssl.SSLError) and getattr(root, "reason", "") in _NO_TLS:
        return InvalidError(f"{url} does not speak TLS. Use http://, or give it a certificate.")
    if isinstance(fault, NOT_SENT):
        through = " through the proxy" if endpoint.proxy else ""
        return UnavailableError(
            f"The node at {url} cannot be reached{through}: {_reason(fault, root)}. Check"
            " MESHNODE_URL, and that the node is running."
        )
    if isinstance(fault, httpx2.TimeoutException):
        return UnavailableError(f"The node at {url} does not answer. See its node.log.")
    setting = (
        "it wants a client certificate, set MESHNODE_CLIENT_CERT and MESHNODE_CLIENT_KEY"
        if url.startswith("https:")
        else "it serves TLS, use https://"
    )
    return UnavailableError(
        f"The connection to the node at {url} was lost. See its node.log. If {setting}."
    )


def _reason(fault: Exception, root: BaseException) -> str:
    if isinstance(fault, httpx2.ConnectTimeout):
        return "it timed out"
    if isinstance(root, socket.gaierror):
        return "its name does not resolve"
    if isinstance(root, ssl.SSLError):
        return "the TLS handshake failed"
    if isinstance(root, OSError) and root.errno:
        return os.strerror(root.errno).lower()
    return safe_line(str(root)[:200]) or "the connection was closed"


def _root_cause(fault: BaseException) -> BaseException:
    """The first error in the chain of causes that has an errno, or else the last one."""
    while not (isinstance(fault, OSError) and fault.errno):
        grouped = fault.exceptions[0] if isinstance(fault, BaseExceptionGroup) else None
        if not (cause := grouped or fault.__cause__ or fault.__context__):
            break
        fault = cause
    return fault


def _is_node_error(answer: httpx2.Response) -> bool:
    body = _json_object(answer)
    return isinstance(body.get("error"), str) and isinstance(body.get("code"), str)


def _json_object(answer: httpx2.Response) -> dict[str, Any]:
    try:
        body = json.loads(answer.content)
    except (ValueError, RecursionError):
        return {}
    return body if isinstance(body, dict) else {}
