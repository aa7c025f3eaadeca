import pytest

from meshnode.lab.mesh import wait_for
from tests.e2e.fleet.steps import send
from tests.e2e.rig import unread

pytestmark = pytest.mark.processes


def test_16_nodes_joined_by_one_invite_converge_and_each_body_crosses_about_once(rig):
    nodes = rig.joined([f"node-{number}" for number in range(16)])
    agents = [node.agent(f"agent-{number}") for number, node in enumerate(nodes)]
    rig.converge()
    body = 20_000
    before = sum(node.status()["bytes_sent"] for node in nodes)

    for sender, recipient in zip(agents, agents[1:] + agents[:1], strict=True):
        receipt = send(sender, recipient.agent_id, sender.agent_id.ljust(body), timeout_s=30)
        assert receipt.quorum_met
    wait_for("everyone's mail", lambda: all(map(unread, agents)))
    rig.converge()

    got = [[payload.strip() for payload in unread(agent)] for agent in agents]
    assert got == [[agent.agent_id] for agent in agents[-1:] + agents[:-1]]
    assert all(len(agent.agents()) == 16 for agent in agents)
    statuses = [node.status() for node in nodes]
    assert all((status["held"], status["alerts"]) == (0, []) for status in statuses)
    copies = (sum(status["bytes_sent"] for status in statuses) - before) / (16 * 15 * body)
    print(f"measured: {copies:.2f} copies of a body for each node")
    assert 1 <= copies < 2
