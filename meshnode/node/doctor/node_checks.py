"""Checks that the node runs and answers, and turns its alerts into findings.

`check_node` also gathers the reports that the later checks read: from the node if it runs, and
otherwise from its store, which is not changed.
"""

import re
import time
from contextlib import closing, suppress

import psutil

from meshnode import __version__
from meshnode.client.connection import Connection
from meshnode.client.identity import Identity
from meshnode.client.requests import report
from meshnode.client.results import document
from meshnode.features.status.service import describe_held
from meshnode.model.errors import MeshnodeError
from meshnode.model.home import Home
from meshnode.model.names import NodeKey, fingerprint
from meshnode.node.doctor.context import CheckContext, Reports
from meshnode.node.doctor.findings import (
    CheckSkippedError,
    Finding,
    Findings,
    edit,
    fail,
    ok,
    shell,
    warn,
)
from meshnode.node.home_lock import node_pid, pid_in_lock, why_busy
from meshnode.node.homes import card_of
from meshnode.record.offline import read_overview
from meshnode.runtime.context import Document
from meshnode.runtime.quorum import config_has_changed
from meshnode.trust.policy import Policy
from meshnode.wire.v1.api_pb2 import Report

ANSWER_S = 5.0
SETTLE_S = 2.0
"""How long a node that has just started gets to dial its peers and measure their clocks."""
_POLL_S = 0.05

_CHECKED_ELSEWHERE = ("The default quorum is", "The clock of")
_ENDS_IN_RESUME = re.compile(
    r"(?:To go on|or run): meshnode (resume --(?:host|agent-id [\w:@./-]+))$"
)
_ON_SEVERAL_HOSTS = re.compile(r"Agent \S+ is registered on .*: (meshnode agents revoke-key .*)")


def check_node(context: CheckContext) -> Findings:
    home = context.require_home()
    pid = node_pid(home)
    if pid is None:
        yield fail("The node is not running.", "Start it:", home.command("up"))
        if context.has_key and context.has_trust and context.has_config and context.has_store:
            context.gathered = _read_stopped(home)
        return
    if not context.has_key:
        raise CheckSkippedError(
            "A process has the home, but cannot be asked without node.key.", "keys"
        )
    try:
        context.gathered = _ask_running(home)
    except MeshnodeError as fault:
        yield _not_answering(context, pid, fault)
    else:
        context.running = True
        yield _version_and_config(context, context.gathered.status)


def _ask_running(home: Home) -> Reports:
    with closing(Connection(Identity(home))) as connection:

        def ask(topic: Report.Topic) -> Document:
            return document(connection.call(report(topic), ANSWER_S))

        deadline = time.monotonic() + SETTLE_S
        while time.monotonic() < deadline and not _has_dialled_all(ask(Report.TOPIC_PEERS)):
            time.sleep(_POLL_S)
        status, former = ask(Report.TOPIC_STATUS), ask(Report.TOPIC_PEERS)["former"]
        return Reports(status, former, ask(Report.TOPIC_HELD))


def _has_dialled_all(report: Document) -> bool:
    return all(
        None not in (peer["clock_offset_ms"], peer["lag"])
        if peer["connected"]
        else peer["problem"] != "dialling"
        for peer in report["peers"]
    )


def _not_answering(context: CheckContext, pid: int, fault: MeshnodeError) -> Finding:
    if not pid and pid_in_lock(context.home):
        return fail(why_busy(context.home), "Run doctor where the node runs.")
    if not pid:
        return fail(
            "Another meshnode command has the home, or a node that is starting.",
            "Run doctor again when it is done.",
        )
    with suppress(psutil.Error):
        if psutil.Process(pid).status() == psutil.STATUS_STOPPED:
            return fail(
                f"The node (pid {pid}) is suspended, and does not answer.",
                "Let it go on:",
                shell("kill", "-CONT", str(pid)),
            )
    is_there = context.home.api_socket.exists()
    return fail(
        f"The node (pid {pid}) cannot be asked. {fault if is_there else 'It has no socket.'}",
        f"If it is just starting, wait. If not, look in {context.home.log}, and restart it:",
        *context.restart_commands(),
    )


def _version_and_config(context: CheckContext, status: Document) -> Finding:
    running = f"{status['name']} runs meshnode {status['version']} as pid {status['pid']}"
    restart = context.restart_commands()
    if status["version"] != __version__:
        return warn(f"{running}, but {__version__} is installed.", "Restart it:", *restart)
    if _needs_restart_for_config(context.home):
        detail = f"{running}, but config.toml was saved after it started, and is not in force."
        return warn(detail, "Once the config check passes, restart it:", *restart)
    return ok(f"{running}.")


def _needs_restart_for_config(home: Home) -> bool:
    """Ignores a modification time in the future, since a restart would not clear the warning."""
    return config_has_changed(home) and home.config.stat().st_mtime <= time.time()


def _read_stopped(home: Home) -> Reports:
    """Builds a stopped node's reports from its store, with only the fields that the checks use."""
    card = card_of(home)
    policy, claimed, held, held_count = read_overview(home, card)
    others = sorted(policy.members.keys() - {policy.me}, key=policy.name_of)
    status = {
        **_describe_node(policy, policy.me),
        "name": card.name,
        "addresses": list(map(str, card.addresses)),
        "peers": [
            _describe_peer(policy, key, claimed.get(key)) for key in others if key in policy.peers
        ],
    }
    former = [_describe_node(policy, key) for key in others if key not in policy.peers]
    described = [describe_held(each, policy) for each in held]
    return Reports(status, former, {"held": described, "count": held_count})


def _describe_node(policy: Policy, key: NodeKey) -> Document:
    role = policy.members[key].role_label
    return {"name": policy.name_of(key), "fingerprint": fingerprint(key), "role": role}


def _describe_peer(policy: Policy, key: NodeKey, claimed_addresses: str | None) -> Document:
    member = policy.members[key]
    own = member.card.addresses if claimed_addresses is None else claimed_addresses.split()
    return {
        **_describe_node(policy, key),
        "connected": False,
        "via": None,
        "addresses": list(map(str, (*member.addresses, *own))),
        "trusted_by": "enrolment" if member.enrolled else "grant",
        "ephemeral_s": member.ephemeral_s,
        **policy.peers[key].scope.lists(),
    }


def check_alerts(context: CheckContext) -> Findings:
    alerts = context.reports(live=True).status["alerts"]
    findings = [_alert_finding(context, a) for a in alerts if not a.startswith(_CHECKED_ELSEWHERE)]
    yield from findings or [ok("The node has no other alert.")]


def _alert_finding(context: CheckContext, alert: str) -> Finding:
    """Gives the alert a level, and a command for this home if one fixes it."""
    home = context.home
    if alert.startswith("The store cannot be written"):
        return fail(alert, "Fix the disk and store findings. A full disk needs no restart.")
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
        return warn(alert, advice, *context.restart_commands())
    if alert.startswith("This node runs without HTTP"):
        advice = 'Set `listen` under [http] to a free address or "off", and restart:'
        return warn(alert, advice, edit(home.config), *context.restart_commands())
    if match := _ON_SEVERAL_HOSTS.fullmatch(alert):
        return warn(alert, "If they are two agents, run on the wrong host:", match[1])
    if match := _ENDS_IN_RESUME.search(alert):
        return warn(alert, "If mail should start turns again:", home.command(match[1]))
    return warn(alert, "Do as the alert says. To see whether it has ended:", home.command("status"))
