"""What the checks need to know of a stopped node, read from its home without changing it."""

import asyncio
import sqlite3
from collections.abc import Sequence

from meshnode.features.mail.queries.trace import count_held, list_held
from meshnode.model.home import Home
from meshnode.model.names import NodeKey, fingerprint, origin_of
from meshnode.node.doctor.case import Reports
from meshnode.node.homes import card_of
from meshnode.record.copies import read_store
from meshnode.record.logs import Logs
from meshnode.record.sqlite.database import Row
from meshnode.record.trust_copy import find_trust
from meshnode.runtime.context import Document
from meshnode.trust.cards import Card
from meshnode.trust.membership import derive_policy
from meshnode.trust.policy import Policy
from meshnode.wire.v1.log_pb2 import Kind


def read_reports(home: Home) -> Reports:
    """They have only the keys that the checks of a stopped node use."""
    card = card_of(home)
    return read_store(home.store, lambda db: _reports(db, home, card))


def _reports(db: sqlite3.Connection, home: Home, card: Card) -> Reports:
    policy = derive_policy(card, find_trust(db, home.trust, card).local, Logs(db))
    claimed = dict(db.execute("SELECT node, addresses FROM sightings"))
    others = sorted(policy.members.keys() - {policy.me}, key=policy.name_of)
    status = {
        **_identity(policy, policy.me),
        "name": card.name,
        "addresses": list(map(str, card.addresses)),
        "peers": [_peer(policy, key, claimed.get(key)) for key in others if key in policy.peers],
    }
    former = [_identity(policy, key) for key in others if key not in policy.peers]
    return Reports(status, former, asyncio.run(_held(db, policy)))


def _identity(policy: Policy, key: NodeKey) -> Document:
    role = policy.members[key].role_label
    return {"name": policy.name_of(key), "fingerprint": fingerprint(key), "role": role}


def _peer(policy: Policy, key: NodeKey, claimed_addresses: str | None) -> Document:
    member = policy.members[key]
    own = member.card.addresses if claimed_addresses is None else claimed_addresses.split()
    return {
        **_identity(policy, key),
        "connected": False,
        "via": None,
        "addresses": list(map(str, (*member.addresses, *own))),
        "trusted_by": "enrolment" if member.enrolled else "grant",
        "ephemeral_s": member.ephemeral_s,
        **policy.peers[key].scope.lists(),
    }


async def _held(db: sqlite3.Connection, policy: Policy) -> Document:
    async def fetch(sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        return db.execute(sql, parameters).fetchall()

    kinds = {number: name.removeprefix("KIND_").lower() for name, number in Kind.items()}
    held = [
        {
            "kind": kinds.get(entry.header.kind, "unknown"),
            "origin": policy.name_of(origin_of(entry.log)),
            "sender": entry.header.sender[:200],
            "namespace": entry.header.namespace[:600],
            "reason": entry.held,
        }
        for entry in await list_held(fetch)
    ]
    return {"held": held, "count": await count_held(fetch)}
