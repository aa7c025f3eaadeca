"""A LAN of network namespaces. Its bridge has one too, so the host's network is not touched."""

import os
import subprocess

from meshnode.model.addresses import FEDERATION_PORT, Address

ANYWHERE = Address("0.0.0.0", FEDERATION_PORT)


def ip(*words, stdin=None):
    done = subprocess.run(["ip", *words], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, f"ip {' '.join(words)}: {done.stderr}"


class Lan:
    def __init__(self, rig):
        self._rig = rig
        self._prefix = f"meshnode-{os.urandom(4).hex()}"
        self._spaces = []
        self._ips = {}

    def open(self):
        self._switch = self._add_space("switch")
        ip("-n", self._switch, "link", "add", "name", "br0", "up", "type", "bridge")

    def close(self):
        for node in self._rig.nodes:
            node.kill()
        for space in self._spaces:
            ip("netns", "delete", space)

    def host(self, name, **settings):
        """A stopped node on a host of its own, listening as it does by default."""
        space, port = self._add_space(name), f"port{len(self._spaces)}"
        pair = ("type", "veth", "peer", "name", "eth0", "netns", space)
        ip("-n", self._switch, "link", "add", "name", port, "up", "master", "br0", *pair)
        for device in ("lo", "eth0"):
            ip("-n", space, "link", "set", device, "up")
        node = self._rig.add(name, listen=ANYWHERE, **settings)
        node.wrapper = ["ip", "netns", "exec", space]
        self.move(node, len(self._spaces))
        return node

    def move(self, node, number):
        """Returns the node's new address."""
        self._ips[node] = f"198.51.100.{number}"
        ip("-n", self._space_of(node), "-4", "address", "flush", "dev", "eth0")
        ip("-n", self._space_of(node), "address", "add", f"{self._ips[node]}/24", "dev", "eth0")
        return f"{self._ips[node]}:{FEDERATION_PORT}"

    def refuse_inbound(self, node):
        self._filter(node, "tcp flags & (syn | ack) == syn drop")

    def partition(self, left, right):
        """Packets between the sides vanish, and no error comes back."""
        for side, others in ((left, right), (right, left)):
            sources = ", ".join(self._ips[other] for other in others)
            for node in side:
                self._filter(node, f"ip saddr {{ {sources} }} drop")

    def heal(self):
        for node in self._ips:
            ip("netns", "exec", self._space_of(node), "nft", "flush", "ruleset")

    def _filter(self, node, rule):
        chain = f"chain inbound {{ type filter hook input priority 0; {rule}; }}"
        table = f"table inet lan {{\n{chain}\n}}\n"
        ip("netns", "exec", self._space_of(node), "nft", "-f", "-", stdin=table)

    def _space_of(self, node):
        return f"{self._prefix}-{node.name}"

    def _add_space(self, name):
        ip("netns", "add", f"{self._prefix}-{name}")
        self._spaces.append(f"{self._prefix}-{name}")
        return self._spaces[-1]
