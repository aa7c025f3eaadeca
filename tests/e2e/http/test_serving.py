"""Starting and stopping the door, and TLS."""

import datetime
import ipaddress
import signal
import socket
import ssl
import sys
from contextlib import ExitStack

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from meshnode.lab.mesh import PATIENCE_S, wait_for
from tests.e2e.http.steps import (
    Raw,
    api_key,
    body_of,
    head,
    patched_node,
    read,
    refusal,
    rest,
    serving,
    streaming,
    url_of,
)
from tests.e2e.rig import cli, refused, run

pytestmark = pytest.mark.processes


def self_signed(path):
    """A PEM file with a certificate for 127.0.0.1 and node.example, and its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string(f"CN={path.stem}"), datetime.timedelta(1)
    names = [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.DNSName("node.example")]
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(key, hashes.SHA256())
    )
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    path.write_bytes(certificate.public_bytes(Encoding.PEM) + secret)
    return str(path)


def trusting(authority, own=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(authority)
    if own:
        context.load_cert_chain(own)
    return context


def test_tls_with_a_relative_path_serves_the_names_of_its_certificate(rig):
    node = patched_node(
        rig,
        "a",
        "http_limits.CONNECTIONS, http_limits.HEAD_S = 4, 600",
        http_certificate="tls.pem",
        hub_enabled=False,
    )
    certificate = self_signed(node.home.path / "tls.pem")
    node.start()
    assert node.status()["url"] == f"https://{node.config.http_listen}"
    key = api_key(node, "alice")
    with rest(node, key, verify=trusting(certificate)) as client, ExitStack() as stack:
        never_greeting = [stack.enter_context(Raw(node)) for _ in range(8)]
        assert never_greeting[0].rest() == b""
        about = body_of(client.get("/capabilities", headers={"Host": "node.example"}))
        assert "stream" not in about["features"]
        assert "hub" in refusal(client.get("/inbox/stream"), 503, "unavailable")
        body_of(client.post("/memories", json={"content": "a" * 2**20}), 201)
        with pytest.raises(httpx.TransportError):
            client.get(f"http://{node.config.http_listen}/api/v1/health")


def test_a_client_authority_makes_a_certificate_necessary_but_not_enough(rig):
    server, member, outsider = (self_signed(rig.path / f"{n}.pem") for n in ("s", "m", "o"))
    [node] = serving(rig, "a", http_certificate=server, http_key=server, http_client_ca=member)
    key = api_key(node, "alice")
    for own in (None, outsider):
        with (
            rest(node, key, verify=trusting(server, own)) as c,
            pytest.raises(httpx.TransportError),
        ):
            c.get("/health")
    with rest(node, verify=trusting(server, member)) as client:
        refusal(client.get("/inbox"), 401, "unauthenticated")
        client.headers["X-API-Key"] = key
        with streaming(client) as events:
            node.process.terminate()
            assert events.next() is None
    assert node.process.wait(PATIENCE_S) == 0


def test_a_stop_answers_the_writes_it_took_and_ends_polls_and_streams(rig):
    a = rig.add("a", http_listen=rig.free_address())
    b = rig.add("b")
    rig.start([a, b])
    rig.enroll_all()
    key = api_key(a, "alice")
    rig.converge()
    b.process.send_signal(signal.SIGSTOP)
    body = b'{"content": "taken", "timeout_secs": 60}'
    with (
        Raw(a, head("GET /inbox?wait=60", key)) as poll,
        Raw(a, head("POST /memories", key, f"Content-Length: {len(body)}") + body) as write,
        Raw(a, head("POST /memories", key, "Content-Length: 9")),
        rest(a, key) as client,
        streaming(client) as events,
    ):
        wait_for("the write to be taken", lambda: read(client, "/memories")["count"])
        a.process.terminate()
        wait_for(
            "writes to be refused",
            lambda: client.post("/memories", json={"content": "", "quorum": 1}).status_code == 503,
        )
        b.process.send_signal(signal.SIGCONT)
        assert write.answer().json()["acks"] in (1, 2)
        assert "stopping" in refusal(poll.answer(), 503, "unavailable")
        assert events.next() is None
        assert a.process.wait(PATIENCE_S) == 0


def test_a_taken_address_is_refused_unless_it_is_the_default(rig):
    address = rig.free_address()
    as_default = f"""
from meshnode.node import config
config.HTTP_DEFAULT = config.Address.parse("{address}")
"""
    with socket.create_server((address.host, address.port)):
        said = refused(rig.add("chosen", http_listen=address), "serve")
        assert f"cannot listen on {address}" in said and "[http]" in said
        node = patched_node(rig, "default", as_default, http_listen=address)
        assert rig.stream(node, "serve").next()["url"] is None
        [alert] = node.status()["alerts"]
        assert "without HTTP" in alert and str(address) in alert


def test_up_and_status_show_the_url(node):
    for command in ("up", "status"):
        assert f"HTTP: {url_of(node)}\n" in cli(node, command).out


def test_plain_http_off_loopback_needs_its_setting(tmp_path):
    def meshnode(home, *words, **options):
        return run([sys.executable, "-m", "meshnode", "--home", tmp_path / home, *words], **options)

    flags = ("--listen", "off", "--http", "192.0.2.1:9078")
    assert "allow_plain = true" in meshnode("a", "init", *flags).err
    assert "allow_plain = true" in meshnode("a", "serve", status=1).err
    assert not meshnode("b", "init", *flags, "--allow-plain-http").err


def test_a_node_with_http_off_loads_none_of_it(rig):
    code = """
import atexit, sys
heavy = {"uvicorn", "starlette", "pydantic", "prometheus_client", "httptools", "grpc"}
atexit.register(lambda: print("loaded:", *heavy & sys.modules.keys(), file=sys.stderr))
"""
    stream = rig.stream(patched_node(rig, "a", code, http_listen=None), "serve")
    stream.next()
    stream.process.terminate()
    assert stream.ended().err.endswith("loaded: grpc\n")
