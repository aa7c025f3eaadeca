"""A CLI session: the agent that it acts as, and how it calls the node."""

from contextlib import closing
from typing import NamedTuple

from meshnode.client.connection import call_once
from meshnode.client.identity import Identity
from meshnode.model.home import Home
from meshnode.runners.agent_clis import AgentCli
from meshnode.wire.v1.api_pb2 import Request, Response


class Session(NamedTuple):
    cli: AgentCli
    id: str
    agent_id: str
    home: Home
    url: str
    """The node's URL, or empty if the node is the local one in `home`."""

    def call(self, request: Request) -> Response:
        if self.url:
            from meshnode.client.endpoint import Endpoint
            from meshnode.client.remote.sync import HttpTransport

            with closing(HttpTransport(Endpoint.of(self.url, None, self.agent_id))) as transport:
                return transport.call(request)
        return call_once(Identity(self.home, self.agent_id), request)
