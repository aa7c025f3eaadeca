"""For clients that come over HTTP: certificates, and a network that misbehaves."""

import socket
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def self_signed(folder, name):
    """The paths of a certificate for 127.0.0.1, which is its own authority, and of its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    hosts = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    day, pem = timedelta(days=1), serialization.Encoding.PEM
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    paths = folder / f"{name}.pem", folder / f"{name}.key"
    paths[0].write_bytes(
        builder.add_extension(hosts, False).sign(key, hashes.SHA256()).public_bytes(pem)
    )
    paths[1].write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return tuple(map(str, paths))


def start_three(rig):
    """Starts the unlinked nodes plain, hubless and secure. Returns a client's TLS files."""
    own, own_key = self_signed(rig.path, "node")
    certificate, key = self_signed(rig.path, "client")
    rig.add("plain", http_listen=rig.free_address())
    rig.add("hubless", http_listen=rig.free_address(), hub_enabled=False)
    rig.add(
        "secure",
        http_listen=rig.free_address(),
        http_certificate=own,
        http_key=own_key,
        http_client_ca=certificate,
    )
    rig.start(rig.nodes)
    return {"ca": own, "cert": certificate, "key": key}


class Relay:
    """Passes TCP on to a node's HTTP port."""

    def __init__(self, node):
        self._target = node.config.http_listen
        self._door = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._door.getsockname()[1]}"
        self.answers_to_lose = 0
        """The relay drops this many answers, and closes the connection of each."""
        self.stand_in = b""
        """If set, the answer to every new connection, as from a proxy that has no node."""
        self.heard = b""
        """All that clients have sent."""
        self._clients = []
        self._silenced = []
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _shut(self._door, *self._clients)
        self._door.close()

    def silence(self):
        """The connections that stand now stay open, and carry no more answers."""
        self._silenced = list(self._clients)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._door.accept()
                self._clients.append(client)
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        if stand_in := self.stand_in:
            with suppress(OSError), client:
                client.recv(65536)
                client.sendall(stand_in)
            return
        address = self._target.host, self._target.port
        with suppress(OSError), client, socket.create_connection(address) as node:
            answering = threading.Thread(target=self._answer, args=[node, client], daemon=True)
            answering.start()
            with suppress(OSError):
                while data := client.recv(65536):
                    node.sendall(data)
                    self.heard += data
            _shut(node)
            answering.join()

    def _answer(self, node, client):
        with suppress(OSError):
            while data := node.recv(65536):
                if self.answers_to_lose:
                    self.answers_to_lose -= 1
                    break
                if client not in self._silenced:
                    client.sendall(data)
        _shut(client)


def _shut(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
