"""Who a client is: an agent with its key, or the operator with the node's."""

import os
from dataclasses import dataclass

from meshnode.ipc.frames import VERSION, frame
from meshnode.model.entries import decode
from meshnode.model.errors import DeniedError, InvalidError, MeshnodeError, UnavailableError
from meshnode.model.home import Home
from meshnode.model.names import check_agent_id
from meshnode.trust.keys import Purpose, SigningKey
from meshnode.wire.v1.api_pb2 import Challenge, Login

HomePath = str | os.PathLike[str] | None


@dataclass(frozen=True, slots=True)
class Identity:
    home: Home
    agent_id: str = ""
    """Empty for the operator."""

    @classmethod
    def of_agent(cls, agent_id: str | None, home: HomePath) -> "Identity":
        chosen = os.environ.get("MESHNODE_AGENT") or None if agent_id is None else agent_id
        if chosen is None:
            raise InvalidError("Say which agent acts: give its id, or set MESHNODE_AGENT.")
        return cls(Home.locate(home), check_agent_id(chosen))

    def key(self) -> SigningKey:
        """Read anew for each login, so that a replaced key is picked up."""
        home, agent = self.home, self.agent_id
        try:
            return SigningKey.load(home.agent_key(agent) if agent else home.node_key)
        except (FileNotFoundError, NotADirectoryError):
            if not home.node_key.exists():
                raise no_home(home) from None
            cause = f"{agent} is not registered on this node, or its key was revoked"
        except InvalidError:
            if not agent:
                raise
            cause = f"The key file of {agent} is damaged. A new key keeps its mail"
        except PermissionError:
            raise another_users(home) from None
        raise DeniedError(f"{cause}. Run: {home.command(f'agents register --agent-id {agent}')}")

    def login(self, key: SigningKey, challenge: bytes) -> bytes:
        claim = read_challenge(challenge).nonce + self.agent_id.encode()
        return frame(Login(agent_id=self.agent_id, signature=key.sign(Purpose.LOGIN, claim)))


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


def another_users(home: Home) -> DeniedError:
    return DeniedError(f"{home.path} belongs to another user. Run as that user.")


def unreachable(home: Home, fault: OSError) -> MeshnodeError:
    if isinstance(fault, PermissionError):
        return another_users(home)
    if isinstance(fault, FileNotFoundError | ConnectionRefusedError):
        return UnavailableError(f"The node is not running. Start it with: {home.command('up')}")
    if isinstance(fault, TimeoutError | BlockingIOError):
        return UnavailableError(f"The node does not answer. It may be paused; see {home.log}.")
    return UnavailableError(f"The connection to the node was lost. See {home.log}.")
