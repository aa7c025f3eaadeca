"""The errors that only HTTP has, and the HTTP status for the code of every error."""

from meshnode.model.errors import MeshnodeError


class UnauthenticatedError(MeshnodeError):
    code = "unauthenticated"


class MethodError(MeshnodeError):
    code = "method_not_allowed"


class SlowError(MeshnodeError):
    """The client took too long to send its request."""

    code = "timeout"


class EncodingError(MeshnodeError):
    code = "unsupported_encoding"


class GoneError(MeshnodeError):
    """The client has disconnected or cancelled its request, so nobody will read this error."""

    code = "gone"


STATUSES = {
    "invalid": 400,
    "gone": 400,
    "unauthenticated": 401,
    "denied": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "timeout": 408,
    "conflict": 409,
    "stale": 412,
    "too_large": 413,
    "unsupported_encoding": 415,
    "exhausted": 429,
    "failed": 500,
    "outcome_unknown": 500,
    "storage": 503,
    "unavailable": 503,
}
