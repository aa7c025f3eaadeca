"""Checks the hub by using it."""

import asyncio
import time

from meshnode.client.bundle import Bundle
from meshnode.client.hub_link import HubLink
from meshnode.client.identity import Identity
from meshnode.model import limits
from meshnode.model.errors import UnavailableError
from meshnode.model.home import Home
from meshnode.model.names import fingerprint
from meshnode.model.routing import PROBE_AGENT


def probe_hub(home: Home) -> float:
    """Seconds from connecting, through a delegation's checks, to a wake. No mail is involved."""
    key = Identity(home).key()
    bundle = Bundle._signed_by(key, Identity(home, PROBE_AGENT), fingerprint(key.public), 60)

    async def probe() -> float:
        hub, began = HubLink(home), time.perf_counter()
        await hub.open(bundle)
        try:
            async with asyncio.timeout(limits.LOGIN_S):
                while (await hub.read()).reason != "wake":
                    pass
        except TimeoutError:
            raise UnavailableError(f"The hub admits but does not wake. See {home.log}.") from None
        finally:
            hub.close()
        return time.perf_counter() - began

    return asyncio.run(probe())
