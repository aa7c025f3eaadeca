"""Finds out where a message is, who has seen it, and what to do if it is stuck."""

import asyncio
import os
from collections import deque
from collections.abc import Mapping

from meshnode.api import table
from meshnode.api.mail import MessageTrace, NodeTrace
from meshnode.api.operation import OPERATOR, serves
from meshnode.features.agents.queries import Directory
from meshnode.features.mail.backlog import highest
from meshnode.features.mail.queries.trace import TraceQueries, WhyNoTurn
from meshnode.features.mail.shown import ShownMail
from meshnode.model import limits
from meshnode.model.concurrency import until
from meshnode.model.errors import NotFoundError
from meshnode.model.globs import matches_agent
from meshnode.model.mail import ACK_NAMES, parse_message_id
from meshnode.model.names import LogName, NodeKey, origin_of, owner_of
from meshnode.model.routing import STATES, wake_id
from meshnode.model.times import iso_ms
from meshnode.record.queries import Stored
from meshnode.replication.effects import Notice, SightingReceived, StatusHeard
from meshnode.replication.state import Link, LinkChanged
from meshnode.replication.tracing import MAX_QUERIES, REMEMBER_S
from meshnode.runtime.context import NodeContext
from meshnode.runtime.service import Service
from meshnode.trust.scope import NOTHING, Scope
from meshnode.wire.v1 import link_pb2
from meshnode.wire.v1.api_pb2 import Trace
from meshnode.wire.v1.link_pb2 import Cursor, Sighting, TraceQuery
from meshnode.wire.v1.log_pb2 import ACK_STATUS_DEFERRED, ACK_STATUS_READ

ANSWER_S = 1.5
"""How long a trace waits for the other nodes to answer."""
OWN_QUERIES = MAX_QUERIES * 3 // 4
"""The most queries this node starts in `REMEMBER_S`. The rest of a peer's limit is for relaying."""

_CUSTODY: dict[int, str] = {
    link_pb2.CUSTODY_HEADER: "header_only",
    link_pb2.CUSTODY_HELD: "held",
    link_pb2.CUSTODY_STORED: "stored",
    link_pb2.CUSTODY_ERASED: "erased",
}
_HAS_ARRIVED = ("stored", "erased")
_SILENT = "unreachable"
_STATES = ("acked", "expired", "shown", "delivered", "held")
"""A trace's state is the first of these that is true."""


