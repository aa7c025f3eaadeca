"""A bundle is a short-lived key, signed by an agent's key, that can only hear the agent's wakes."""

import os
import time
from datetime import datetime
from pathlib import Path

from meshnode.client.identity import Identity
from meshnode.ipc.frames import frame
from meshnode.model import limits
from meshnode.model.decoding import decode
from meshnode.model.errors import ConflictError, InvalidError
from meshnode.model.home import write_private
from meshnode.model.names import KEY_BYTES, fingerprint
from meshnode.model.times import to_datetime
from meshnode.trust.delegation import delegate
from meshnode.trust.keys import Purpose, SigningKey
from meshnode.wire.v1.hub_pb2 import BundleFile, Listen
from meshnode.wire.v1.trust_pb2 import Delegation

FORMAT = 1
_FILE_BYTES = 64 * limits.KIB


class Bundle:
    """A secret that can only listen for one agent's wakes. See `Client.delegate` and `load`."""

    def __init__(self, stored: BundleFile) -> None:
        self._stored = stored
        delegation = decode(Delegation, stored.delegation.content)
        self.agent_id: str = delegation.agent_id
        self.hub_id: str = delegation.hub_id
        self.expires_at: datetime = to_datetime(delegation.expires_at_ms * 1000)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Bundle":
        from google.protobuf import json_format

        try:
            with Path(path).open(encoding="utf-8-sig") as file:
                stored = json_format.Parse(file.read(_FILE_BYTES), BundleFile())
            if stored.format != FORMAT or len(stored.secret) != KEY_BYTES:
                raise InvalidError("it has another format, or no key")
            return cls(stored)
        except OSError as fault:
            cause = fault.strerror
        except (json_format.ParseError, ValueError, InvalidError) as fault:
            cause = "it is not UTF-8" if isinstance(fault, UnicodeError) else str(fault)[:200]
        raise InvalidError(
            f"{path} cannot be used as a bundle: {cause}. Make one with"
            " `meshnode identity delegate`."
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it with mode 0600. An existing path or a symlink is never overwritten."""
        from google.protobuf import json_format

        text = json_format.MessageToJson(self._stored, preserving_proto_field_name=True)
        target = Path(path).absolute()
        try:
            write_private(target, text.encode() + b"\n", replace=False)
        except OSError as fault:
            if os.path.lexists(target):
                raise ConflictError(f"{target} already exists. Use another name.") from None
            raise InvalidError(
                f"{path} cannot be written: {fault.strerror}. Use a folder that you can write to."
            ) from None

    @classmethod
    def _mint(cls, identity: Identity, ttl_s: float) -> "Bundle":
        if not 0 < ttl_s <= limits.DELEGATION_S:
            raise InvalidError("A delegation's ttl should be above 0 and at most 24 hours.")
        agent_key, node_key = identity.key(), Identity(identity.home).key()
        return cls._signed_by(agent_key, identity, fingerprint(node_key.public), ttl_s)

    @classmethod
    def _signed_by(
        cls, signer: SigningKey, identity: Identity, hub_id: str, ttl_s: float
    ) -> "Bundle":
        key = SigningKey.generate()
        delegation = Delegation(
            agent_id=identity.agent_id,
            hub_id=hub_id,
            public_key=key.public,
            expires_at_ms=int((time.time() + ttl_s) * 1000),
        )
        home = os.fsencode(identity.home.path).decode(errors="replace")
        signed = delegate(signer, delegation)
        return cls(BundleFile(format=FORMAT, home=home, delegation=signed, secret=key.secret))

    def _listen(self, nonce: bytes, wanted: Listen) -> bytes:
        """The first frame for the hub: what is wanted, with a signature of the hub's nonce."""
        listen = Listen(
            delegation=self._stored.delegation,
            signature=SigningKey(self._stored.secret).sign(Purpose.LISTEN, nonce),
        )
        listen.MergeFrom(wanted)
        return frame(listen)
