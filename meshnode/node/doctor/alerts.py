"""The node's own alerts, each with a command for this home where one cures it."""

import re

from meshnode.node.doctor.case import Case
from meshnode.node.doctor.findings import Verdict, Verdicts, edit, fail, ok, warn

_CHECKED_ELSEWHERE = ("The default quorum is", "The clock of")
_ENDS_IN_RESUME = re.compile(
    r"(?:To go on|or run): meshnode (resume --(?:host|agent-id [\w:@./-]+))$"
)
_ON_SEVERAL_HOSTS = re.compile(r"Agent \S+ is registered on .*: (meshnode agents revoke-key .*)")


def check_alerts(case: Case) -> Verdicts:
    alerts = [a for a in case.live().status["alerts"] if not a.startswith(_CHECKED_ELSEWHERE)]
    yield from [_judged(case, alert) for alert in alerts] or [ok("The node has no other alert.")]


def _judged(case: Case, alert: str) -> Verdict:
    home = case.home
    if alert.startswith("The store cannot be written"):
        return fail(alert, "Mend the disk and store findings. A full disk needs no restart.")
    if alert.startswith("Damage was found"):
        advice = "Link a peer that holds them. To see what is still damaged:"
        return fail(alert, advice, home.command("verify"))
    if alert.startswith("This node was"):
        where = "in a new home" if "a new home" in alert else "here"
        advice = f"Give this command's token to `meshnode join` {where}. On an admin, run:"
        return fail(alert, advice, "meshnode peer invite")
    if alert.startswith("Two live processes"):
        advice = "The alert ends 10 minutes after the copy has stopped. On the copy's host, run:"
        return fail(alert, advice, "meshnode down")
    if alert.startswith("An internal error happened"):
        advice = (
            f"Report what {home.log} says of it. The alert ends 10 minutes after the last one. If"
            " the node misbehaves, restart it:"
        )
        return warn(alert, advice, *case.restart())
    if alert.startswith("This node runs without HTTP"):
        advice = 'Set `listen` under [http] to a free address or "off", and restart:'
        return warn(alert, advice, edit(home.config), *case.restart())
    if match := _ON_SEVERAL_HOSTS.fullmatch(alert):
        return warn(alert, "If they are two agents, run on the wrong host:", match[1])
    if match := _ENDS_IN_RESUME.search(alert):
        return warn(alert, "If mail should start turns again:", home.command(match[1]))
    return warn(alert, "Do as the alert says. To see whether it has ended:", home.command("status"))
