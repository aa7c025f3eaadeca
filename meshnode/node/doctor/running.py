"""Whether the node runs and answers. Its reports are gathered here for the later checks."""

import time
from contextlib import closing, suppress

import psutil

from meshnode import __version__
from meshnode.client.connection import Connection
from meshnode.client.identity import Identity
from meshnode.client.requests import report
from meshnode.client.responses import document
from meshnode.model.errors import MeshnodeError
from meshnode.model.home import Home
from meshnode.node.doctor.case import Case, Reports
from meshnode.node.doctor.findings import UncheckedError, Verdict, Verdicts, fail, ok, shell, warn
from meshnode.node.doctor.stopped import read_reports
from meshnode.node.home_lock import node_pid, pid_in_lock, why_busy
from meshnode.runtime.context import Document
from meshnode.runtime.default_quorum import has_unread_settings
from meshnode.wire.v1.api_pb2 import Report

ANSWER_S = 5.0
SETTLE_S = 2.0
"""For a node that has just started to dial its peers and hear their clocks."""
_POLL_S = 0.05


def check_node(case: Case) -> Verdicts:
    home = case.need_home()
    pid = node_pid(home)
    if pid is None:
        yield fail("The node is not running.", "Start it:", home.command("up"))
        if case.has_key and case.has_trust and case.has_config and case.has_store:
            case.known = read_reports(home)
        return
    if not case.has_key:
        raise UncheckedError(
            "A process has the home, but cannot be asked without node.key.", "keys"
        )
    try:
        case.known = _ask_running(home)
    except MeshnodeError as fault:
        yield _silent(case, pid, fault)
    else:
        case.running = True
        yield _answering(case, case.known.status)


def _ask_running(home: Home) -> Reports:
    with closing(Connection(Identity(home))) as connection:

        def ask(topic: Report.Topic) -> Document:
            return document(connection.call(report(topic), ANSWER_S))

        deadline = time.monotonic() + SETTLE_S
        while time.monotonic() < deadline and not _is_settled(ask(Report.TOPIC_PEERS)):
            time.sleep(_POLL_S)
        status, former = ask(Report.TOPIC_STATUS), ask(Report.TOPIC_PEERS)["former"]
        return Reports(status, former, ask(Report.TOPIC_HELD))


def _is_settled(report: Document) -> bool:
    return all(
        None not in (peer["clock_offset_ms"], peer["lag"])
        if peer["connected"]
        else peer["problem"] != "dialling"
        for peer in report["peers"]
    )


def _silent(case: Case, pid: int, fault: MeshnodeError) -> Verdict:
    if not pid and pid_in_lock(case.home):
        return fail(why_busy(case.home), "Run doctor where the node runs.")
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
    is_there = case.home.api_socket.exists()
    return fail(
        f"The node (pid {pid}) cannot be asked. {fault if is_there else 'It has no socket.'}",
        f"If it is just starting, wait. If not, look in {case.home.log}, and restart it:",
        *case.restart(),
    )


def _answering(case: Case, status: Document) -> Verdict:
    running = f"{status['name']} runs meshnode {status['version']} as pid {status['pid']}"
    if status["version"] != __version__:
        return warn(f"{running}, but {__version__} is installed.", "Restart it:", *case.restart())
    if _has_newer_config(case.home):
        detail = f"{running}, but config.toml was saved after it started, and is not in force."
        return warn(detail, "Once the config check passes, restart it:", *case.restart())
    return ok(f"{running}.")


def _has_newer_config(home: Home) -> bool:
    """No restart would cure a time that lies in the future."""
    return has_unread_settings(home) and home.config.stat().st_mtime <= time.time()
