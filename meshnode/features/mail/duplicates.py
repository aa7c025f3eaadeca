"""Recognises a send whose dedupe key was used before: a retry, or a conflict."""

from collections.abc import Iterator, Sequence

from meshnode.features.mail.queries.inbox import InboxQueries
from meshnode.model.entries import content_digest
from meshnode.model.errors import ConflictError
from meshnode.model.names import owner_of
from meshnode.runtime.outbox import WriteGroup
from meshnode.wire.v1.log_pb2 import Header


def check_duplicates(
    queries: InboxQueries, sends: Sequence[WriteGroup]
) -> Iterator[tuple[WriteGroup, ConflictError]]:
    """Marks the retries, and yields the sends to refuse. Each one's first write is its message."""
    ids = [send.writes[0].header.object_id for send in sends]
    known = queries.contents(ids)
    if not known and len(set(ids)) == len(ids):
        return
    for id_, send in zip(ids, sends, strict=True):
        facts, content = known[id_], content_digest(send.writes[0].body)
        send.duplicate = content in facts
        if facts and not send.duplicate and (error := _conflict(send.writes[0].header, facts)):
            yield send, error
        else:
            facts.add(content)


def _conflict(header: Header, facts: set[bytes | str]) -> ConflictError | None:
    """`facts` has the digests stored under this id as bytes, and the agents that acked it as text.

    An ack names only the id, so new content under an acked id would never show as unread.
    """
    known = f"This dedupe key already names message {header.object_id.hex()}"
    if any(isinstance(fact, bytes) for fact in facts):
        return ConflictError(
            f"{known}, which has other content. Nothing was sent. To retry, send the same content;"
            " for a new message, use a new key."
        )
    if owner_of(header.namespace) in facts:
        return ConflictError(
            f"{known}, which its recipient has acked. This node has no copy to compare, so nothing"
            " was sent. A retry is not needed; for a new message, use a new key."
        )
    return None
