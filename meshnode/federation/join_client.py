"""The Join call that a new node makes to the node that invited it."""

import asyncio

import grpc

from meshnode.federation import channels
from meshnode.federation.resolver import UNRESOLVED, Resolver
from meshnode.model.addresses import Address
from meshnode.model.decoding import decode
from meshnode.model.errors import DeniedError, UnavailableError
from meshnode.trust.certificates import make_leaf
from meshnode.trust.invites import Invite
from meshnode.wire.v1.link_pb2 import JoinRequest, JoinResponse


async def call_inviter(invite: Invite, request: JoinRequest) -> JoinResponse:
    """Tries all of the inviter's addresses at once, which is safe because a join is idempotent."""
    leaf, inviter = make_leaf(invite.key), invite.inviter
    causes: dict[Address, str] = {}

    async def attempt(address: Address) -> bytes | None:
        ips = await Resolver().resolve(address, 2 * channels.HANDSHAKE_S)
        if not ips:
            causes[address] = UNRESOLVED
            return None
        async with channels.open_channel(ips, inviter.root, leaf) as channel:
            call: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(
                channels.JOIN
            )
            try:
                return await call(request.SerializeToString(), timeout=2 * channels.HANDSHAKE_S)
            except grpc.aio.AioRpcError as error:
                causes[address] = channels.explain(error)
                return None

    attempts = [asyncio.create_task(attempt(address)) for address in inviter.addresses]
    try:
        for finished in asyncio.as_completed(attempts):
            if (answer := await finished) is not None:
                return decode(JoinResponse, answer)
    finally:
        for each in attempts:
            each.cancel()
        await asyncio.gather(*attempts, return_exceptions=True)
    if channels.REFUSES_US in causes.values():
        raise DeniedError(
            f"{inviter.name} no longer knows this invite: it has expired, or was spent and then"
            " forgotten. Ask for a new one."
        )
    tried = "; ".join(f"{address}: {cause}" for address, cause in causes.items())
    raise UnavailableError(
        f"Cannot reach {inviter.name} ({tried}). Check that it is running and that its port is"
        " open, or ask for an invite made with `--address`."
    )
