"""Through the doors of a whole node, and then out again through its reports and the SDK."""

import os
import time
from functools import wraps
from unittest.mock import AsyncMock, Mock, patch

from meshnode.client import memory_results, results
from meshnode.features.mail.kinds import Inboxes
from meshnode.ipc.frames import frame
from meshnode.model.mail import message_id
from meshnode.model.memories import memory_id, nonce_of
from meshnode.model.names import fingerprint
from meshnode.record.queries import RecordQueries
from meshnode.trust.keys import Purpose
from meshnode.trust.local import Enrolment
from meshnode.trust.scope import EVERYTHING
from meshnode.trust.terms import Role, Term
from meshnode.wire.v1 import api_pb2 as api
from meshnode.wire.v1 import memory_pb2 as memory
from meshnode.wire.v1.api_pb2 import ChangePeer, Report, Request, Response
from meshnode.wire.v1.hub_pb2 import HubEvent, Listen
from meshnode.wire.v1.link_pb2 import Frame, Gossip, Hello, JoinResponse, Status
from meshnode.wire.v1.log_pb2 import Mail, Mark
from meshnode.wire.v1.trust_pb2 import Delegation
from tests.fuzz import samples
from tests.fuzz.samples import AGENT_KEY, INVITE, OTHER, PEER, PEER_KEY, encoded, parsed, signed
from tests.fuzz.subject import Transport, runner
from tests.fuzz.target import target

_OWN_ID = message_id("bob", "bob", "key")
_OWN_MEMORY = memory_id("team/notes", "bob", nonce_of("key"))
_REPORTS = (Report.TOPIC_STATUS, Report.TOPIC_AGENTS, Report.TOPIC_PEERS, Report.TOPIC_HELD)


def _in_node(play):
    return wraps(play)(lambda data: runner.run(lambda node: play(node, data)))


def _requests(*calls):
    return encoded(*(Request(id=1, **call) for call in calls))


def _agents_requests():
    mail = Mail(dedupe_key="key", title="a title", payload="text", context_refs=["a.py"])
    session = api.AgentState(state="idle", lease_ms=1000, session_id="s", begins=True)
    return _requests(
        {"notify": api.Notify(to="bob", mail=mail, quorum=1, timeout_ms=1, ttl_ms=60_000)},
        {"notify": api.Notify(mail=Mail(dedupe_key="re", payload="text"), reply_to=_OWN_ID)},
        {"inbox": api.ReadInbox(limit=5, all=True, conversation_id=_OWN_ID.hex(), wait_ms=1)},
        {"inbox": api.ReadInbox(after="c0123456789ab-1", id=_OWN_ID)},
        {"ack": api.Ack(status=3, ids=[_OWN_ID])},
        {"ack": api.Ack(status=2, all=True)},
        {"agent_state": api.AgentState(state="active", lease_ms=1000)},
        {"inbox": api.ReadInbox(limit=5, batch=True)},
        {"ack": api.Ack(status=2, ids=[_OWN_ID], failure="it failed")},
        {"attend": api.Attend(occasion=3, report=session, continued=True)},
        {"attend": api.Attend(occasion=4, wait_ms=1, give_back=True)},
        {"threads": api.ReadThreads(limit=1, after="t9")},
        {"threads": api.ReadThreads(limit=1, after="m1-1", conversation_id=_OWN_ID.hex())},
        {"trace": api.Trace(id=_OWN_ID)},
        {"report": Report(topic=Report.TOPIC_STATUS)},
    )


@target(_agents_requests)
@_in_node
async def agent_request(node, data):
    request = parsed(Request, data)
    for waiting in (request.inbox, request.attend):
        if waiting.wait_ms:
            waiting.wait_ms = 1
            data = request.SerializeToString()
    await node.call("bob", data)


def _memory_requests():
    fields = memory.MemoryFields(
        title="a title",
        content="text",
        tags=memory.Tags(tags=["a"]),
        metadata='{"a": [1]}',
        priority=5,
        confidence=0.5,
        ttl_ms=60_000,
    )
    new = memory.NewMemory(namespace="team/notes", fields=fields, dedupe_key="key")
    old = memory.NewMemory(fields=fields, dedupe_key=_OWN_MEMORY.hex(), created_at_us=1)
    select = memory.MemoryFilter(namespace="team/*", tags=["a"], creator="bob", tier="mid")
    wait, place = {"quorum": 1, "timeout_ms": 1}, f"{2**58}-{_OWN_MEMORY.hex()}"
    return _requests(
        {"store_memories": memory.StoreMemories(memories=[new], **wait)},
        {"store_memories": memory.StoreMemories(memories=[old], importing=True, **wait)},
        {"edit_memory": memory.EditMemory(id=_OWN_MEMORY, fields=fields, **wait)},
        {"get_memory": memory.GetMemory(id=_OWN_MEMORY)},
        {"list_memories": memory.ListMemories(filter=select, limit=1, after=f"m{place}")},
        {"history": memory.ReadHistory(id=_OWN_MEMORY, limit=1, after=f"v{place}")},
        {"delete_memory": memory.DeleteMemory(id=_OWN_MEMORY, if_version=bytes(20), **wait)},
        {"delete_memory": memory.DeleteMemory(id=_OWN_MEMORY, **wait)},
    )


