"""Runs one fault at full size, prints its figures, and exits with 1 on any failure."""

import sys
import time

import click

from tests.faults.disks import can_mount, ext4
from tests.faults.flips import flipped_anywhere
from tests.faults.kills import kills
from tests.faults.power_cuts import power_cuts
from tests.faults.soak import soak
from tests.scratch import isolate

seeded = click.option("--seed", default=1, show_default=True, help="Picks victims and moments.")


@click.group(help=__doc__)
@click.pass_context
def main(context):
    isolate(context)


@main.command("kills")
@click.option("--count", type=click.IntRange(1), default=200, show_default=True)
@seeded
def run_kills(count, seed):
    """SIGKILL and SIGSTOP at random."""
    _run(kills, count, seed)


@main.command("power-cuts")
@click.option("--count", type=click.IntRange(1), default=10, show_default=True)
@seeded
def run_power_cuts(count, seed):
    """All nodes lose what they had not synced, at once."""
    if not can_mount(ext4):
        raise click.ClickException("This needs root, mkfs.ext4, mount and a loop device.")
    _run(power_cuts, count, seed)


@main.command("flips")
@click.option("--count", type=click.IntRange(1), default=20, show_default=True)
@seeded
def run_flips(count, seed):
    """Rounds of bytes flipped at random offsets in one store."""
    _run(flipped_anywhere, count, seed)


@main.command("soak")
@click.option("--minutes", type=click.FloatRange(0.1), default=20.0, show_default=True)
@seeded
def run_soak(minutes, seed):
    """Steady load, with flat memory and descriptor counts."""
    _run(soak, round(60 * minutes), seed)


def _run(fault, size, seed):
    began = time.monotonic()
    findings = fault(size, seed)
    findings.figures |= {"seed": seed, "took": f"{time.monotonic() - began:.0f} s"}
    print(findings)
    sys.exit(1 if findings.failures else 0)


main(prog_name="python -m tests.faults")
