"""trust.json and api-keys.json, lost or replaced by an older copy, or newer than the store."""

import asyncio
import shutil
from contextlib import asynccontextmanager, contextmanager

import pytest

from meshnode.lab.mesh import LabMesh
from meshnode.model.errors import DeniedError, InvalidError, StorageError
from meshnode.node.homes import card_of
from meshnode.node.recovery import back_up, rebuild_views, restore
from meshnode.trust.invites import Invite
from meshnode.trust.keys import SigningKey
from meshnode.trust.local import LocalTrust
from meshnode.trust.terms import Role
from meshnode.wire.v1.api_pb2 import Globs, MakeInvite, ScopeChange, UseInvite
from tests.e2e.fork_server import ForkedNode
from tests.e2e.rig import cli
from tests.e2e.storage.steps import alter, lose_store
from tests.node.inside import eventually, inside

ALL = ScopeChange(senders=Globs(globs=["*"]), namespaces=Globs(globs=["**"]))


@pytest.fixture
def mesh():
    with LabMesh(ForkedNode) as mesh:
        yield mesh


@contextmanager
def put_back(path):
    """The file is as it was before the block."""
    content = path.read_bytes()
    yield
    path.write_bytes(content)


def as_release_1_left_it(node):
    alter(node.home.store, "DELETE FROM meta WHERE name GLOB 'trust*' OR name = 'api_keys'")


def on(node, act):
    """Opens the stopped node for one thing, as a command does."""

    async def scenario():
        async with inside(node) as opened:
            result = act(opened)
            return await result if asyncio.iscoroutine(result) else result

    return asyncio.run(scenario())


def invite(node, uses=1):
    return on(node, lambda a: a.call(invite=MakeInvite(uses=uses)))["token"]


def admit(node, token, newcomer):
    """The inviter's side of a join."""
    invite = Invite.from_text(token)
    request = invite.request(SigningKey.load(newcomer.home.node_key), card_of(newcomer.home))
    on(node, lambda a: a.services.membership.invites.admit(invite.key.public, request))


def enroll(node, other):
    on(node, lambda a: a.change_peer("ENROLL", card_of(other.home).to_text(), scope=ALL))


def senders_of(node, other):
    """None if it is no peer."""
    term = on(node, lambda a: a.context.policy.peers.get(card_of(other.home).key))
    return term and term.scope.senders


def allow(node, other, sender):
    scope = ScopeChange(senders=Globs(globs=[sender]))
    on(node, lambda a: a.change_peer("ALLOW", other.name, scope=scope))


@asynccontextmanager
async def joined(founder, member):
    async with inside(founder, online=True) as a, inside(member, online=True) as b:
        token = (await a.call(invite=MakeInvite()))["token"]
        await b.call(join=UseInvite(token=token))
        await eventually(lambda: b.context.policy.members[b.context.me].generation)
        yield a, b


@pytest.fixture
def pair(mesh):
    """A founder and its member, both stopped."""

    async def scenario():
        async with joined(*mesh.nodes):
            pass

    mesh.add("a"), mesh.add("b")
    asyncio.run(scenario())
    return mesh.nodes


def standing(node):
    """Its role, and its default quorum."""
    return on(
        node, lambda a: (a.context.policy.members[a.context.me].role, a.context.default_quorum)
    )


def test_a_member_that_loses_the_file_or_the_store_is_still_a_member(pair):
    _, b = pair
    before = LocalTrust.load(b.home.trust)
    b.home.trust.unlink()
    rebuild_views(b.home, lambda *_: None)
    assert standing(b) == (Role.MEMBER, 2)
    assert LocalTrust.load(b.home.trust) == before

    LocalTrust().save(b.home.trust)  # as it was before the join
    assert standing(b) == (Role.MEMBER, 2)
    lose_store(b)
    assert standing(b) == (Role.MEMBER, 2)
    b.home.trust.unlink()
    assert standing(b) == (Role.MEMBER, 2)


def test_a_damaged_copy_in_the_store_is_not_believed(pair):
    _, b = pair
    before = b.home.trust.read_bytes()
    alter(b.home.store, "UPDATE meta SET value = substr(value, 1, 200) WHERE name = 'trust'")
    assert standing(b) == (Role.MEMBER, 2) and b.home.trust.read_bytes() == before


@pytest.mark.parametrize("cure", ["file", "invite", "alone"])
def test_a_member_of_release_1_without_the_file_is_refused_until_it_is_cured(pair, cure):
    a, b = pair
    for node in pair:
        as_release_1_left_it(node)
    content = b.home.trust.read_bytes()
    a.home.trust.unlink()
    b.home.trust.unlink()

    async def start():
        async with inside(b, online=True):
            pass

    async def join_again():
        async with inside(a, online=True) as founder, inside(b) as member:
            token = (await founder.call(invite=MakeInvite()))["token"]
            await member.call(join=UseInvite(token=token))

    assert standing(a) == (Role.ROOT, 2), "its own grants say all that a founder needs"
    with pytest.raises(DeniedError):
        invite(b)
    with pytest.raises(InvalidError, match=r"trust\.json is missing.*peer allow b --admin$"):
        asyncio.run(start())
    if cure == "file":
        b.home.trust.write_bytes(content)
    elif cure == "invite":
        asyncio.run(join_again())
    else:
        on(b, lambda b: b.change_peer("ALLOW", "b", admin=True))
    asyncio.run(start())
    assert standing(b) == ((Role.ROOT, 1) if cure == "alone" else (Role.MEMBER, 2))


