"""A pattern that does not mean what it seems to is refused, wherever it is given."""

import pytest

from meshnode import MeshnodeError, WakeListener
from meshnode.node.homes import card_of
from meshnode.trust.scope import Scope, check_given_list
from meshnode.wire.v1.api_pb2 import ChangePeer, Globs, MakeInvite, Request, ScopeChange
from tests.e2e.http.steps import api_key, call, refusal, rest, serving
from tests.e2e.rig import ask, refused

EXCLUDING = ["**", "!secrets/**"]
MISLEADING = [
    ("read", "**,!secrets/**", "allow-list"),
    ("read", "!secrets", "allow-list"),
    ("read", "team/**,team/!secrets", "allow-list"),
    ("read", "**,^secrets", "allow-list"),
    ("read", "**,-secrets/**", "allow-list"),
    ("namespaces", "team/**,~team/secrets", "allow-list"),
    ("namespaces", "team/{a,b}/**", "no special meaning"),
    ("namespaces", "team-[ab]/**", "no special meaning"),
    ("namespaces", "team-?", "no special meaning"),
    ("namespaces", "(a|b)/**", "no special meaning"),
    ("namespaces", "a;b", "no special meaning"),
    ("namespaces", "'team'", "no special meaning"),
    ("namespaces", "team/.+", "no special meaning"),
    ("namespaces", "team\\ops", "no special meaning"),
    ("namespaces", "./team/**", "no special meaning"),
    ("read", "_inbox", "matches nothing"),
    ("read", "_inboxes/**", "matches nothing"),
    ("senders", "*,-ci:bad", "allow-list"),
    ("mail_to", "ci:.*", "regular expression"),
    ("mail_to", ".*", "regular expression"),
]


@pytest.mark.parametrize(("name", "text", "cause"), MISLEADING)
def test_it_is_refused_from_a_user_and_keeps_its_meaning_in_a_grant(name, text, cause):
    globs = tuple(text.split(","))
    with pytest.raises(MeshnodeError, match=cause):
        check_given_list(name, globs)
    stored = Scope(**{name: globs})
    assert Scope.from_wire(stored.to_wire()).lists()[name] == globs


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("read", "**,*,team/*,repo:api/v1.2/**,記憶,c++,wow!,o'brien,notes(old),.config"),
        ("read", "_inbox/*,_inbox/**,_inbox/team/ai:bob,_agents"),
        ("namespaces", "-home-me-project/**,~alice/**,team/-x"),
        ("senders", "*,ci:*,team.*,*@example.com"),
        ("senders", "-odd,ai:bob"),
    ],
)
def test_plain_names_are_accepted(name, text):
    assert check_given_list(name, text.split(",")) == tuple(text.split(","))


@pytest.fixture(scope="module")
def node(shared_rig):
    [node] = serving(shared_rig, ["a"])
    node.enroll(shared_rig.add("x"), namespaces="team/**")
    return node


def test_the_command_line_refuses_it_and_changes_nothing(node):
    assert "allow-list" in refused(node, "peer", "allow", "x", "--read", ",".join(EXCLUDING))
    assert "allow-list" in refused(node, "peer", "invite", "--senders", "*,!ci:bad")
    assert ask(node, "peer", "list")["peers"][0]["read"] == ["team/**"]


def test_the_node_refuses_it_from_a_client_that_does_not_check(node, shared_rig):
    scope = ScopeChange(read=Globs(globs=EXCLUDING))
    card = card_of(shared_rig.add("y").home).to_text()
    for request in (
        Request(change_peer=ChangePeer(action="ACTION_ALLOW", peer="x", scope=scope)),
        Request(change_peer=ChangePeer(action="ACTION_ENROLL", peer=card, scope=scope)),
        Request(invite=MakeInvite(scope=scope, uses=1)),
    ):
        with pytest.raises(MeshnodeError, match="allow-list"):
            node.call(request)
    with rest(node, api_key(node)) as operator:
        change = {"action": "ACTION_REGISTER", "agent_id": "a", "namespaces": {"globs": EXCLUDING}}
        assert "allow-list" in str(call(operator, change_agent=change).failure)


def test_the_sdk_and_rest_refuse_it(node, alice):
    for attempt in (
        lambda: alice.register(namespaces=EXCLUDING),
        lambda: alice.interests.add("anything", namespace="!secrets"),
        lambda: alice.memory.search("anything", namespace="!secrets/**"),
        lambda: WakeListener(alice.agent_id, home=node.home.path, namespaces=EXCLUDING),
    ):
        with pytest.raises(MeshnodeError, match="allow-list"):
            attempt()
    with rest(node, api_key(node), acting=alice.agent_id) as client:
        for response in (
            client.post("/agents", json={"agent_id": alice.agent_id, "namespaces": EXCLUDING}),
            client.post("/interests", json={"text": "anything", "namespace": "!secrets/**"}),
            client.get("/memories", params={"namespace": "!secrets/**"}),
            client.get("/inbox/stream", params={"namespace": EXCLUDING}),
        ):
            assert "allow-list" in refusal(response, 400, "invalid")


def test_a_namespace_with_such_a_name_can_still_be_asked_for(alice):
    stored = alice.memory.store("A route.", namespace="!app/[id]")
    assert [each.id for each in alice.memory.list(namespace="!app/[id]")] == [stored.id]
