import pytest

from meshnode.model.addresses import Address
from meshnode.model.errors import InvalidError
from meshnode.node.config import Config

CONFIG = Config(
    name="n1",
    listen=Address("::1", 7),
    advertise=(Address("n1.example", 9077),),
    quorum=3,
    log_level="debug",
    http_listen=None,
    http_certificate="tls/nœud 😀.pem",
    http_allow_plain=True,
    http_allowed_hosts=("*.example",),
    http_allowed_origins=("https://app.example",),
    hub_enabled=False,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "config.toml"


@pytest.mark.parametrize("config", [Config(), CONFIG])
def test_what_is_written_is_read_back(path, config):
    path.write_text(config.to_text())
    assert Config.load(path) == config


def test_a_file_saved_on_windows_reads_the_same(path):
    path.write_text(CONFIG.to_text(), encoding="utf-8-sig", newline="\r\n")
    assert Config.load(path) == CONFIG


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (b"lisen = 'off'", "unknown key 'lisen'. Did you mean listen?"),
        (b"[hub]\nquorum = 2", "quorum belongs at the top"),
        (b"[hubs]\nenabled = false", "Did you mean hub.enabled?"),
        (b'"\\u001b[2J" = 1', r"unknown key '\x1b[2j'"),
        (b"quorum = '2'", "quorum should be a whole number without quotes"),
        (b"quorum = true", "quorum should be a whole number"),
        (b"quorum = 0", "quorum: A quorum is a number of nodes"),
        (b"[hub]\nenabled = 'no'", "hub.enabled should be true or false"),
        (b"listen = 'host:99999'", "listen: 'host:99999' is not an address"),
        (b"advertise = ['0.0.0.0']", "advertise: 0.0.0.0:9077 can be listened on but not dialled"),
        (b"log_level = 'loud'", "log_level: 'loud' is no level"),
        (b"name = 'a'\nName = 'b'", "name is set twice"),
        (b"\nname = node-a", "line 2"),
        ("name = 'a'".encode("utf-16"), "Save it as UTF-8"),
        (b"\n", "it is empty"),
    ],
)
def test_a_mistake_is_named(path, content, advice):
    path.write_bytes(content)
    with pytest.raises(InvalidError) as mistake:
        Config.load(path)
    assert str(mistake.value).startswith(str(path))
    assert advice in str(mistake.value)


def test_a_missing_file_has_a_remedy(path):
    with pytest.raises(InvalidError, match="meshnode init"):
        Config.load(path)
