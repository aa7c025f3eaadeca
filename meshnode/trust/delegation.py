"""A delegation: a short-lived key that may only listen for one agent's wakes, on one node's hub."""

from collections.abc import Callable

from meshnode.model import limits
from meshnode.model.decoding import decode
from meshnode.model.errors import DeniedError, excerpt
from meshnode.model.times import iso_ms
from meshnode.trust.keys import Purpose, SigningKey, is_signed
from meshnode.wire.v1.trust_pb2 import Delegation, Signed

_RENEW = "Make a new one with `meshnode identity delegate`."


def delegate(agent_key: SigningKey, delegation: Delegation) -> Signed:
    content = delegation.SerializeToString()
    return Signed(content=content, signature=agent_key.sign(Purpose.DELEGATION, content))


def check_delegation(
    signed: Signed, hub_id: str, key_of: Callable[[str], bytes | None], now_ms: int
) -> Delegation:
    """The delegation, if it is good on this hub now. Otherwise DeniedError says why not."""
    delegation = decode(Delegation, signed.content)
    if delegation.hub_id != hub_id:
        raise DeniedError(f"This delegation is for another hub, not for {hub_id}. {_RENEW}")
    key = key_of(delegation.agent_id)
    if key is None or not is_signed(key, Purpose.DELEGATION, signed.content, signed.signature):
        raise DeniedError(
            f"This delegation is not signed by the current key of {excerpt(delegation.agent_id)}"
            " on this node: the key was revoked or replaced, or the agent is not registered here."
            f" {_RENEW}"
        )
    if delegation.expires_at_ms <= now_ms:
        raise expired(delegation.expires_at_ms)
    if delegation.expires_at_ms > now_ms + (limits.DELEGATION_S + 60) * 1000:
        raise DeniedError(f"This delegation lasts longer than the limit of 24 hours. {_RENEW}")
    return delegation


def expired(expires_at_ms: int) -> DeniedError:
    return DeniedError(f"This delegation expired at {iso_ms(expires_at_ms)}. {_RENEW}")
