"""The answer types of handwritten routes, where no operation's answer or SDK result fits.

Only the OpenAPI document uses them. It publishes their names and descriptions.
"""

from dataclasses import dataclass, field, make_dataclass
from typing import Any, Literal

from meshnode.api.agents import ChangedAgent
from meshnode.client.memory_results import Matches, Memories, Memory, MemoryReceipt
from meshnode.doors.schemas import fields_of


def shape(name: str, about: str | None = None, /, **fields: Any) -> type:
    """Describes a JSON object by the types of its fields."""
    return make_dataclass(name, fields.items(), namespace={"__doc__": about})


@dataclass(frozen=True)
class Error:
    """`code` is stable. With `outcome_unknown`, a retry with `dedupe_key` is safe."""

    error: str
    code: str
    dedupe_key: str | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class ItemError(Error):
    """`index` counts from 0."""

    index: int


_RECEIPT = fields_of(MemoryReceipt)
QUORUM = {name: _RECEIPT[name] for name in ("quorum_met", "acks", "needed", "reason", "refused_by")}

Found = shape("Found", memory=Memory, conflicts=list[Memory])
Edited = shape(
    "Edited",
    "The memory as it is now, and how the edit fared with its quorum.",
    **fields_of(Memory) | QUORUM,
)
Deleted = shape("Deleted", **_RECEIPT, deleted=Literal[True])
Stored = shape(
    "Stored",
    "`ids` are in the order sent, without the refused. The quorum is that of the worst write.",
    **QUORUM | {"created": int, "duplicates": int, "ids": list[str], "errors": list[ItemError]},
)
Listing = shape("Listing", **fields_of(Memories))
Recalled = shape("Recalled", **fields_of(Matches))
Searched = shape(
    "Searched", **{n.replace("memories", "results"): t for n, t in fields_of(Matches).items()}
)
Registered = shape("Registered", **fields_of(ChangedAgent), registered=Literal[True])
Capabilities = shape(
    "Capabilities",
    "`agent_id` is the acting agent: null for an operator key that names none.",
    **dict.fromkeys(("version", "name", "hub_id"), str),
    features=list[str],
    agent_id=str | None,
    operator=bool,
)
Health = shape("Health", status=Literal["ok"])
