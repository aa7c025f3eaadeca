"""Sends mail, and recognises a send whose dedupe key was used before: a retry, or a conflict."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence

from meshnode.api import table
from meshnode.api.operation import Done, serves
from meshnode.features.agents.queries import Directory
from meshnode.features.mail.kinds import Inboxes
from meshnode.features.mail.queries.inbox import InboxQueries
from meshnode.features.mail.shown import ShownMail
from meshnode.model import limits
from meshnode.model.concurrency import until
from meshnode.model.entries import content_digest, hash_body, make_body
from meshnode.model.errors import ConflictError, InvalidError, MeshnodeError, NotFoundError
from meshnode.model.mail import check_mail, message_id
from meshnode.model.names import (
    AGENTS_NAMESPACE,
    NodeKey,
    check_agent_id,
    inbox_of,
    origin_of,
    owner_of,
)
from meshnode.record.queries import RecordQueries
from meshnode.record.store import resolving
from meshnode.replication.effects import Outcome, Write
from meshnode.runtime.context import NodeContext
from meshnode.runtime.outbox import WriteGroup
from meshnode.runtime.quorum import check_quorum, receipt_of, timeout_of
from meshnode.runtime.service import Service
from meshnode.wire.v1 import api_pb2 as pb
from meshnode.wire.v1.log_pb2 import (
    ACK_STATUS_REPLIED,
    KIND_AGENT,
    KIND_MESSAGE,
    Header,
)

REGISTRATION_WAIT_S = 0.25
"""How long a send waits for an unknown recipient, which may just have registered elsewhere."""
CATCH_UP_WAIT_S = 2.0
"""How much longer it waits while this node is still behind its peers."""


class MailSender(Service):
    def __init__(self, context: NodeContext, directory: Directory, shown: ShownMail) -> None:
        self._context = context
        self._shown = shown
        self._directory = directory
        self._queries = context.store.queries(InboxQueries)

    @serves(table.NOTIFY).with_callback
    def notify(self, sender: str, call: pb.Notify, done: Done[pb.Receipt]) -> None:
        """Raises if the request is bad. Otherwise `done` later gets the receipt or an error.

        This is the hot path, so it takes a callback and starts no task.
        """
        depth = self._join_conversation(sender, call)
        check_agent_id(call.to)
        check_mail(call.mail)
        check_quorum(call.quorum, call.timeout_ms)
        if call.ttl_ms > limits.TTL_S * 1000:
            raise InvalidError("A ttl can be 100 years at most. Without one, mail never expires.")
        hosts = self._directory.hosts_of(call.to)
        if hosts or call.allow_unknown or call.reply_to:
            self._submit(sender, call, depth, hosts, done)
        else:
            self._context.tasks.spawn(self._submit_once_known(sender, call, depth, done))

    def send(self, sender: str, call: pb.Notify) -> asyncio.Future[pb.Receipt]:
        """`notify` for a caller that awaits the receipt."""
        receipt: asyncio.Future[pb.Receipt] = asyncio.get_running_loop().create_future()
        self.notify(sender, call, resolving(receipt))
        return receipt

    def _join_conversation(self, sender: str, call: pb.Notify) -> int:
        """Fills a reply's unset fields from its parent. Returns the depth: the parent's plus 1."""
        if not call.reply_to:
            named = call.mail.conversation_id
            last = self._queries.last_depth(sender, named) if named else None
            return 0 if last is None else min(last + 1, limits.DEPTH)
        parent = self._queries.parent(sender, call.reply_to)
        if parent is None:
            raise NotFoundError(
                f"There is no message {call.reply_to[:32].hex()} in the inbox of {sender} on this"
                " node. Take the id from `meshnode inbox --all`."
            )
        call.to = call.to or parent.sender
        call.mail.conversation_id = call.mail.conversation_id or parent.conversation
        call.mail.correlation_id = call.mail.correlation_id or call.reply_to.hex()
        return min(parent.depth + 1, limits.DEPTH)

    def _submit(
        self, sender: str, call: pb.Notify, depth: int, hosts: list[NodeKey], done: Done[pb.Receipt]
    ) -> None:
        context, to, body = self._context, call.to, make_body(call.mail)
        id_ = message_id(sender, to, call.mail.dedupe_key)
        header = Header()  # setting the fields is quicker than passing them as arguments
        header.kind, header.namespace, header.sender = KIND_MESSAGE, inbox_of(to), sender
        header.object_id, header.body_hash = id_, hash_body(body)
        if depth:
            header.depth = depth
        if call.ttl_ms:
            header.expires_at_ms = context.expiry_ms(call.ttl_ms)

        def settled(outcome: Outcome | MeshnodeError) -> None:
            group.writes = ()  # breaks the reference cycle through this closure
            if isinstance(outcome, MeshnodeError):
                done(outcome)
            else:
                receipt = receipt_of(context, id_, group.duplicate, outcome)
                receipt.to = to
                done(receipt)

        needed = call.quorum or context.default_quorum
        writes = [Write(header, body, settled, needed, timeout_of(call.timeout_ms), hosts)]
        if call.reply_to:
            ack = self._shown.ack_write(sender, [call.reply_to], ACK_STATUS_REPLIED, lambda _: None)
            writes.append(ack)
        group = WriteGroup(writes, self._check_duplicates)
        context.outbox.submit(group)

    def _check_duplicates(
        self, sends: Sequence[WriteGroup]
    ) -> Iterable[tuple[WriteGroup, ConflictError]]:
        """The writer's own lookup, if it can make one now, also serves the commit."""
        ids = [send.writes[0].header.object_id for send in sends]
        are_new = len(set(ids)) == len(ids) and self._context.store.confirms(
            lambda ledger: ledger.tables(Inboxes).known_ids.are_new(ids)
        )
        return () if are_new else check_duplicates(self._queries, sends)

    async def _submit_once_known(
        self, sender: str, call: pb.Notify, depth: int, done: Done[pb.Receipt]
    ) -> None:
        driver = self._context.driver

        def hosts() -> list[NodeKey]:
            return self._directory.hosts_of(call.to)

        def is_up_to_date() -> bool:
            return driver.replica.caught_up and not driver.state.first_dials

        if self._context.policy.peers:
            await until(hosts, REGISTRATION_WAIT_S)
            await until(lambda: hosts() or is_up_to_date(), CATCH_UP_WAIT_S)
        try:
            if not hosts():
                raise await self._unknown_recipient(call.to)
            self._submit(sender, call, depth, hosts(), done)
        except MeshnodeError as refusal:
            done(refusal)

    async def _unknown_recipient(self, agent: str) -> NotFoundError:
        record = self._context.store.queries(RecordQueries)
        found = await record.find_held(KIND_AGENT, AGENTS_NAMESPACE.encode(), agent.encode())
        if held := next((each for each in found if each.header.sender == agent), None):
            origin = self._context.policy.name_of(origin_of(held.log))
            hint = f"{origin} has registered it, but this node holds that record: {held.held}\n"
        elif nearest := self._directory.nearest(agent):
            hint = f"Did you mean {' or '.join(nearest)}? "
        else:
            hint = "`meshnode agents list` shows who is. "
        return NotFoundError(
            f"No agent {agent} is known on this node, so nothing was sent. {hint}To write to an"
            " agent that will register later, add --allow-unknown."
        )


def check_duplicates(
    queries: InboxQueries, sends: Sequence[WriteGroup]
) -> Iterator[tuple[WriteGroup, ConflictError]]:
    """Marks the retries, and yields the sends to refuse. A send's first write is its message."""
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
    """The error, if any, for new content under a known id. `facts` has digests and agent ids.

    The digests (bytes) are of the contents stored under the id, and the agents (str) have acked it.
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
