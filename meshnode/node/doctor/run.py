"""Runs the checks in order. One that breaks or hangs costs only its own findings."""

import threading
import time
from collections.abc import Callable, Iterator

from meshnode.model.errors import MeshnodeError
from meshnode.model.home import Home
from meshnode.node.doctor import alerts, files, held, keys, links, probe, running, settings, storage
from meshnode.node.doctor.admins import check_admins
from meshnode.node.doctor.case import Case
from meshnode.node.doctor.findings import UncheckedError, Verdict, Verdicts, fail, skipped

CHECK_S = 20.0
TOTAL_S = 60.0

Check = Callable[[Case], Verdicts]

CHECKS: dict[str, Check] = {
    "home": files.check_home,
    "permissions": files.check_permissions,
    "disk": files.check_disk,
    "config": settings.check_config,
    "keys": keys.check_keys,
    "store": storage.check_store,
    "node": running.check_node,
    "agents": keys.check_agents,
    "peers": links.check_peers,
    "quorum": links.check_quorum,
    "clock": links.check_clock,
    "held": held.check_held,
    "admins": check_admins,
    "alerts": alerts.check_alerts,
    "send": probe.check_send,
    "wake": probe.check_wake,
    "replication": links.check_replication,
}


def run_checks(home: Home) -> Iterator[tuple[str, Verdict]]:
    """At least one verdict for each check, as they are reached."""
    case, deadline = Case(home), time.monotonic() + TOTAL_S
    for name, check in CHECKS.items():
        for verdict in _within(min(CHECK_S, deadline - time.monotonic()), check, case):
            yield name, verdict


def _within(patience_s: float, check: Check, case: Case) -> list[Verdict]:
    """In a thread, because no timeout ends a read from a disk that hangs."""
    if patience_s <= 0:
        return [skipped("Earlier checks used up the time.", "Mend those, and run doctor again.")]
    verdicts: list[Verdict] = []
    thread = threading.Thread(target=_collect, args=(check, case, verdicts), daemon=True)
    thread.start()
    thread.join(patience_s)
    if not thread.is_alive():
        return verdicts
    advice = "See whether the host is overloaded, or the disk or mount of the home hangs."
    return [*verdicts, fail(f"This check did not end in {patience_s:.0f} s.", advice)]


def _collect(check: Check, case: Case, verdicts: list[Verdict]) -> None:
    try:
        for verdict in check(case):
            verdicts.append(verdict)
    except UncheckedError as cause:
        verdicts.append(cause.verdict)
    except Exception as fault:
        said = str(fault) if isinstance(fault, MeshnodeError | OSError) else repr(fault)
        advice = "Mend the findings above, and run doctor again."
        verdicts.append(fail(f"This check could not finish: {said}", advice))
