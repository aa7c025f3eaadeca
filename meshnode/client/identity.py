"""Who a client is: an agent with its key, or the operator with the node's."""

import errno
import os
from typing import TYPE_CHECKING, NamedTuple

from meshnode.ipc import unix
from meshnode.ipc.frames import VERSION, FrameReader, frame
from meshnode.model import limits
from meshnode.model.decoding import decode
from meshnode.model.errors import (
    DeniedError,
    InvalidError,
    MeshnodeError,
    NotFoundError,
    UnavailableError,
)
from meshnode.model.home import Home
from meshnode.model.names import check_agent_id
from meshnode.trust.keys import Purpose, SigningKey
from meshnode.wire.v1.api_pb2 import Challenge, Failure, Login, Response

if TYPE_CHECKING:
    from meshnode.client.endpoint import Endpoint

HomePath = str | os.PathLike[str] | None

_LOOKUP_S = 1.0
"""The timeout for asking which host an agent is on. Short, because this can block an event loop."""


class Identity(NamedTuple):
    home: Home
    agent_id: str = ""
    """Empty for the operator."""

    @classmethod
    def of_agent(cls, agent_id: str | None, home: HomePath) -> "Identity":
        if not (chosen := named_agent(agent_id)):
            raise InvalidError("Say which agent acts: give its id, or set MESHNODE_AGENT.")
        return cls(Home.locate(home), chosen)

    def key(self) -> SigningKey:
        """Read anew for each login, so that a replaced key is picked up."""
        home, agent = self.home, self.agent_id
        try:
            return SigningKey.load(home.agent_key(agent) if agent else home.node_key)
        except (FileNotFoundError, NotADirectoryError):
            if not home.node_key.exists():
                raise no_home(home) from None
            raise DeniedError(self._why_no_key()) from None
        except InvalidError:
            if not agent:
                raise
            cause = f"The key file of {agent} is damaged. A new key keeps its mail"
            raise DeniedError(f"{cause}. Run: {self._register_command()}") from None
        except PermissionError:
            raise owned_by_another_user(home) from None

    def login(self, key: SigningKey, challenge: bytes) -> bytes:
        claim = read_challenge(challenge).nonce + self.agent_id.encode()
        return frame(Login(agent_id=self.agent_id, signature=key.sign(Purpose.LOGIN, claim)))

    def _register_command(self) -> str:
        return self.home.command(f"agents register --agent-id {self.agent_id}")

    def _why_no_key(self) -> str:
        """Explains a missing key. Registering another host's agent would give it its mail twice."""
        cause = f"{self.agent_id} is not registered on this node, or its key was revoked."
        try:
            refusal = self._refusal_of_unsigned_login()
        except (OSError, MeshnodeError):
            return (
                f"{cause} If `{self.home.command('agents list')}` shows it on another host, do this"
                f" there. If not, run: {self._register_command()}"
            )
        if refusal.code == NotFoundError.code:
            return refusal.message
        return f"{cause} Run: {self._register_command()}"

    def _refusal_of_unsigned_login(self) -> Failure:
        """The refusal's code is `not_found` if the agent is registered on another host."""
        frames = FrameReader(limits.RESPONSE_BYTES)
        received: list[bytes] = []
        with unix.connect(self.home.api_socket, _LOOKUP_S) as node:
            node.sendall(frame(Login(agent_id=self.agent_id)))
            while len(received) < 2:  # the challenge, then the answer
                if not (data := node.recv(4 * limits.KIB)):
                    raise ConnectionResetError
                frames.feed(data)
                received += frames
        return decode(Response, received[1]).failure


def named_agent(agent_id: str | None) -> str:
    """The given id, else MESHNODE_AGENT, else the empty string."""
    chosen = os.environ.get("MESHNODE_AGENT") or None if agent_id is None else agent_id
    return "" if chosen is None else check_agent_id(chosen)


def locate(
    agent_id: str | None, home: HomePath, url: str | None, api_key: str | None
) -> "Identity | Endpoint":
    """Find the node. Arguments take precedence, then MESHNODE_URL, then MESHNODE_HOME."""
    if home and (url is not None or api_key is not None):
        raise InvalidError("Give `home` for a local node, or `url` and `api_key`, but not both.")
    if url is None and not home:
        url = os.environ.get("MESHNODE_URL", "").strip() or None
    if url is not None:
        from meshnode.client.endpoint import Endpoint

        return Endpoint.of(url, api_key, named_agent(agent_id))
    if api_key is not None:
        raise InvalidError("An API key is for a node's URL. Give `url`, or set MESHNODE_URL.")
    return Identity.of_agent(agent_id, home)


def client_closed() -> UnavailableError:
    return UnavailableError("The client was closed.")


def no_remote_bundles() -> InvalidError:
    return InvalidError(
        "A bundle works only on its node's own host, not over HTTP. Listen with the API key, or"
        " name the node's folder with --home or `home`."
    )


def read_challenge(data: bytes) -> Challenge:
    challenge = decode(Challenge, data)
    if challenge.version < VERSION or len(challenge.nonce) != 32:
        raise InvalidError("The socket is not a node's, or the node is too old. Restart the node.")
    return challenge


def no_home(home: Home) -> InvalidError:
    return InvalidError(
        f"There is no node in {home.path}. Make and start one with `{home.command('up')}`, or name"
        " its folder with --home or MESHNODE_HOME."
    )


def owned_by_another_user(home: Home) -> DeniedError:
    return DeniedError(f"{home.path} belongs to another user. Run as that user.")


def unreachable(home: Home, fault: OSError) -> MeshnodeError:
    if fault.errno == errno.EPERM:  # file permissions would give EACCES instead
        return DeniedError(
            "A sandbox keeps this command from the node's socket. Use the MCP tools, such as"
            " memory_inbox, which run outside it."
        )
    if isinstance(fault, PermissionError):
        return owned_by_another_user(home)
    if isinstance(fault, FileNotFoundError | ConnectionRefusedError):
        return UnavailableError(f"The node is not running. Start it with: {home.command('up')}")
    if isinstance(fault, TimeoutError | BlockingIOError):
        return UnavailableError(f"The node does not answer. It may be paused; see {home.log}.")
    # The node closes the connection of every other user, root included.
    if home.path.exists() and home.path.stat().st_uid != os.geteuid():
        return owned_by_another_user(home)
    return UnavailableError(f"The connection to the node was lost. See {home.log}.")
