"""Sends a message. Callbacks, not tasks, because this is the hot path."""

from collections.abc import Callable

from meshnode.features.agents.queries import Directory
from meshnode.features.mail.queries.trace import held_agent
from meshnode.model import limits
from meshnode.model.concurrency import until
from meshnode.model.entries import hash_body, make_body
from meshnode.model.errors import InvalidError, MeshnodeError, NotFoundError
from meshnode.model.mail import check_mail, message_id
from meshnode.model.names import NodeKey, check_agent_id, inbox_of, origin_of
from meshnode.replication.effects import Outcome, Write
from meshnode.runtime.context import NodeContext
from meshnode.runtime.outbox import WriteGroup
from meshnode.runtime.receipts import check_quorum, receipt_of, timeout_of
from meshnode.wire.v1.api_pb2 import Notify, Receipt
from meshnode.wire.v1.log_pb2 import ACK_STATUS_REPLIED, KIND_ACK, KIND_MESSAGE, Header

RECORD_IN_FLIGHT_S = 0.25
"""An unknown recipient may have registered elsewhere a moment ago."""
CATCH_UP_S = 2.0

Done = Callable[[Receipt | MeshnodeError], None]


class MailSender:
    def __init__(self, context: NodeContext, directory: Directory) -> None:
        self._context = context
        self._directory = directory

    def notify(self, sender: str, call: Notify, done: Done) -> None:
        """Raises if the request is bad. Otherwise `done` gets the receipt, or an error, later."""
        depth = self._join_conversation(sender, call)
        check_agent_id(call.to)
        check_mail(call.mail)
        _check_options(call)
        hosts = self._directory.hosts_of(call.to)
        if hosts or call.allow_unknown or call.reply_to:
            self._send(sender, call, depth, hosts, done)
        else:
            self._context.tasks.spawn(self._send_once_known(sender, call, depth, done))

    def _join_conversation(self, sender: str, call: Notify) -> int:
        """Returns the message's depth: one more than that of the mail which it answers."""
        lookups = self._context.store.lookups
        if not call.reply_to:
            named = call.mail.conversation_id
            last = lookups.last_depth(sender, named) if named else None
            return 0 if last is None else min(last + 1, limits.DEPTH)
        parent = lookups.parent(sender, call.reply_to)
        if parent is None:
            raise NotFoundError(
                f"There is no message {call.reply_to[:32].hex()} in the inbox of {sender} on this"
                " node. Take the id from `meshnode inbox --all`."
            )
        call.to = call.to or parent.sender
        call.mail.conversation_id = call.mail.conversation_id or parent.conversation
        call.mail.correlation_id = call.mail.correlation_id or call.reply_to.hex()
        return min(parent.depth + 1, limits.DEPTH)

    def _send(
        self, sender: str, call: Notify, depth: int, hosts: list[NodeKey], done: Done
    ) -> None:
        context, to, body = self._context, call.to, make_body(call.mail)
        id_ = message_id(sender, to, call.mail.dedupe_key)
        header = Header()  # setting fields is quicker than naming them here
        header.kind, header.namespace, header.sender = KIND_MESSAGE, inbox_of(to), sender
        header.object_id, header.body_hash = id_, hash_body(body)
        if depth:
            header.depth = depth
        if call.ttl_ms:
            header.expires_at_ms = context.expiry_ms(call.ttl_ms)

        def settled(outcome: Outcome | MeshnodeError) -> None:
            draft.writes = ()  # ends the cycle through this closure, so no collector is needed
            if isinstance(outcome, MeshnodeError):
                done(outcome)
            else:
                receipt = receipt_of(context, id_, draft.duplicate, outcome)
                receipt.to = to
                done(receipt)

        needed = call.quorum or context.default_quorum
        timeout_s = timeout_of(call.timeout_ms)
        writes = [Write(header, body, settled, needed, timeout_s, hosts)]
        if call.reply_to:
            ack = Header(
                kind=KIND_ACK,
                namespace=inbox_of(sender),
                sender=sender,
                ack_status=ACK_STATUS_REPLIED,
                acked_ids=[call.reply_to],
            )
            writes.append(Write(ack, b"", lambda _: None))
        draft = WriteGroup(writes, is_message=True)
        context.outbox.submit(draft)

    async def _send_once_known(self, sender: str, call: Notify, depth: int, done: Done) -> None:
        driver = self._context.driver

        def known() -> bool:
            return bool(self._directory.hosts_of(call.to))

        def nothing_to_learn() -> bool:
            return driver.replica.caught_up and not driver.state.first_dials

        if self._context.policy.peers:
            await until(known, RECORD_IN_FLIGHT_S)
            await until(lambda: known() or nothing_to_learn(), CATCH_UP_S)
        try:
            if not known():
                raise await self._unknown(call.to)
            self._send(sender, call, depth, self._directory.hosts_of(call.to), done)
        except MeshnodeError as refusal:
            done(refusal)

    async def _unknown(self, agent: str) -> NotFoundError:
        if held := await held_agent(self._context.store.fetch, agent):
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


def _check_options(call: Notify) -> None:
    check_quorum(call.quorum, call.timeout_ms)
    if call.ttl_ms > limits.TTL_S * 1000:
        raise InvalidError("A ttl can be 100 years at most. Without one, mail never expires.")