class MessageTracer(Service):
    def __init__(self, context: NodeContext, directory: Directory, shown: ShownMail) -> None:
        self._context = context
        self._directory = directory
        self._queries = queries = context.store.queries(TraceQueries)
        self.why_no_turn: WhyNoTurn = lambda agent, depth, number: None
        """Explains why a message starts no turn. The turns feature sets it."""
        context.store.trace = lambda query: queries.sighting(
            query, self.why_no_turn, context.policy, shown.is_unstored(query.message_id)
        )
        self._last_contact = LastContact(context)
        self._answers: dict[bytes, dict[NodeKey, Sighting]] = {}
        self._asked_at: deque[float] = deque(maxlen=OWN_QUERIES)
        self._rate_lock = asyncio.Lock()
        context.driver.watchers.append(self._on_notice)

    @serves(table.TRACE)
    async def trace(self, caller: str, call: Trace) -> MessageTrace:
        id_ = parse_message_id(call.id.hex())
        await self._context.sync_with_peers(0.25)  # to include acks that are on their way
        entry, sightings = await self._find(id_)
        policy, header = self._context.policy, entry.header
        to = owner_of(header.namespace) or ""
        hosts = self._directory.live_hosts_of(to) or self._directory.hosts_of(to)
        acks = await self._queries.acks_of(to, id_)
        status = max((ack.ack_status for _, ack in acks), default=0)
        shown_on = {node for node, _ in acks}
        shown_on.update(host for host in hosts if host in sightings and sightings[host].shown)

        def describe(key: NodeKey) -> NodeTrace:
            seen = sightings.get(key, Sighting())
            at_host = seen if key in hosts and seen.recipient_state in STATES else Sighting()
            failure = at_host.failure if caller in (OPERATOR, to) else ""  # it can quote the mail
            return {
                "name": policy.name_of(key),
                "custody": _CUSTODY.get(seen.custody, "absent") if key in sightings else _SILENT,
                "reason": seen.reason[:1000] or None,
                "recipient_host": key in hosts,
                "shown": key in shown_on,
                "recipient_state": at_host.recipient_state or None,
                "no_turn": at_host.no_turn[:1000] or None,
                "failure": failure[: limits.LABEL_CHARS] or None,
            }

        nodes = list(map(describe, sorted((policy.me, *policy.peers), key=policy.name_of)))
        at_hosts = [node for node in nodes if node["recipient_host"]]
        silent = [self._last_contact.has_message(h, entry) for h in hosts if h not in sightings]
        # None means unknown: a host that does not answer may have shown or acked the message.
        otherwise = False if all(has is False for has in silent) else None
        arrived = any(silent) or any(node["custody"] in _HAS_ARRIVED for node in at_hosts)
        is_acked = status >= ACK_STATUS_READ
        trace: MessageTrace = {
            "id": id_.hex(),
            "from": header.sender,
            "to": to,
            "origin": policy.name_of(origin_of(entry.log)),
            "created_at": iso_ms(header.clock // 1000),
            "expires_at": iso_ms(header.expires_at_ms) if header.expires_at_ms else None,
            "state": "unknown" if otherwise is None else "in_transit",
            "acked": is_acked or otherwise,
            "expired": 0 < header.expires_at_ms <= self._context.now_ms() and not is_acked,
            "shown": bool(shown_on) or otherwise,
            "delivered": bool(shown_on) or arrived or otherwise,
            "held": any(node["custody"] == "held" for node in at_hosts or nodes),
            "wake_id": wake_id(id_).hex(),
            "recipient_state": next(filter(None, (n["recipient_state"] for n in at_hosts)), None),
            "ack_status": ACK_NAMES.get(status),
            "stored_on": [node["name"] for node in nodes if node["custody"] == "stored"],
            "erased_on": [node["name"] for node in nodes if node["custody"] == "erased"],
            "nodes": nodes,
            "advice": [],
        }
        trace["state"] = next(filter(trace.get, _STATES), trace["state"])
        offline = [policy.name_of(h) for h in hosts if self._directory.is_offline(to, h)]
        trace["advice"] = _advice(trace, at_hosts, offline)
        return trace

    async def _find(self, id_: bytes) -> tuple[Stored, dict[NodeKey, Sighting]]:
        """Returns this node's entry of the message, and each node's answer to a query about it.

        A node that has only the header can look the message up by log position, but not by id. So
        if this node finds nothing, it first asks the other nodes for the position.
        """
        if entry := await self._queries.find_message(id_):
            return entry, await self._ask(id_, entry)
        sightings = await self._ask(id_, None)
        for seen in sightings.values():
            if seen.custody and (entry := await self._queries.find_message(id_, seen.entry)):
                return entry, await self._ask(id_, entry)
        policy = self._context.policy
        holders = [policy.name_of(node) for node, seen in sightings.items() if seen.custody]
        silent = sorted(map(policy.name_of, policy.peers.keys() - sightings.keys()))
        if holders:
            cause = f"This node has no entry of it, but {', '.join(holders)} has. Trace it there."
        elif silent:
            cause = f"Check the id. These nodes did not answer: {', '.join(silent)}."
        else:
            cause = "Every node answered. Check the id."
        raise NotFoundError(f"No message {id_[:32].hex()} was found. {cause}")

    async def _ask(self, id_: bytes, entry: Stored | None) -> dict[NodeKey, Sighting]:
        await self._limit_rate()
        driver, me = self._context.driver, self._context.me
        place = Cursor(log=entry.log, after=entry.position - 1) if entry else None
        query = TraceQuery(query_id=os.urandom(16), message_id=id_, entry=place, reader=me)
        expected = {me, *driver.replica.gossip.routes(driver.clock.monotonic())}
        answers = self._answers[query.query_id] = {}
        try:
            driver.act(lambda now: driver.replica.tracing.on_query(me, query, now))
            await until(lambda: expected <= answers.keys(), ANSWER_S)
        finally:
            del self._answers[query.query_id]
        return answers

    async def _limit_rate(self) -> None:
        """Waits if needed, because a peer that drops excess queries would seem unreachable."""
        now = self._context.driver.clock.monotonic
        async with self._rate_lock:
            if len(self._asked_at) == OWN_QUERIES:
                await asyncio.sleep(self._asked_at[0] + REMEMBER_S - now())
            self._asked_at.append(now())

    def _on_notice(self, notice: Notice) -> None:
        if isinstance(notice, SightingReceived) and notice.sighting.query_id in self._answers:
            policy = self._context.policy
            if notice.node in policy.peers or notice.node == policy.me:
                self._answers[notice.sighting.query_id][notice.node] = notice.sighting


_Confirmed = tuple[Scope, dict[LogName, int]]
"""The scope that a peer gives this node, and how far it has stored each of this node's logs."""


class LastContact:
    """Remembers what each peer last confirmed, so that a trace can judge an unreachable one."""

    def __init__(self, context: NodeContext) -> None:
        self._context = context
        self._state = context.driver.state
        self._confirmed: dict[NodeKey, _Confirmed] = {}
        """What each peer had confirmed when its last link ended."""
        self._reachable: set[NodeKey] = set()
        self._written_at_loss: dict[LogName, int] = {}
        """How far this node had written when a node last became unreachable."""
        self._note_loss()
        context.driver.watchers.append(self._on_notice)

    def has_message(self, node: NodeKey, entry: Stored) -> bool | None:
        """Whether the message came into its inbox on that node, or None if that is unknown."""
        state, header = self._state, entry.header
        if origin_of(entry.log) != state.me:
            return None
        # Written after the last time that any node became unreachable, so `node` was already away.
        if node not in self._reachable and entry.position > self._written_at_loss.get(entry.log, 0):
            return False
        link = state.links.get(node)
        scope, stored = self._confirm(link) if link else self._confirmed.get(node, (NOTHING, {}))
        arrived = (
            entry.position <= stored.get(entry.log, 0)
            and state.may_read(node, state.me, header.namespace)
            and matches_agent(scope.senders, header.sender)
            and matches_agent(scope.mail_to, owner_of(header.namespace) or "")
        )
        return arrived or None

    def _confirm(self, link: Link) -> _Confirmed:
        """Until the peer has reported its log positions on this link, uses its previous link."""
        state = self._state
        if not link.access or link.unanswered_follows or state.me not in link.follows:
            return self._confirmed.get(link.peer, (NOTHING, {}))
        own_logs = state.logs.get(state.me, {})
        return link.access.scope, {log: state.peer_position(link, log) for log in own_logs}

    def _note_loss(self, *sent: Mapping[LogName, int]) -> None:
        """Updates `_written_at_loss`. `sent` counts, since a batch is sent before its commit."""
        own_logs = self._state.logs.get(self._state.me, {})
        stored = {log: head.position for log, head in own_logs.items()}
        self._written_at_loss = highest([self._written_at_loss, stored, *sent])

    def _on_notice(self, notice: Notice) -> None:
        if isinstance(notice, LinkChanged) and notice.down_because is None:
            self._reachable.add(notice.peer)
        elif isinstance(notice, LinkChanged):
            self._reachable.discard(notice.peer)
            self._confirmed[notice.peer] = self._confirm(notice.link)
            self._note_loss(notice.link.cursors)
        elif isinstance(notice, StatusHeard):
            driver = self._context.driver
            self._reachable.add(notice.node)
            if relayed := self._reachable - self._state.links.keys():
                routes = driver.replica.gossip.routes(driver.clock.monotonic())
                if lost := relayed - routes.keys():
                    self._reachable -= lost
                    self._note_loss()


def _advice(trace: MessageTrace, hosts: list[NodeTrace], offline: list[str]) -> list[str]:
    """`offline` names the hosts on which the recipient is offline now."""
    if trace["acked"]:
        return []
    silent = [_advice_for_silent_host(trace, n["name"]) for n in hosts if n["custody"] == _SILENT]
    if trace["expired"] and trace["acked"] is None:
        away = ", ".join(node["name"] for node in hosts if node["custody"] == _SILENT)
        return [
            f"Its ttl ran out, and it is unknown whether it was acked before that: {away} cannot be"
            " reached. Trace it again when that node is back."
        ]
    if trace["expired"]:
        return ["Its ttl ran out before it was acked. If it still matters, send it again."]
    to, origin = trace["to"], trace["origin"]
    answering = [node for node in hosts if node["custody"] != _SILENT]
    advice = [f"On {node['name']}: {node['no_turn']}" for node in hosts if node["no_turn"]]
    if trace["shown"]:
        advice += _advice_if_unacked(trace, hosts)
    elif not hosts:
        advice.append(
            f"No node is known to host {to}. The message waits until one runs:"
            f" meshnode agents register --agent-id {to}"
        )
        advice += (
            _advice_for_node(n, to, origin) for n in trace["nodes"] if n["custody"] == "held"
        )
    else:
        advice += (_advice_for_node(node, to, origin) for node in answering if not node["no_turn"])
    advice += (
        f"{to} is offline on {node['name']}. Start its session or its worker there."
        for node in answering
        if node["name"] in offline and node["custody"] == "stored" and not node["failure"]
    )
    return advice + silent


def _advice_if_unacked(trace: MessageTrace, hosts: list[NodeTrace]) -> list[str]:
    to = trace["to"]
    if failures := [
        f"{to} could not handle it on {node['name']}, and deferred it:"
        f" {node['failure'].rstrip('.')}. Fix the worker and start `meshnode run` there again, or"
        " ack the mail."
        for node in hosts
        if node["failure"]
    ]:
        return failures
    if trace["ack_status"] == ACK_NAMES[ACK_STATUS_DEFERRED]:
        return [
            f"{to} has deferred it, so it stays on the unread list. If its worker failed,"
            " `meshnode status` on its host says why."
        ]
    if trace["acked"] is None:
        return [f"{to} has seen it."]
    return [f"{to} has seen it but not acked it, so it stays on the unread list."]


def _advice_for_silent_host(trace: MessageTrace, name: str) -> str:
    to = trace["to"]
    cause = f"{name}, the host of {to}, cannot be reached"
    if trace["delivered"]:
        return f"{cause}, so what {to} has done with it since is unknown. Do not resend it."
    if trace["delivered"] is None:
        return (
            f"{cause}, so it is unknown whether the message has arrived. If not, it arrives by"
            " itself when that node is back; do not resend."
        )
    return f"{cause}. The message arrives by itself when that node is back; do not resend."


def _advice_for_node(node: NodeTrace, to: str, origin: str) -> str:
    name = node["name"]
    match node["custody"]:
        case "stored":
            return f"It waits in the inbox on {name}."
        case "erased":
            return (
                f"{name} has erased its text: it was acked there, or has expired by that node's"
                " clock."
            )
        case "held":
            return f"{name} holds it: {node['reason']}"
        case "header_only":
            return (
                f"{name} has its header but not its body. If that lasts, {name} may not read this"
                f" inbox: on {origin}, add {to} to the senders of {name}, with `meshnode peer"
                " allow`."
            )
    return (
        f"{name} does not have it yet. If that lasts, check with `meshnode status` there that it"
        f" trusts {origin} and is not behind."
    )
