"""`[a2a]`, and which addresses it lets pushes reach. Nothing here opens a socket."""

import asyncio

import pytest

from meshnode.doors.a2a import cards
from meshnode.features.tasks import webhook_hosts as push_hosts
from meshnode.features.tasks.webhook_hosts import PushHosts
from meshnode.model.errors import InvalidError
from meshnode.model.home import Home
from meshnode.node.config import Config

PUBLIC = "93.184.215.14"


@pytest.fixture
def load(tmp_path):
    def load(text):
        (path := tmp_path / "config.toml").write_text(f"[a2a]\nenabled = true\n{text}")
        config = Config.load(path)
        config.a2a_settings(Home(tmp_path)).check(path)
        return config

    return load


@pytest.fixture
def addresses(monkeypatch):
    def addresses(entries, host, resolved=(), port=443, secure=True):
        async def resolve(*_):
            return resolved

        monkeypatch.setattr(push_hosts, "resolve", resolve)
        return asyncio.run(PushHosts(entries).addresses(host, port, secure))

    return addresses


def test_the_settings_are_read_back_and_the_public_name_is_a_host(load, tmp_path):
    config = load('public_url = "HTTPS://Node.Example/mesh/a2a/v1/"\npush_hosts = ["[::1]:80"]')
    assert config.a2a_public_url == "https://node.example/mesh"
    assert "node.example" in config.http_settings(Home(tmp_path)).hosts
    (path := tmp_path / "again.toml").write_text(config.to_text())
    assert Config.load(path) == config


@pytest.mark.parametrize("url", ["http://localhost:1", "http://127.0.0.9", "http://[::1]:9078/"])
def test_loopback_needs_no_tls(load, url):
    load(f'public_url = "{url}"')


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("", "no `public_url`"),
        ('public_url = "http://127.0.0.1.example"', "in clear"),
        ('public_url = "node.example"', "not a URL"),
        ('public_url = "https://me@node.example"', "no user"),
        ('public_url = "https://node.example/?x"', "no query"),
        ('public_url = "https://0.0.0.0"', "not a URL"),
        ('public_url = "https://a.example"\n[http]\nlisten = "off"', "HTTP, which serves it"),
        *(
            (f'push_hosts = ["{entry}"]', "not a host")
            for entry in ("https://a.example", "10.0.0.1/8", "10.*", "a:0", "[1]")
        ),
    ],
)
def test_bad_settings_are_refused(load, text, advice):
    with pytest.raises(InvalidError, match=advice):
        load(text)


def test_a_client_authority_is_on_the_card(load, tmp_path):
    config = load('public_url = "https://a.example"\n[http]\nclient_ca = "ca.pem"')
    card = cards.of_node(config.a2a_settings(Home(tmp_path)))
    assert all("mutualTls" in each.schemes for each in card.security_requirements)


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "0.0.0.0", "10.0.0.1", "172.16.0.1", "192.168.0.1", "169.254.0.1"),
        *("100.64.0.1", "192.0.0.100", "224.0.0.1", "::1", "::", "fe80::1", "fd00::1", "ff0e::1"),
        *("::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::1"),
    ],
)
def test_a_name_leads_to_an_inner_address_only_if_that_is_listed(addresses, address):
    with pytest.raises(InvalidError, match="link-local"):
        addresses(["*"], "a.test", [address])
    with pytest.raises(InvalidError, match="not allowed"):
        addresses(["*"], address)
    assert addresses(["a.test"], "a.test", [address, PUBLIC]) == [PUBLIC]
    assert addresses(["a.test", address], "a.test", [address])


def test_names_ports_and_networks_must_match(addresses):
    assert addresses(["*.a.test:443"], "x.a.test.", [PUBLIC]) == [PUBLIC]
    assert addresses(["10.1.0.0/16"], "10.1.2.3", secure=False) == ["10.1.2.3"]
    for entry, host in (
        ("a.test", "xa.test"),
        ("*.a.test", "a.test.b"),
        ("a.test:8443", "a.test"),
        (PUBLIC, "a.test"),
        ("10.1.0.0/16", "10.2.0.1"),
        ("127.0.0.1:80", "127.0.0.1"),
    ):
        with pytest.raises(InvalidError, match="not allowed"):
            addresses([entry], host, [PUBLIC])
    with pytest.raises(InvalidError, match="Use https"):
        addresses(["a.test"], "a.test", [PUBLIC], secure=False)
