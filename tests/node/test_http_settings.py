import re
from pathlib import Path

import pytest

from meshnode.doors.http import http_limits, tls
from meshnode.doors.http.app import HostRules
from meshnode.features.agents import api_keys
from meshnode.model import limits
from meshnode.model.errors import DeniedError, InvalidError
from meshnode.model.home import Home
from meshnode.node.config import Config
from tests.model.test_limits import figures

PAGE = Path(__file__).parents[2] / "docs" / "http.md"

IN_THE_CODE = {
    "Connections": [http_limits.CONNECTIONS],
    "Requests under way with one agent's keys, streams included": [http_limits.AGENT_REQUESTS],
    "Digits of a number, in a body over 64 KiB": [http_limits.JSON_DIGITS],
    "URL and headers": [http_limits.HEAD_BYTES, http_limits.HEADERS],
    "Query parameters": [http_limits.QUERY_FIELDS],
    "Time for a TLS handshake, or for the headers": [http_limits.HEAD_S],
    "Time for the body": [http_limits.BODY_S],
    "Idle connection": [http_limits.IDLE_S],
    "Client that takes nothing of its answer": [http_limits.UNREAD_S],
    "JSON body": [http_limits.JSON_BYTES, http_limits.JSON_VALUES],
    "Nesting of a JSON body": [http_limits.JSON_DEPTH, limits.JSON_DEPTH],
    "Body of `/call`": [limits.REQUEST_BYTES],
    "Content or payload": [limits.PAYLOAD_BYTES],
    "Memories in a bulk": [limits.BULK_MEMORIES],
    "Large bodies in flight": [
        http_limits.FLIGHT_BYTES,
        http_limits.CALLER_FLIGHT_BYTES,
        http_limits.SMALL_BYTES,
    ],
    "Wait for room for a large body": [http_limits.ROOM_S],
    "Pages being made or sent": [http_limits.CALLER_READS],
    "One long poll": [limits.WAIT_S],
    "Unsent events of a stream": [http_limits.STREAM_BYTES],
    "Silence on a stream": [http_limits.HEARTBEAT_S],
    "API keys": [api_keys.MAX_KEYS],
}


def test_the_page_on_http_has_the_figures_of_the_code():
    table = PAGE.read_text().partition("## Limits")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (.+?) \| (\d.*?) \|", table, re.MULTILINE)
    assert {name: figures(value) for name, value in rows} == IN_THE_CODE


@pytest.fixture
def settings(tmp_path):
    def load(http, top=""):
        home = Home(tmp_path)
        home.config.write_text(f"{top}\n[http]\n{http}")
        loaded = Config.load(home.config).http_settings(home)
        loaded.check(home.config)
        tls.context_of(loaded)
        return loaded

    return load


@pytest.mark.parametrize(
    ("http", "advice"),
    [
        ('listen = "0.0.0.0"', "allow_plain = true"),
        ('listen = "node.example"', "allow_plain = true"),
        ('client_ca = "ca.pem"', "Set `certificate` too"),
        ('key = "key.pem"', "Set `certificate` too"),
        ('certificate = "absent.pem"', "absent.pem, cannot be read"),
        ('certificate = "config.toml"', "must be PEM"),
        ('allowed_hosts = ["https://node.example"]', "not a host name"),
        ('allowed_origins = ["app.example"]', "not an origin"),
        ('allowed_origins = ["*"]', "not an origin"),
    ],
)
def test_a_setting_that_is_unsafe_or_wrong_is_refused_with_its_remedy(settings, http, advice):
    with pytest.raises(InvalidError, match=advice):
        settings(http)


def test_origins_are_compared_as_a_browser_writes_them(settings):
    loaded = settings('allowed_origins = "HTTPS://App.example:443/, http://localhost:8080"')
    assert loaded.origins == ("https://app.example", "http://localhost:8080")


def test_a_wildcard_is_reached_by_address_container_or_advertised_name(settings):
    loaded = settings('listen = "0.0.0.0"\nallow_plain = true', 'advertise = ["node.example"]')
    assert loaded.url == "http://127.0.0.1:9078"
    visitors = HostRules(loaded, ())
    for host in (b"192.0.2.1:9078", b"[2001:db8::1]", b"mesh_node-1:9078", b"Node.Example:80"):
        visitors.check_host(host)
    for host in (b"evil.example", b"node.example.evil.example", b"nodeXexample.com", b""):
        with pytest.raises(DeniedError):
            visitors.check_host(host)
