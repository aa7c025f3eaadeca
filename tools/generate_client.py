"""Generates the blocking Python client from the asyncio one.

`make client` runs this. With --check, as in `make lint`, it writes nothing and fails if a generated
file is missing, out of date or left over.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import unasync

CLIENT = Path("meshnode/client")

RENAMES = {
    # Modules
    "aio": "sync",
    "asyncio": "time",  # for `from asyncio import sleep`, the only use that is allowed
    "background_task": "background_thread",
    "pipeline": "connection",
    # Methods of httpx2
    "aclose": "close",
    "aread": "read",
    "handle_async_request": "handle_request",
}
"""Names to replace. Also, `async` and `await` are removed, and each `AsyncName` loses `Async`."""


def sources() -> dict[Path, Path]:
    """The source of each generated file."""
    found = {CLIENT / "sync" / each.name: each for each in sorted((CLIENT / "aio").glob("*.py"))}
    return {**found, CLIENT / "remote/sync_session.py": CLIENT / "remote/async_session.py"}


def generate(source: Path, target: Path) -> str:
    header = f"# Generated from {source} by `make client`. Do not edit.\n"
    if source.name == "__init__.py":
        return f'{header}"""The blocking client."""\n'
    text = source.read_text()
    renames = {name: name.removeprefix("Async") for name in re.findall(r"\bAsync[A-Z]\w*", text)}
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, target.name)
        rule = unasync.Rule(str(source), str(output), {**renames, **RENAMES})
        unasync.unasync_files([str(source)], [rule])
        text = header + output.read_text()
    for command in (["check", "--fix-only", "--unsafe-fixes"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--quiet", "--stdin-filename", str(target)]
        text = subprocess.check_output(ruff, input=text, text=True)
    return text


def main() -> None:
    wanted = {target: generate(source, target) for target, source in sources().items()}
    extra = [each for each in (CLIENT / "sync").glob("*.py") if each not in wanted]
    stale = [each for each in wanted if not each.exists() or each.read_text() != wanted[each]]
    if "--check" in sys.argv:
        if names := ", ".join(map(str, stale + extra)):
            sys.exit(f"The generated client is out of date: {names}. Run: make client")
        return
    for each in extra:
        each.unlink()
    for each in stale:
        each.parent.mkdir(exist_ok=True)
        each.write_text(wanted[each])


if __name__ == "__main__":
    main()
