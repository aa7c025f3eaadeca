"""Every refusal as a `google.rpc.Status`, which is the binding's form of an error."""

from a2a.utils.constants import A2A_JSON_MEDIA_TYPE
from a2a.utils.error_handlers import ERROR_INFO_TYPE, build_rest_error_payload
from a2a.utils.errors import A2AError, InvalidParamsError

from meshnode.doors.http import replies
from meshnode.doors.http.errors import STATUSES
from meshnode.doors.http.replies import Headers, Reply
from meshnode.model.errors import MeshnodeError
from meshnode.runtime.context import Document

_NAMES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    405: "UNIMPLEMENTED",
    408: "DEADLINE_EXCEEDED",
    409: "ABORTED",
    412: "ABORTED",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
}


def described(error: A2AError | MeshnodeError) -> Document:
    """The SDK knows only the protocol's errors. The node's keep their status and their code."""
    if isinstance(error, A2AError):
        return build_rest_error_payload(error)
    if error.code == "invalid":
        return build_rest_error_payload(InvalidParamsError(str(error)))
    code = STATUSES[error.code]
    info = {"@type": ERROR_INFO_TYPE, "reason": error.code.upper(), "domain": "meshnode"}
    status = _NAMES.get(code, "INVALID_ARGUMENT")
    return {"error": {"code": code, "status": status, "message": str(error), "details": [info]}}


def reply_to(error: A2AError | MeshnodeError, headers: Headers = ()) -> Reply:
    document = described(error)
    status = document["error"]["code"]
    headers = [*headers, *replies.ERROR_HEADERS.get(status, ())]
    return Reply(status, [replies.encoded(document)], headers, A2A_JSON_MEDIA_TYPE)
