"""The agent that a CLI's session acts as, and its way to the node."""

import os
from pathlib import Path
from typing import NamedTuple

from meshnode.client.connection import Connection
from meshnode.client.identity import Identity, named_agent
from meshnode.model.home import Home
from meshnode.runners.bindings import agent_at
from meshnode.runners.dialects import CLAUDE, Dialect
from meshnode.runners.hooks.events import Event
from meshnode.runners.hooks.options import Options
from meshnode.wire.v1.api_pb2 import Request, Response


class Session(NamedTuple):
    dialect: Dialect
    id: str
    agent_id: str
    home: Home
    url: str
    """Empty for the home's own node."""

    def call(self, request: Request) -> Response:
        if self.url:
            return self._call_remote(request)
        connection = Connection(Identity(self.home, self.agent_id))
        try:
            return connection.call(request, patience_s=30 + request.attend.wait_ms / 1000)
        finally:
            connection.close()

    def _call_remote(self, request: Request) -> Response:
        from meshnode.client.remote.blocking import HttpCalls
        from meshnode.client.remote.endpoint import Endpoint

        calls = HttpCalls(Endpoint.of(self.url, None, self.agent_id))
        try:
            return calls.call(request)
        finally:
            calls.close()


def session_of(options: Options, event: Event) -> Session | None:
    """None for a session that is nobody."""
    dialect, home = options.dialect, Home.locate(options.home)
    # Claude Code's `cwd` follows a `cd`, and that must not make the session another agent.
    project = os.environ.get("CLAUDE_PROJECT_DIR") if dialect is CLAUDE else None
    folder = Path(project or event.folder)
    if not (agent_id := named_agent(options.agent_id) or agent_at(home, folder, dialect.name)):
        return None
    url = os.environ.get("MESHNODE_URL", "").strip()
    if url and options.home and os.path.exists(home.node_key):  # noqa: PTH110 (Path may raise)
        url = ""
    return Session(dialect, event.session_id, agent_id, home, url)
