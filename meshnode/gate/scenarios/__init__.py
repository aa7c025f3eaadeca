"""The scenarios in the order in which they run. Revocation cannot be undone, so it is last."""

from meshnode.gate.scenarios import doors, faults, mail, memory, trust
from meshnode.gate.scenarios.scenario import Scenario

SCENARIOS = doors.SCENARIOS + tuple(
    each
    for module in (mail, memory, faults, trust)
    for each in vars(module).values()
    if isinstance(each, Scenario)
)
