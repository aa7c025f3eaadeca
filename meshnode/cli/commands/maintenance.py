"""`verify`, `rebuild`, `backup` and `restore`."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from meshnode.cli.context import CommandContext, Document
from meshnode.cli.lazy import homes, pb, table
from meshnode.cli.options import command
from meshnode.cli.output import Progress, echo, echo_err, warn
from meshnode.model.errors import MeshnodeError
from meshnode.model.names import LogName, fingerprint, origin_of
from meshnode.model.text import counted

if TYPE_CHECKING:
    from meshnode.record.integrity import Flaw

MAX_LISTED_FLAWS = 1000


@command()
def verify(context: CommandContext) -> None:
    """Check every chain, signature and body. What is damaged is fetched again from a peer."""
    from meshnode.features.registry import REGISTRY
    from meshnode.record.repair.verify import Findings, verify_store
    from meshnode.trust.local import LocalTrust

    home = context.home
    # These two raise if the key, the configuration or the list of trusted peers is damaged.
    homes.card_of(home)
    LocalTrust.load(home.trust)
    found = (
        verify_store(home.store, REGISTRY, _progress("Verified"))
        if home.store.exists()
        else Findings()
    )
    result = {
        "ok": not found.flaws and not found.faults,
        "logs": found.logs,
        "entries": found.entries,
        "signatures": found.signatures,
        "damaged_count": len(found.flaws),
        "damaged": [_describe_flaw(log, flaw) for log, flaw in found.flaws[:MAX_LISTED_FLAWS]],
        "faults": found.faults,
    }
    context.show(result, lambda: _print_findings(result))
    if found.faults:
        echo_err(
            f"error: the store's file is damaged. Stop the node and run"
            f" `{home.command('rebuild')}`. If that does not cure it, move store.db and"
            " store.db-wal away: at its next start the node fetches all that its peers hold."
        )
    elif found.flaws:
        _report_damage(context, found.flaws)
        echo_err(
            "error: the damaged entries are not shown or passed on. While the node runs, it fetches"
            " them again from any peer that has them. Verify again after that."
        )
    sys.exit(0 if result["ok"] else 1)


@command()
def rebuild(context: CommandContext) -> None:
    """Rebuild the inboxes and other views from the logs. The node must be stopped."""
    from meshnode.node.recovery import rebuild_views

    count = rebuild_views(context.home, _progress("Read"))
    text = f"Rebuilt the views from {counted(count, 'entry', 'entries')}. Old cursors start over."
    context.show({"entries": count}, text)


@command()
@click.argument("file")
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def backup(context: CommandContext, file: str, force: bool) -> None:
    """Write the node's keys, settings and store to one file, while it runs or not."""
    from meshnode.node.recovery import back_up

    target = Path(file).expanduser().absolute()
    back_up(context.home, target, overwrite=force)
    size = target.stat().st_size
    text = f"Wrote {target} ({size:,} bytes). It holds this node's keys and mail: keep it secret."
    context.show({"path": str(target), "bytes": size}, text)


@command()
@click.argument("file")
def restore(context: CommandContext, file: str) -> None:
    """Make a node from a backup, in an empty home. Peers then supply what is newer."""
    from meshnode.node import recovery

    home = context.home
    recovery.restore(Path(file).expanduser(), home)
    card = homes.card_of(home)
    context.show(
        {"name": card.name, "fingerprint": fingerprint(card.key), "home": str(home.path)},
        f"Restored {card.name} in {home.path}. Make sure that the original does not run too, and"
        f" repeat any local `peer remove`, `peer allow` or `agents token --revoke` made since.\n"
        f"Start it: {home.command('up')}",
    )


def _report_damage(context: CommandContext, flaws: Sequence[tuple[LogName, "Flaw"]]) -> None:
    """Tells the node which entries are damaged, so that it hides them and fetches them again."""
    from meshnode.wire.v1.log_pb2 import Mark

    for start in range(0, len(flaws), 100):
        marks = [Mark(log=log, position=flaw.position) for log, flaw in flaws[start : start + 100]]
        try:
            context.call(table.INSPECT, pb.Inspect(entries=marks), even_stopped=True)
        except (MeshnodeError, OSError) as fault:
            warn(f"the node could not be told of the damage: {fault}")
            return


def _describe_flaw(log: LogName, flaw: "Flaw") -> Document:
    origin = fingerprint(origin_of(log))
    return {
        "origin": origin,
        "log": log[-16:].hex(),
        "position": flaw.position,
        "part": flaw.part.value,
    }


def _print_findings(result: Document) -> None:
    for each in result["damaged"][:20]:
        where = f"entry {each['position']} of log {each['log']}, by node {each['origin']}"
        echo(f"Damaged: the {each['part']} of {where}")
    for fault in result["faults"]:
        echo(f"Damaged: {fault}")
    checked = (
        f"{counted(result['entries'], 'entry', 'entries')} and"
        f" {counted(result['signatures'], 'signature')} in {counted(result['logs'], 'log')}"
    )
    problems = result["damaged_count"] + len(result["faults"])
    echo(f"Checked {checked}: {counted(problems, 'problem') if problems else 'all sound'}.")


def _progress(verb: str) -> Callable[[int, int], None]:
    progress = Progress()
    return lambda done, total: progress.report(
        f"{verb} {done:,} of {max(done, total):,} entries..."
    )
