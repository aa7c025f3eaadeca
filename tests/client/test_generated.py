"""The blocking client, which is generated from the asyncio one."""

import inspect
import shutil
import subprocess
import sys
from pathlib import Path

from meshnode import AsyncClient, Client

ROOT = Path(__file__).parents[2]


def test_both_clients_have_the_same_methods_parameters_and_docstrings():
    def methods(kind):
        client = kind("ai:alice", url="http://127.0.0.1:1", api_key="unused")
        return {
            (type(part).__name__.removeprefix("Async"), name): (
                inspect.signature(method).parameters,
                method.__doc__,
            )
            for part in (client, client.memory, client.interests)
            for name, method in inspect.getmembers(type(part), inspect.isfunction)
            if not name.startswith("_")
        }

    blocking = methods(Client)
    assert blocking == methods(AsyncClient)
    assert blocking["MemoryClient", "store"][1]


def test_the_blocking_client_does_not_load_asyncio():
    program = """
import sys
from meshnode import Client
for client in Client("ai:alice"), Client(url="http://127.0.0.1:1", api_key="unused"):
    client.memory, client.interests
sys.exit("asyncio" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_check_fails_until_a_change_is_generated(tmp_path):
    client = shutil.copytree(ROOT / "meshnode/client", tmp_path / "meshnode/client")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)

    def generate(*flags):
        command = [sys.executable, ROOT / "tools/generate_client.py", *flags]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    (client / "aio/interests.py").rename(client / "aio/toy.py")
    (client / "aio/toy.py").write_text("class AsyncToy:\n    async def play(self): ...\n")
    stale = generate("--check")
    assert stale.returncode == 1
    assert all(text in stale.stderr for text in ("sync/toy.py", "sync/interests.py", "make client"))

    assert generate().returncode == generate("--check").returncode == 0
    assert "class Toy:\n    def play" in (client / "sync/toy.py").read_text()
