"""Checks the store as `meshnode verify` does, but for a few seconds at most."""

import time

from meshnode.features.registry import REGISTRY
from meshnode.model.errors import StorageError
from meshnode.model.home import Home
from meshnode.model.text import counted, listed
from meshnode.node.doctor.context import CheckContext
from meshnode.node.doctor.findings import (
    Finding,
    Findings,
    count_entries,
    fail,
    ok,
    shell,
    skipped,
)
from meshnode.record.offline import read_format
from meshnode.record.repair import verify
from meshnode.record.sqlite.database import latest_format
from meshnode.record.sqlite.version import check_sqlite

READ_S = 3.0


class _TooLongError(Exception):
    pass


def check_store(context: CheckContext) -> Findings:
    home = context.require_home()
    try:
        check_sqlite()
    except StorageError as fault:
        version_of = shell("python3", "-c", "import sqlite3; print(sqlite3.sqlite_version)")
        yield fail(str(fault), "To see which SQLite a Python has:", version_of)
        return
    try:
        version, latest = read_format(home.store), latest_format(REGISTRY.steps)
        if 0 < version <= latest:
            found = _verify_briefly(home)
            context.has_store = True
            yield _store_finding(context, found)
        elif version > latest:
            yield fail(
                f"The store has format {version}, and this meshnode reads {latest}.",
                "Upgrade meshnode to the version that wrote it. The store is unharmed.",
            )
        else:
            yield skipped("There is no store yet.", "The node makes it at its next start.")
    except _TooLongError:
        context.has_store = True
        yield skipped(
            f"The store opens, but could not be read in full within {READ_S:g} s.",
            "To check every entry:",
            home.command("verify"),
        )
    except StorageError as fault:
        yield _unusable(context, fault)


def _verify_briefly(home: Home) -> verify.Findings:
    deadline = time.monotonic() + READ_S

    def give_up_in_time(done: int, total: int) -> None:
        if done < total and time.monotonic() > deadline:
            raise _TooLongError

    return verify.verify_store(home.store, REGISTRY, give_up_in_time)


def _store_finding(context: CheckContext, found: verify.Findings) -> Finding:
    home = context.home
    if found.faults:
        down, up = context.restart_commands()
        return fail(
            f"The store's file or its views are damaged: {listed(found.faults)}.",
            "Check the disk, and make the views anew. If that does not cure it, move store.db and"
            " store.db-wal away, and peers fill the store again.",
            *(down, home.command("rebuild"), up),
        )
    if found.flaws:
        return fail(
            f"Damage was found in {counted(len(set(found.flaws)), 'place')} in the logs.",
            "Check the disk. This has the node fetch sound copies from its peers, while it runs:",
            home.command("verify"),
        )
    return ok(f"Every chain, signature and body is sound, in {count_entries(found.entries)}.")


def _unusable(context: CheckContext, fault: StorageError) -> Finding:
    """Advises replacing the store only if it is damaged, not for a full disk or a wrong mode."""
    home = context.home
    if not any(sign in str(fault) for sign in ("the store is damaged", "another program")):
        return fail(str(fault), "Mend the permissions and disk findings, and run doctor again.")
    aside = home.path / time.strftime("damaged-%Y%m%dT%H%M%SZ", time.gmtime())
    down, up = context.restart_commands()
    return fail(
        str(fault),
        "Check the disk, and set the store aside. Peers fill a new one. What no peer holds comes"
        " back only from a backup.",
        # One line, so that nothing is moved from under a node that has not stopped.
        f"{down} && mkdir {shell(aside)} && mv {shell(home.store)}* {shell(aside)} && {up}",
    )
