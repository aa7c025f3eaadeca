"""How long a client waits for an answer, and what it does if that is a failure or never comes.

The table of operations is imported only where it is needed, so that commands start sooner.
"""

import json
from typing import Any

from meshnode.model.errors import MeshnodeError, OutcomeUnknownError, error_for
from meshnode.wire.v1.api_pb2 import Request, Response

ANSWER_S = 30.0
"""How long the node may take, beyond any wait that the request asks for."""
RETRY_S = 0.05
"""The pause between attempts to reach a local node that is restarting."""
_DAY_S = 86_400


def patience_s(request: Request) -> float:
    """How long to wait for the answer. A JSON request gives its own wait as `timeout_secs`."""
    kind = request.WhichOneof("call") or "notify"
    if kind == "json_call":
        asked_s = _json_fields(request).get("timeout_secs")
        return ANSWER_S + (max(0, min(asked_s, _DAY_S)) if isinstance(asked_s, int | float) else 0)
    call = getattr(request, kind)
    return ANSWER_S + int(getattr(call, "timeout_ms", 0) or getattr(call, "wait_ms", 0)) / 1000


def may_resend(request: Request) -> bool:
    if request.HasField("notify") or request.HasField("attend"):
        return True  # The table says the same. This spares `notify` and hooks its slow import.
    from meshnode.api.table import TABLE, UNSAFE, WITH_KEY

    row = TABLE.find(request)
    if row and row.repeat is WITH_KEY and not row.proto:  # a proto request always has its key
        return bool(_json_fields(request).get("dedupe_key"))
    return row is not None and row.repeat is not UNSAFE


def checked(request: Request, response: Response) -> Response:
    if not response.HasField("failure"):
        return response
    error = error_for(response.failure.code, response.failure.message)
    raise _outcome_error(request, error) if isinstance(error, OutcomeUnknownError) else error


def after_loss(request: Request, cause: MeshnodeError) -> MeshnodeError:
    """The error for a request that was sent and never answered."""
    from meshnode.api.table import SAFE, TABLE

    row = TABLE.find(request)
    return cause if row is None or row.repeat is SAFE else _outcome_error(request, cause)


def _outcome_error(request: Request, cause: MeshnodeError) -> OutcomeUnknownError:
    memories = request.store_memories.memories
    is_single = len(memories) == 1 and not request.store_memories.importing
    key = memories[0].dedupe_key if is_single else request.notify.mail.dedupe_key
    key = key or _json_fields(request).get("dedupe_key") or ""
    if request.HasField("json_call") and not key:
        return OutcomeUnknownError(
            f"It is unknown whether it was done. {cause}\nCheck that before you try again."
        )
    return outcome_unknown(key, cause)


def outcome_unknown(dedupe_key: str, cause: MeshnodeError) -> OutcomeUnknownError:
    retry = f"send it again with this dedupe key: {dedupe_key}" if dedupe_key else "try again."
    error = OutcomeUnknownError(
        f"It is unknown whether it was stored. {cause}\nIt is safe to {retry}"
    )
    error.dedupe_key = dedupe_key or None
    return error


def _json_fields(request: Request) -> dict[str, Any]:
    return dict(json.loads(request.json_call.json or "{}"))
