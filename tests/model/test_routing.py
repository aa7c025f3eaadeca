import pytest

from meshnode.model.mail import POLICIES, PRIORITIES
from meshnode.model.routing import STATES, route

COLUMNS = ("inject_next_turn", "wake", "notify", "queue")
ROWS = {
    "offline": ("queue", "start_session", "queue", "queue"),
    "idle": ("wake_session", "wake_session", "present", "queue"),
    "waiting_user": ("present", "present", "present", "queue"),
    "blocked": ("present", "present", "present", "queue"),
    "active": ("inject_next_turn", "inject_next_turn", "present", "queue"),
    "running_tool": ("wait_for_tool", "wait_for_tool", "present", "queue"),
    "compacting": ("preserve_then_inject", "preserve_then_inject", "present", "queue"),
}


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("state", STATES)
def test_each_cell(state, policy):
    decision = ROWS[state][COLUMNS.index(policy)]
    assert {priority: route(state, policy, priority) for priority in PRIORITIES} == {
        "normal": (decision, True),
        "high": (decision, True),
        "urgent": (decision, False),
    }
