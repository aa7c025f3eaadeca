"""Four nodes on this machine, each in a network namespace of its own."""

from meshnode.gate.drivers.lan import Lan
from meshnode.gate.drivers.sites import NODES, OWN_HOST, Firewalled, Site
from meshnode.model.addresses import FEDERATION_PORT, Address


class NetnsDriver(Firewalled):
    name = "netns"
    advice = "Check that `python -m meshnode --version` works for root."

    def __init__(self) -> None:
        self._lan = Lan()

    async def open(self) -> list[Site]:
        self._lan.open()
        sites = []
        for number in range(1, NODES + 1):
            ip, inside = self._lan.add_host()
            address = Address(ip, FEDERATION_PORT)
            sites.append(Site(f"namespace-{number}", (*inside, *OWN_HOST), address, address))
        return sites

    async def close(self) -> None:
        self._lan.close()
