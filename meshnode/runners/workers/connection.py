"""An agent's connection to its node, and the environment that lets a child process act as it."""

import os
import shutil
import sysconfig
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from meshnode.client.identity import Identity
from meshnode.client.sync.transport import transport_to
from meshnode.model.errors import InvalidError
from meshnode.model.home import Home
from meshnode.wire.v1.api_pb2 import Request, Response

if TYPE_CHECKING:
    from meshnode.client.endpoint import Endpoint

PASS_VARIABLE = "MESHNODE_PASS"
"""Set for the command of `meshnode run`. If that starts an agent's CLI, its hooks do nothing."""


@dataclass(frozen=True, slots=True)
class AgentConnection:
    agent_id: str
    call: Callable[[Request], Response]
    home: Home | None = None
    """None if the node is reached over HTTP."""
    url: str = ""

    @classmethod
    def at(cls, node: "Identity | Endpoint") -> "AgentConnection":
        calls = transport_to(node)
        if isinstance(node, Identity):
            return cls(node.agent_id, calls.call, home=node.home)
        if not calls.agent_id:
            raise InvalidError(
                "This API key is an operator's. Say which agent acts, with --agent-id ID or"
                " MESHNODE_AGENT."
            )
        return cls(calls.agent_id, calls.call, url=node.url)

    def environment(self, extra: Mapping[str, str] | None = None) -> dict[str, str]:
        """Returns the variables with which a plain `meshnode` command acts as this agent."""
        variables = {name: value for name, value in os.environ.items() if name != PASS_VARIABLE}
        variables.update(extra or {}, MESHNODE_AGENT=self.agent_id)
        if self.home:
            variables["MESHNODE_HOME"] = str(self.home.path)
            variables.pop("MESHNODE_URL", None)  # the URL would take priority over the home
        path = variables.get("PATH", os.defpath)
        if not shutil.which("meshnode", path=path):  # for example, in an inactive venv
            variables["PATH"] = os.pathsep.join(filter(None, (path, sysconfig.get_path("scripts"))))
        return variables
