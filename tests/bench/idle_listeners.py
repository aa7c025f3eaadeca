"""A process with many wake listeners that get no wakes, to load the hub."""

import asyncio
import sys
from contextlib import AsyncExitStack

import uvloop

from meshnode import AsyncClient, AsyncWakeListener


async def _listen(home, count):
    async with AsyncExitStack() as listeners:
        for number in range(int(count)):
            agent = f"bystander-{number}"
            await AsyncClient(agent, home=home).register()
            await listeners.enter_async_context(AsyncWakeListener(agent, home=home))
        print("listening", flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(_listen(*sys.argv[1:]))
