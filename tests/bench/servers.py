"""What a cluster of another program needs: a folder, ports, certificates and processes."""

import asyncio
import datetime
import ipaddress
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from meshnode.lab.mesh import PATIENCE_S, free_address

_BUILD = Path(__file__).parents[2] / "build"
_PROGRAMS = {
    "etcd": ("etcd", "3.4"),
    "nats": ("nats-server", "2.9"),
    "redis": ("redis-server", "7.2"),  # the first with WAITAOF
}


class BenchError(Exception):
    """A figure could not be measured, or would be wrong."""


def find_program(name):
    """Looks first where .ci/run puts newer versions. Debian's nats-server is in /usr/sbin."""
    folders = (_BUILD / "nats/usr/sbin", _BUILD / "redis/bin", *os.get_exec_path(), "/usr/sbin")
    return shutil.which(name, path=os.pathsep.join(map(str, folders)))


def missing_programs(systems):
    return [
        f"{program} {oldest} or later"
        for name, (program, oldest) in _PROGRAMS.items()
        if name in systems and not (find_program(program) and is_at_least(program, oldest))
    ]


def version_of(name):
    said = subprocess.run([find_program(name), "--version"], capture_output=True, text=True)
    return re.search(r"\d+\.\d+\.\d+", said.stdout)[0]


def is_at_least(name, oldest):
    return [*map(int, version_of(name).split("."))] >= [*map(int, oldest.split("."))]


async def eventually(what, attempt, passing=()):
    """Retries an async function until its result is true, ignoring the errors in `passing`."""
    deadline = asyncio.get_running_loop().time() + PATIENCE_S
    while asyncio.get_running_loop().time() < deadline:
        try:
            if result := await attempt():
                return result
        except passing:
            pass
        await asyncio.sleep(0.02)
    raise BenchError(f"Waited {PATIENCE_S:g} s in vain for {what}.")


class Servers:
    def __init__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="meshnode-")
        self.path = Path(self._folder.name)
        self.authority, self.certificate, self.key = _issue(self.path)
        self._addresses = []
        self._processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()
        self._folder.cleanup()

    @property
    def pids(self):
        return [process.pid for process in self._processes]

    def addresses(self, count):
        for _ in range(count):
            self._addresses.append(free_address(self._addresses))
        return list(map(str, self._addresses[-count:]))

    def launch(self, program, *words):
        with (self.path / "log").open("ab") as log:
            command = [find_program(program), *map(str, words)]
            bare = {"HOME": str(self.path)}  # no proxy, and no settings of the user's
            self._processes.append(subprocess.Popen(command, stdout=log, stderr=log, env=bare))


def _issue(folder):
    """An authority, and a P-256 certificate for loopback with its key, like a node's leaf."""
    authority_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)

    def signed(name, subject_key, extension):
        builder = x509.CertificateBuilder(
            x509.Name.from_rfc4514_string("CN=authority"),
            x509.Name.from_rfc4514_string(f"CN={name}"),
            subject_key.public_key(),
            x509.random_serial_number(),
            now - day,
            now + day,
        ).add_extension(extension, critical=False)
        return builder.sign(authority_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    files = {
        "authority.pem": signed("authority", authority_key, x509.BasicConstraints(True, None)),
        "server.pem": signed("server", key, loopback),
        "server.key": key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        ),
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return [folder / name for name in files]
