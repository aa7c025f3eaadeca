"""Where each CLI keeps its user's settings."""

import os
from pathlib import Path
from typing import NamedTuple

from meshnode.runners.dialects import CLAUDE, CODEX, Dialect


class Places(NamedTuple):
    hooks: Path
    servers: Path
    """It may be the same file."""
    servers_key: str = "mcpServers"
    comments: bool = False
    """The CLI reads JSON with comments."""


def places_of(dialect: Dialect) -> Places:
    if dialect is CLAUDE:
        chosen = _folder("CLAUDE_CONFIG_DIR")
        folder = chosen or Path.home() / ".claude"
        older = folder / ".config.json"
        is_older = older.is_file() and older.stat().st_size > 0
        servers = older if is_older else (chosen or Path.home()) / ".claude.json"
        return Places(folder / "settings.json", servers)
    if dialect is CODEX:
        folder = _folder("CODEX_HOME") or Path.home() / ".codex"
        return Places(folder / "hooks.json", folder / "config.toml", "mcp_servers")
    settings = (_folder("GEMINI_CLI_HOME") or Path.home()) / ".gemini" / "settings.json"
    return Places(settings, settings, comments=True)


def _folder(variable: str) -> Path | None:
    value = os.environ.get(variable, "")
    return Path(os.path.expanduser(value)).absolute() if value.strip() else None  # noqa: PTH111
