"""The scenarios, in the order in which they run. Revocation is for good, so it is the last."""

from meshnode.gate.scenarios import doors, faults, mail, memory, trust

SCENARIOS = (
    *doors.SCENARIOS,
    *mail.SCENARIOS,
    *memory.SCENARIOS,
    *faults.SCENARIOS,
    *trust.SCENARIOS,
)
