"""The two ways to run a mesh: each operator enrols by hand, or a root and its admins grant."""

import hashlib
from dataclasses import replace
from itertools import count

from meshnode.trust.keys import SigningKey
from meshnode.trust.local import Enrolment, LocalTrust
from meshnode.trust.records import Revocation
from meshnode.trust.scope import EVERYTHING
from meshnode.trust.terms import Role, Term
from tests.sim.node import Node


class Shape:
    """Relays link with one another and are never lost. An outer node links with relays alone."""

    def __init__(self, mesh, size, relays):
        self.mesh, self._random = mesh, mesh.world.random
        self._numbers = count()
        self.relays = []
        self.everyone = []
        """Those that are gone for good too: their logs live on."""
        self._relay_count = relays
        mesh.routes = [] if relays else None
        for _ in range(size):
            self._add()
        self.root = mesh["n0"]
        self._found()

    def is_dispensable(self, node):
        return all(node.key != each.key for each in (self.root, *self.relays))

    def make_ephemeral(self, node):
        """Whether it could be. Only a grant has a timer."""
        return False

    def _add(self):
        name = f"n{next(self._numbers)}"
        # Few keys, as a card is slow to make; but several, as their order decides some ties.
        secret = hashlib.sha256(f"{name}/{self._random.randrange(4)}".encode()).digest()
        node = self.mesh.nodes[name] = Node(self.mesh, name, SigningKey(secret))
        self.everyone.append(node)
        if self._relay_count:
            wanted = min(len(self.relays), self._random.choice([1, 1, 2]))
            self.mesh.routes += [(node, each) for each in self._random.sample(self.relays, wanted)]
            if len(self.relays) < self._relay_count:
                self.relays.append(node)
        return node


class Enrolled(Shape):
    def _found(self):
        for node in self.mesh:
            self._start(node)

    def join(self):
        newcomer = self._add()
        self._start(newcomer)
        for node in self.mesh:
            if node.process and node is not newcomer:
                node.submit(node.enrolling(newcomer, EVERYTHING))
        return newcomer

    def change_scope(self, node, peer, scope):
        node.submit(node.enrolling(peer, scope))
        return True

    def revoke(self, node, peer):
        return self.change_scope(node, peer, None)

    def widen(self):
        """One round of giving everyone every right. Returns the members if none was needed."""
        done = True
        for node in self.mesh:
            for peer in self.everyone:
                term = node.policy.peers.get(peer.key)
                if peer is not node and (term is None or term.scope != EVERYTHING):
                    done = not self.change_scope(node, peer, EVERYTHING)
        return list(self.mesh) if done else None

    def _start(self, node):
        peers = (peer for peer in self.everyone if peer is not node)
        node.disk.local = LocalTrust({p.key: Enrolment(p.card, (Term(EVERYTHING),)) for p in peers})
        node.start()


class Granted(Shape):
    def _found(self):
        self._admins = [node.key for node in list(self.mesh)[1:4] if self._random.random() < 0.4]
        for node in self.mesh:
            self._start(node)
        for node in list(self.mesh)[1:]:
            self._grant(self.root, node, EVERYTHING)

    def join(self):
        inviter = self._governor(self._random.choice(list(self.mesh)))
        if not inviter:
            return None
        newcomer = self._add()
        self._start(newcomer)
        self._grant(inviter, newcomer, EVERYTHING)
        return newcomer

    def change_scope(self, node, peer, scope):
        if scope is None and peer in self.relays:
            node = self.root  # an admin could remove its only way to the root, which heals the rest
        node = self._governor(node, peer)
        return node and self._grant(node, peer, scope)

    def revoke(self, node, peer):
        node = self._governor(node, peer)
        if not node or not self.is_dispensable(peer) or peer.key not in node.policy.members:
            return False
        return node.log(Revocation(peer.key, node.cut_of(peer)))

    def make_ephemeral(self, node):
        known = self.root.process and self.root.policy.members.get(node.key)
        if not (known and known.current and known.granted and self.is_dispensable(node)):
            return False
        return not known.role and self.root.grant(node.card, known.granted, ephemeral_s=1)

    def widen(self):
        """One round of giving everyone every right. Returns the members if none was needed."""
        members, done = [self.root], True
        for node in self.everyone[1:]:
            known = self.root.policy.members.get(node.key)
            if known and known.revoked:
                continue
            members += [node] * (node.name in self.mesh.nodes)
            if not known or known.ephemeral_s or known.granted != self._term(node, EVERYTHING):
                done = not self._grant(self.root, node, EVERYTHING)
        for node in members[1:]:
            self._rescue(node)
        return members if done else None

    def _rescue(self, node):
        """A node that has heard of the removal of its only relay cannot hear that it is back."""
        near, policy = [peer.key for peer in self.mesh.neighbours(node)], node.policy
        if self.relays and all(key in policy.members and key not in policy.peers for key in near):
            self.mesh.routes.append((node, self.root))

    def _start(self, node):
        """With the contacts that joining gives a node."""
        near = self.mesh.neighbours(node)
        local = LocalTrust(contacts={peer.key: peer.card for peer in near})
        if node is not self.root:
            root = Enrolment(self.root.card, (Term(EVERYTHING, Role.ROOT),))
            local = replace(local, guest=True).with_enrolment(root)
        node.disk.local = local
        node.start()

    def _governor(self, node, subject=None):
        """This node if it believes that it may govern the subject, or else the root."""
        if subject and subject.key == self.root.key:
            return None
        able = node.process and node.policy.members[node.key].role >= Role.ADMIN
        if not able or (subject and subject.key in self._admins):
            node = self.root
        return node if node.process else None

    def _term(self, node, scope):
        return scope and Term(scope, Role.ADMIN if node.key in self._admins else Role.MEMBER)

    def _grant(self, by, node, scope):
        return by.grant(node.card, self._term(node, scope))
