"""Errors that a user can act on. Each message names the cause and the remedy."""


class MeshnodeError(Exception):
    """Anything meshnode refuses or fails to do. `code` is stable; the text is for people."""

    code = "failed"


class InvalidError(MeshnodeError):
    code = "invalid"


class TooLargeError(InvalidError):
    code = "too_large"


class NotFoundError(MeshnodeError):
    code = "not_found"


class ConflictError(MeshnodeError):
    code = "conflict"


class StaleError(ConflictError):
    """A write named the version that it expected, and the memory has another."""

    code = "stale"


class DeniedError(MeshnodeError):
    code = "denied"


class StorageError(MeshnodeError):
    code = "storage"


class UnavailableError(MeshnodeError):
    """The node cannot be reached. Trying again later is safe."""

    code = "unavailable"


class OutcomeUnknownError(MeshnodeError):
    """The write may or may not be stored. If `dedupe_key` is set, retry with that key."""

    code = "outcome_unknown"
    dedupe_key: str | None = None


_ERRORS: list[type[MeshnodeError]] = [*MeshnodeError.__subclasses__(), TooLargeError, StaleError]
_BY_CODE = {error.code: error for error in _ERRORS}


def error_for(code: str, message: str) -> MeshnodeError:
    """Rebuild an error that crossed a socket."""
    return _BY_CODE.get(code, MeshnodeError)(message)


def excerpt(text: str) -> str:
    """Quote someone's text for an error message: short, and with control characters escaped."""
    return repr(text[:60] + "..." if len(text) > 60 else text)