def test_an_older_file_does_not_undo_a_promotion_to_root(pair):
    _, b = pair
    with put_back(b.home.trust):
        on(b, lambda b: b.change_peer("ALLOW", "b", admin=True))
    assert standing(b)[0] is Role.ROOT


@pytest.mark.parametrize("then", ["nothing", "the store is lost", "a restore"])
def test_an_older_file_revives_no_spent_invite(mesh, then):
    a, b, c = map(mesh.add, "abc")
    token, unused = invite(a), invite(a)
    back_up(a.home, mesh.path / "backup", overwrite=False)
    with put_back(a.home.trust):
        admit(a, token, b)
    if then == "the store is lost":
        lose_store(a)
    elif then == "a restore":
        shutil.rmtree(a.home.path)
        restore(mesh.path / "backup", a.home)
    with pytest.raises(DeniedError, match="spent" if then == "nothing" else "Ask for a new one"):
        admit(a, token, c)
    if then == "nothing":
        admit(a, unused, c)


@pytest.mark.parametrize("made_by_release_1", [False, True])
def test_an_older_file_undoes_no_removal(mesh, made_by_release_1):
    a, b, c = map(mesh.add, "abc")
    admit(a, invite(a), b)
    enroll(a, c)
    with put_back(a.home.trust):
        on(a, lambda a: a.change_peer("REMOVE", "b", local=True))
        on(a, lambda a: a.change_peer("REMOVE", "c"))
        if made_by_release_1:
            as_release_1_left_it(a)
            on(a, lambda _: None)
    assert not senders_of(a, b) and not senders_of(a, c)


def test_an_older_file_undoes_no_widening_but_an_edit_counts(mesh):
    a, b = map(mesh.add, "ab")
    enroll(a, b)
    allow(a, b, "ai:one")
    with put_back(a.home.trust):
        allow(a, b, "ai:one,ai:two")
    assert senders_of(a, b) == ("ai:one", "ai:two")
    a.home.trust.write_text(a.home.trust.read_text().replace("ai:two", "ai:three"))
    assert senders_of(a, b) == ("ai:one", "ai:three")
    a.home.trust.write_text(a.home.trust.read_text().replace("ai:three", "ai:two"))
    assert senders_of(a, b) == ("ai:one", "ai:two"), "an edit can be undone"


def test_a_restore_does_not_make_a_root_of_a_member_that_lost_the_file(pair, mesh):
    _, b = pair
    as_release_1_left_it(b)
    b.home.trust.unlink()
    backup = mesh.path / "b.backup"
    cli(b, "backup", str(backup))
    shutil.rmtree(b.home.path)
    cli(b, "restore", str(backup))
    assert "trust.json is missing" in cli(b, "serve", status=1).err


def test_files_that_are_newer_than_the_store_count(mesh):
    """A backup copies the store first, and a crash can come between the file and the commit."""
    a, b, c, d = map(mesh.add, "abcd")
    enroll(a, b)
    token, old = invite(a), on(a, lambda a: a.change_token("MAKE"))
    with put_back(a.home.store):
        on(a, lambda a: a.change_peer("REMOVE", "b"))
        admit(a, token, c)
        new = on(a, lambda a: a.change_token("MAKE"))
        on(a, lambda a: a.change_token("REVOKE", id=old["id"]))
    assert not senders_of(a, b)
    with pytest.raises(DeniedError, match="spent"):
        admit(a, token, d)
    admit(a, token, c)
    assert senders_of(a, c)
    assert works(a, new) and not works(a, old)


def test_a_change_whose_file_cannot_be_written_does_not_happen(mesh, monkeypatch):
    a, b = map(mesh.add, "ab")

    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    async def scenario(opened):
        with monkeypatch.context() as patch, pytest.raises(StorageError, match="permissions"):
            patch.setattr(LocalTrust, "save", refuse)
            await opened.change_peer("ENROLL", card_of(b.home).to_text(), scope=ALL)
        await opened.register("bob")
        assert not opened.context.policy.peers and not await opened.alerts()

    on(a, scenario)
    assert not senders_of(a, b)


def works(node, made):
    return bool(on(node, lambda a: a.services.agents.api_keys.find(made["token"].encode())))


@pytest.mark.parametrize("made_by_release_1", [False, True])
def test_an_older_file_revives_no_api_key(mesh, made_by_release_1):
    a = mesh.add("a")
    revoked, kept = (on(a, lambda a: a.change_token("MAKE")) for _ in range(2))
    with put_back(a.home.api_keys):
        on(a, lambda a: a.change_token("REVOKE", id=revoked["id"]))
        if made_by_release_1:
            as_release_1_left_it(a)
            on(a, lambda a: a.services.agents.api_keys.save_pending())
    assert works(a, kept) and not works(a, revoked)
    on(a, lambda a: a.services.agents.api_keys.save_pending())
    lose_store(a)
    assert works(a, kept) and not works(a, revoked)


def test_a_missing_file_of_api_keys_is_an_alert_until_it_is_back(mesh):
    a = mesh.add("a")
    key = on(a, lambda a: a.change_token("MAKE"))
    with put_back(a.home.api_keys):
        a.home.api_keys.unlink()
        on(a, lambda a: a.services.agents.api_keys.save_pending())
        [alert] = on(a, lambda a: a.alerts())
        assert "lacks 1 API key" in alert and not works(a, key)
    assert works(a, key) and not on(a, lambda a: a.alerts())