@target(_memory_requests, examples=100)
@_in_node
async def memory_request(node, data):
    """The memory that the requests name is stored first, unless one of them has deleted it."""
    await node.call("bob", _memory_requests()[0])
    await node.call("bob", data)
    await _look_at_memories(node)


def _operators_requests():
    scope = api.ScopeChange(senders=api.Globs(globs=["*"]), namespaces=api.Globs(globs=["a/**"]))
    addresses, card = [str(samples.ADDRESS)], OTHER.to_text()
    return _requests(
        *({"change_agent": api.ChangeAgent(action=n, agent_id="carol")} for n in (1, 2, 3)),
        {"change_peer": ChangePeer(action=1, peer=card, scope=scope, addresses=addresses)},
        *({"change_peer": ChangePeer(action=n, peer="other", scope=scope)} for n in (2, 3, 4)),
        {
            "invite": api.MakeInvite(
                scope=scope, ttl_ms=9, uses=2, ephemeral_s=9, addresses=addresses
            )
        },
        *({"pause": api.Pause(agent_id="bob", resume=each)} for each in (False, True)),
        {"open_console": api.OpenConsole(agent_id="bob")},
        {"join": api.UseInvite(token=INVITE.to_text())},
        {"inspect": api.Inspect(entries=[Mark(log=PEER.key + bytes(16), position=1)])},
    )


@target(_operators_requests, examples=100)
@_in_node
async def operator_request(node, data):
    await node.call("", data)


@target(lambda: [frame(api.Login(agent_id="bob", signature=bytes(64))), frame(Listen(after=1))])
@_in_node
async def first_bytes(node, data):
    for server in (node.door.socket, node.hub):
        transport = Transport(server._new_session())
        transport.session.data_received(data)
        assert not server.sessions
        transport.close()


def _listens():
    delegation = Delegation(
        agent_id="bob",
        hub_id=fingerprint(samples.OWN_KEY.public),
        public_key=AGENT_KEY.public,
        expires_at_ms=int(time.time() + 3600) * 1000,
    )
    content = signed(AGENT_KEY, Purpose.DELEGATION, delegation.SerializeToString())
    return encoded(Listen(delegation=content, epoch=b"epoch", after=1, backstop_ms=100))


@target(_listens)
@_in_node
async def signed_listen(node, data):
    transport, listen = Transport(node.hub._new_session()), parsed(Listen, data)
    listen.delegation.CopyFrom(signed(AGENT_KEY, Purpose.DELEGATION, listen.delegation.content))
    listen.signature = AGENT_KEY.sign(Purpose.LISTEN, transport.session.nonce)
    event = HubEvent.FromString(await transport.ask(listen.SerializeToString()))
    transport.close()
    assert event.hint.reason == "welcome" or event.failure.code in (
        "denied",
        "invalid",
        "too_large",
    )


def _join_responses():
    root = Enrolment(OTHER, (Term(EVERYTHING, Role.ROOT),), (samples.ADDRESS,))
    return encoded(JoinResponse(roots=[root.to_wire()], granted=Term(EVERYTHING).to_wire()))


@target(_join_responses, examples=30)
@_in_node
async def join_response(node, data):
    inviter = AsyncMock(return_value=parsed(JoinResponse, data))
    with patch("meshnode.features.membership.invites.call_inviter", inviter):
        assert await node.ask("", join=api.UseInvite(token=INVITE.to_text()))
    await _look_at(node)


@target(lambda: samples.drafts(PEER.key), examples=10)
@_in_node
async def shown_batch(node, data):
    await _hear(node, Frame(batch=samples.sealed(PEER_KEY, os.urandom(16), data)))
    return await node.context.store.queries(RecordQueries).count_held()


def _statuses():
    status = Status(serial=1, instance=b"i", addresses=[str(samples.ADDRESS)], links=[bytes(8)])
    status.agent_states["bob"] = "active"
    return encoded(status)


@target(_statuses, examples=30)
@_in_node
async def signed_status(node, data):
    node.context.driver.replica.gossip.heard.pop(PEER.key, None)
    await _hear(
        node, Frame(gossip=Gossip(node=PEER.key, status=signed(PEER_KEY, Purpose.STATUS, data)))
    )


async def _hear(node, news):
    driver = node.context.driver
    link = driver.connect(Mock(), PEER.key, dialled=False)
    hello = Frame(hello=Hello(version=1, oldest_version=1, instance=b"i"))
    driver.receive_frames(link, [hello, news])
    driver.disconnect(link, "it has said all")
    node.services.membership.addresses.save(even_if_same=True)
    await node.context.store.run(lambda ledger: ledger.tables(Inboxes).expire())
    await _look_at(node)


async def _look_at(node):
    """Whatever was stored, people and programs can still read the node."""
    for topic in _REPORTS:
        assert (await node.ask("", report=Report(topic=topic))).document
    with patch("meshnode.features.mail.trace.ANSWER_S", 0):
        await node.ask("", trace=api.Trace(id=samples.MESSAGE_ID))
    page = await node.ask("bob", inbox=api.ReadInbox(all=True, peek=True))
    assert isinstance(page, Response) and page.HasField("page")
    results.inbox("bob", page).to_dict()
    await _look_at_memories(node)


async def _look_at_memories(node):
    page = await node.ask("", list_memories=memory.ListMemories(limit=20))
    assert not page.HasField("failure")
    memory_results.memories(page).to_dict()
