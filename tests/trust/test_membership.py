"""Membership as one store derives it from batches, in any order of arrival."""

import random
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshnode.features.mail.kinds import MailChanges
from meshnode.features.registry import REGISTRY
from meshnode.model.errors import InvalidError
from meshnode.model.names import LogName, fingerprint
from meshnode.record.ledger import Ledger
from meshnode.record.sqlite.database import connect
from meshnode.replication.chain import Batch, genesis
from meshnode.trust.cards import Card
from meshnode.trust.keys import Purpose, SigningKey
from meshnode.trust.local import Enrolment, LocalTrust
from meshnode.trust.policy import Member, Policy
from meshnode.trust.records import ADMIN_GENERATIONS, Grant, Revocation
from meshnode.trust.scope import EVERYTHING, NOTHING, Scope
from meshnode.trust.terms import Role, Term
from meshnode.wire.v1.trust_pb2 import Signed
from tests.sim import entries

NAMES = ["me", "root", "ann", "ben", "cat"]
KEYS = {name: SigningKey(name.encode().ljust(32)) for name in NAMES}
CARDS = {name: Card.issue(key, name, []) for name, key in KEYS.items()}
ADMIN, MEMBER = Term(EVERYTHING, Role.ADMIN), Term(EVERYTHING)


class History:
    """One log for each node, one batch for each entry."""

    def __init__(self):
        self.batches = {}
        self._random = random.Random(0)

    def cut(self, name):
        return {batch.log: batch.head for batch in self.batches.get(name, [])}

    def write(self, name, header, body):
        log, batches = LogName(CARDS[name].key + bytes(16)), self.batches.setdefault(name, [])
        tip = batches[-1].head if batches else genesis(log)
        batches.append(Batch.seal(KEYS[name], log, tip, [header], [body]))

    def send(self, by):
        key = f"{self._random.random()}"
        self.write(by, *entries.message(self._random, "alice", "bob", "text", key))

    def grant(self, by, name, term, generation=1, ended=None):
        ended = ended and ended.ended_at(self.cut(name))
        record = Grant(CARDS[name], generation, term, ended)
        self.write(by, *entries.membership(self._random, record))

    def revoke(self, by, name):
        record = Revocation(CARDS[name].key, self.cut(name))
        self.write(by, *entries.membership(self._random, record))

    def standings(self):
        """Of everyone but the root and this node. They must agree for every order of the logs."""
        views = [
            view_after([batch for log in order for batch in log])
            for order in permutations(self.batches.values())
        ]
        assert all(view == views[0] for view in views)
        members = views[0][0].members.values()
        return {m.card.name: m.role_label for m in members if m.card.name not in ("me", "root")}


def ledger_after(batches):
    root = Enrolment(CARDS["root"], (Term(EVERYTHING, Role.ROOT),))
    local = LocalTrust(guest=True).with_enrolment(root)
    ledger = Ledger(connect(":memory:"), REGISTRY, CARDS["me"], local, lambda _: None, lambda: 0)
    ledger.open()
    for batch in batches:
        (applied,), _ = ledger.commit([lambda ledger, batch=batch: ledger.entries.append(batch)])
        assert applied.chained
    return ledger


def view_after(batches):
    ledger = ledger_after(batches)
    shown = ledger.db.execute("SELECT header FROM entries WHERE held IS NULL ORDER BY header")
    mail = ledger.db.execute("SELECT id FROM messages ORDER BY id")
    return ledger.trust.policy, shown.fetchall(), mail.fetchall()


def with_admin(name):
    history = History()
    history.grant("root", name, ADMIN)
    return history


def test_an_admin_admits_members_and_a_member_admits_nobody():
    history = with_admin("ann")
    history.grant("ann", "ben", MEMBER)
    history.grant("ben", "cat", MEMBER)
    assert history.standings() == {"ann": "admin", "ben": "member"}


def test_only_roots_make_admins():
    history = with_admin("ann")
    history.grant("ann", "ben", ADMIN)
    assert history.standings() == {"ann": "admin"}


def test_an_admin_cannot_unmake_another():
    history = with_admin("ann")
    history.grant("root", "ben", ADMIN)
    history.revoke("ann", "ben")
    history.grant("ann", "ben", None, generation=2)
    assert history.standings() == {"ann": "admin", "ben": "admin"}


def test_no_grant_or_revocation_touches_a_root():
    history = with_admin("ann")
    history.revoke("ann", "root")
    history.grant("ann", "root", Term(NOTHING), generation=5)
    policy, _, _ = view_after(history.batches["root"] + history.batches["ann"])
    assert policy.peers[CARDS["root"].key] == Term(EVERYTHING, Role.ROOT)


def test_a_revoked_admins_grants_count_only_up_to_the_cut():
    history = with_admin("ann")
    history.grant("ann", "ben", MEMBER)
    history.revoke("root", "ann")
    history.grant("ann", "cat", MEMBER)
    history.grant("ann", "ann", MEMBER, generation=7)
    assert history.standings() == {"ann": "revoked", "ben": "member"}


def test_a_revocation_outlasts_any_later_grant():
    history = with_admin("ann")
    history.grant("ann", "ben", MEMBER)
    history.revoke("ann", "ben")
    history.grant("root", "ben", MEMBER, generation=2)
    assert history.standings()["ben"] == "revoked"


