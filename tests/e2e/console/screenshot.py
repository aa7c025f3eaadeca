"""Makes docs/console.png from four real nodes: python -m tests.e2e.console.screenshot"""

import sys
import time
from pathlib import Path

from playwright.sync_api import expect

from meshnode.lab.mesh import LabMesh, wait_for
from tests.e2e.console.browser import CHROMIUM, chromium, watched_tab
from tests.e2e.console.steps import link

PICTURE = Path(__file__).parents[3] / "docs" / "console.png"

_AGENTS = (
    ("ai:planner", "claude", "workstation", "active"),
    ("ai:reviewer", "codex", "cloud-1", "running_tool"),
    ("ai:tester", "gemini", "laptop", "idle"),
    ("ci:builder", "worker", "cloud-2", "idle"),
    ("human:oncall", "person", "laptop", "waiting_user"),
)
_MAIL = (
    ("ai:reviewer", "human:oncall", "Approve the migration?", "It rewrites the orders table."),
    ("ai:planner", "ai:reviewer", "Review the retry patch", "See the branch retry-backoff."),
    ("ai:tester", "human:oncall", "A flaky test", "test_checkout failed in 2 of 50 runs."),
    ("ai:planner", "ci:builder", "Build main", "For the release candidate."),
    ("ai:planner", "ci:builder", "Build retry-backoff", "With the sanitizers on."),
)


def stage(mesh):
    """The laptop and the workstation only dial out, and cloud-2 has gone down."""
    mesh.add("cloud-1")
    mesh.add("cloud-2")
    mesh.add("workstation", listen=None)
    laptop = mesh.add("laptop", listen=None, http_listen=mesh.free_address())
    mesh.start(mesh.nodes)
    mesh.join_all()
    nodes, agents = {node.name: node for node in mesh.nodes}, {}
    wait_for("links", lambda: sum(p["lag"] == 0 for p in laptop.status()["peers"]) == 2)
    for agent_id, kind, host, state in _AGENTS:
        agents[agent_id] = agent = nodes[host].agent(agent_id)
        agent.register(kind)
        agent.set_state(state)
    for sender, to, title, text in _MAIL:
        if to == "ci:builder":
            nodes["cloud-2"].kill()
        agents[sender].notify(to, text, title=title, allow_unknown=True)
        time.sleep(2)  # so that the ages differ
    return laptop, agents


def main():
    if not CHROMIUM:
        sys.exit("This needs chromium on PATH.")
    with LabMesh() as mesh, chromium() as browser:
        laptop, agents = stage(mesh)
        url = link(laptop, agents["human:oncall"])
        with watched_tab(browser, url, viewport={"width": 1200, "height": 600}) as page:
            for kind in ("direct", "relayed", "down"):
                expect(page.locator(f".peer.{kind}")).to_have_count(1)
            page.screenshot(path=PICTURE, full_page=True)
    print(f"Wrote {PICTURE}")


if __name__ == "__main__":
    main()
