"""Files that people edit or carry about: config.toml, trust.json, bundles and backups."""

from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from meshnode.client.bundle import Bundle
from meshnode.client.identity import Identity
from meshnode.model.home import Home
from meshnode.node.config import Config
from meshnode.node.homes import make_home
from meshnode.node.recovery import back_up, restore
from meshnode.trust.certificates import make_root
from meshnode.trust.local import Enrolment, LocalTrust, OpenInvite
from meshnode.trust.scope import EVERYTHING
from meshnode.trust.terms import Head, Role, Term
from meshnode.wire.v1.hub_pb2 import BundleFile, Listen
from tests.fuzz.samples import ADDRESS, AGENT_KEY, OTHER, PEER, parsed
from tests.fuzz.target import target

CONFIG = Config("own", ADDRESS, (ADDRESS,), quorum=2, http_listen=None)


@contextmanager
def _file(data=None):
    with TemporaryDirectory(prefix="meshnode-fuzz-") as folder:
        path = Path(folder, "input")
        if data is not None:
            path.write_bytes(data)
        yield path


def _saved(save):
    with _file() as path:
        save(path)
        return [path.read_bytes()]


def _configs():
    lines = CONFIG.to_text().splitlines()
    return ["\n".join(line for line in lines if line and line[0] != "#").encode()]


@target(_configs)
def config_toml(data):
    with _file(data) as path:
        config = Config.load(path)
        path.write_text(config.to_text())
        assert Config.load(path).name == config.name


def _trusts():
    ended = Term(EVERYTHING).ended_at({PEER.key + bytes(16): Head(2, bytes(32))})
    enrolment = Enrolment(PEER, (ended, Term(EVERYTHING, Role.ROOT)), (ADDRESS,))
    invite = OpenInvite(make_root(AGENT_KEY), 2**42, 2, Term(EVERYTHING), 60, (OTHER.key,))
    local = LocalTrust({PEER.key: enrolment}, True, {OTHER.key: OTHER}, {AGENT_KEY.public: invite})
    return _saved(local.save)


@target(_trusts)
def trust_json(data):
    with _file(data) as path:
        local = LocalTrust.load(path)
    assert all(key == each.card.key for key, each in local.enrolments.items())


def _bundle():
    return Bundle._signed_by(AGENT_KEY, Identity(Home(Path("home")), "bob"), "0" * 32, 60)


@target(lambda: _saved(_bundle().save))
def bundle_file(data):
    with _file(data) as path:
        assert Bundle.load(path)._listen(bytes(32), Listen())


@target(lambda: [_bundle()._stored.SerializeToString()])
def bundle_content(data):
    assert Bundle(parsed(BundleFile, data)).expires_at.tzinfo


def _backups():
    with _file() as folder:
        make_home(Home(folder), CONFIG)
        return _saved(lambda path: back_up(Home(folder), path, overwrite=False))


@target(_backups, examples=60)
def backup_file(data):
    with _file(data) as path:
        home = Home(path.with_name("home"))
        try:
            restore(path, home)
            assert Config.load(home.config) == CONFIG
        finally:
            assert set(path.parent.iterdir()) <= {path, home.path}