def test_a_roots_promotion_outranks_an_admins_revocation():
    """Two logs have no order, so otherwise an admin could unmake any other admin."""
    history = with_admin("ann")
    history.grant("ann", "ben", MEMBER)
    history.revoke("ann", "ben")
    history.grant("root", "ben", ADMIN, generation=2, ended=MEMBER)
    assert history.standings()["ben"] == "admin"


def test_a_revoked_node_cannot_rewrite_its_past():
    honest, forged = with_admin("ann"), History()
    honest.send("ann")
    honest.send("ann")
    honest.revoke("root", "ann")
    forged.send("ann")
    forged.send("ann")
    _, _, mail = view_after(honest.batches["root"] + forged.batches["ann"])
    assert mail == []


others = st.sampled_from(NAMES[2:])
authors = st.sampled_from(["root", *NAMES[1:]])
terms = st.sampled_from([ADMIN, MEMBER, Term(NOTHING), None])
acts = st.one_of(
    st.tuples(st.just("send"), others),
    st.tuples(st.just("revoke"), authors, others),
    st.tuples(st.just("grant"), authors, others, terms, st.integers(1, 3), terms),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(acts, min_size=4, max_size=14), st.randoms(use_true_random=True))
def test_the_order_of_arrival_does_not_matter(script, chance):
    history = with_admin("ann")
    history.grant("ann", "ben", MEMBER)
    for act, *arguments in script:
        getattr(history, act)(*arguments)
    turns = [name for name, log in history.batches.items() for _ in log]
    chance.shuffle(turns)
    logs = {name: iter(log) for name, log in history.batches.items()}
    in_order = [batch for log in history.batches.values() for batch in log]
    assert view_after([next(logs[name]) for name in turns]) == view_after(in_order)


def test_a_promotion_keeps_the_mail_from_before_an_admins_narrowing():
    history = with_admin("ann")
    history.grant("ann", "ben", MEMBER)
    history.send("ben")
    history.grant("ann", "ben", Term(NOTHING), generation=2, ended=MEMBER)
    history.grant("root", "ben", Term(NOTHING, Role.ADMIN), generation=3)
    policy, _, mail = view_after([batch for log in history.batches.values() for batch in log])
    assert policy.peers[CARDS["ben"].key].role is Role.ADMIN
    assert len(mail) == 1


def test_a_root_can_outbid_any_generation_of_an_admins():
    history = with_admin("ann")
    history.grant("ann", "ben", MEMBER, generation=ADMIN_GENERATIONS)
    history.grant("ann", "ben", MEMBER, generation=2**63 - 1)
    history.grant("root", "ben", None, generation=ADMIN_GENERATIONS + 1, ended=MEMBER)
    assert history.standings()["ben"] == "removed"


def test_a_fork_of_an_admins_log_does_not_undo_its_revocation():
    history, other_branch = with_admin("ann"), History()
    history.grant("root", "ben", MEMBER)
    history.revoke("ann", "ben")
    other_branch.send("ann")
    ledger = ledger_after(history.batches["root"] + history.batches["ann"])
    _, changes = ledger.commit([lambda _: ledger.entries.append(other_branch.batches["ann"][0])])
    assert changes.forks
    assert ledger.trust.policy.members[CARDS["ben"].key].revoked


def test_a_newer_nodes_role_and_patterns_give_no_rights_but_the_rest_applies():
    wire = Term(Scope(senders=("ci:*",), read=("team/**",))).to_wire()
    wire.role = 7
    wire.scope.senders.append("{new,syntax}")
    wire.scope.read.append("**/new")
    assert Term.from_wire(wire) == Term(Scope(senders=("ci:*",), read=("team/**",)))


def test_a_name_cannot_stand_in_for_a_fingerprint():
    ben = CARDS["ben"].key
    whole, start = fingerprint(ben), fingerprint(ben)[:8]
    decoys = [Card.issue(KEYS["ann"], whole, []), Card.issue(KEYS["cat"], start, [])]
    cards = [CARDS["me"], CARDS["ben"], *decoys]
    policy = Policy(CARDS["me"].key, {card.key: Member(card, (MEMBER,)) for card in cards})
    assert policy.find(whole) == policy.find("ben") == ben
    with pytest.raises(InvalidError, match="Several nodes match"):
        policy.find(start)


def test_a_padded_card_is_refused():
    content = CARDS["ben"].content + b"\x7a\x80\x80\x01" + bytes(16_384)  # an unknown field
    signed = Signed(content=content, signature=KEYS["ben"].sign(Purpose.CARD, content))
    with pytest.raises(InvalidError, match="larger than any node's card"):
        Card.from_wire(signed)


def test_an_ack_that_is_admitted_and_cut_in_one_commit_wakes_nobody_again():
    history, chance = with_admin("ann"), random.Random(0)
    history.write("me", *entries.agent_record(chance, CARDS["me"].key, "bob"))
    history.send("root")
    ledger = ledger_after(history.batches["me"] + history.batches["root"])
    history.revoke("root", "ann")
    history.write("ann", *entries.ack("bob", [history.batches["root"][1].fields[0].object_id]))
    late = (history.batches["ann"][0], history.batches["root"][-1])
    results, changes = ledger.commit([lambda _, b=b: ledger.entries.append(b) for b in late])
    assert results[0].admitted
    mail = changes.get(MailChanges)
    assert mail.inboxes["bob"].unread == 1
    assert (mail.arrivals, mail.withdrawn) == ([], [])
