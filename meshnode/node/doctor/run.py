"""Runs the checks in order. One that raises or hangs does not stop the others."""

import threading
import time
from collections.abc import Callable, Iterator

from meshnode.model.errors import MeshnodeError
from meshnode.model.home import Home
from meshnode.node.doctor import delivery_checks, held_checks, home_checks, node_checks, peer_checks
from meshnode.node.doctor.context import CheckContext
from meshnode.node.doctor.findings import CheckSkippedError, Finding, Findings, fail, skipped

CHECK_S = 20.0
TOTAL_S = 60.0

Check = Callable[[CheckContext], Findings]

CHECKS: dict[str, Check] = {
    "home": home_checks.check_home,
    "permissions": home_checks.check_permissions,
    "disk": home_checks.check_disk,
    "config": home_checks.check_config,
    "keys": home_checks.check_keys,
    "store": home_checks.check_store,
    "node": node_checks.check_node,
    "agents": home_checks.check_agents,
    "peers": peer_checks.check_peers,
    "quorum": peer_checks.check_quorum,
    "clock": peer_checks.check_clock,
    "held": held_checks.check_held,
    "admins": peer_checks.check_admins,
    "alerts": node_checks.check_alerts,
    "send": delivery_checks.check_send,
    "wake": delivery_checks.check_wake,
    "replication": peer_checks.check_replication,
}


def run_checks(home: Home) -> Iterator[tuple[str, Finding]]:
    """Yields each check's name with each of its findings, of which there is at least one."""
    context, deadline = CheckContext(home), time.monotonic() + TOTAL_S
    for name, check in CHECKS.items():
        for finding in _run_with_timeout(min(CHECK_S, deadline - time.monotonic()), check, context):
            yield name, finding


def _run_with_timeout(timeout_s: float, check: Check, context: CheckContext) -> list[Finding]:
    """Runs the check in a thread, because a read from a hung disk cannot be interrupted."""
    if timeout_s <= 0:
        return [skipped("Earlier checks used up the time.", "Fix those, and run doctor again.")]
    findings: list[Finding] = []
    thread = threading.Thread(target=_collect, args=(check, context, findings), daemon=True)
    thread.start()
    thread.join(timeout_s)
    if not thread.is_alive():
        return findings
    advice = "See whether the host is overloaded, or the disk or mount of the home hangs."
    return [*findings, fail(f"This check did not end in {timeout_s:.0f} s.", advice)]


def _collect(check: Check, context: CheckContext, findings: list[Finding]) -> None:
    try:
        for finding in check(context):
            findings.append(finding)
    except CheckSkippedError as cause:
        findings.append(cause.finding)
    except Exception as fault:
        said = str(fault) if isinstance(fault, MeshnodeError | OSError) else repr(fault)
        advice = "Fix the findings above, and run doctor again."
        findings.append(fail(f"This check could not finish: {said}", advice))
