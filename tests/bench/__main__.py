"""Measures meshnode beside release 1, etcd, NATS and Redis. With no PARTS, it runs them all."""

from pathlib import Path

import click
import uvloop
from rich.console import Console

from meshnode import MeshnodeError
from tests.bench.report import tables
from tests.bench.run import PARTS, run
from tests.bench.servers import BenchError, missing_programs
from tests.bench.sizes import Sizes
from tests.bench.systems import NAMES
from tests.scratch import isolate
from tests.search import model

_HOW_TO_INSTALL = """\
On Debian 13, run: apt-get install etcd-server nats-server redis-server
Debian 12's Redis is too old. There, run:
    apt-get install etcd-server nats-server
    micromamba create --prefix build/redis -c conda-forge redis-server
Or leave a system out, with --systems."""


def _parse_systems(context, option, text):
    """Every ratio is meshnode's, so it is always measured."""
    chosen = {"meshnode", *text.split(",")}
    if unknown := chosen - set(NAMES):
        raise click.BadParameter(f"{min(unknown)!r} is not one of {', '.join(NAMES)}.")
    return [name for name in NAMES if name in chosen]


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--systems", default=",".join(NAMES), callback=_parse_systems, show_default=True)
@click.option("--rounds", type=click.IntRange(1), default=Sizes.rounds, show_default=True)
@click.option("--messages", type=click.IntRange(20), default=Sizes.messages, show_default=True)
@click.option("--load-s", type=click.FloatRange(0.1), default=Sizes.load_s, show_default=True)
@click.option("--memories", type=click.IntRange(100), default=Sizes.memories, show_default=True)
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="build")
@click.pass_context
def main(context, parts, systems, out, **sizes):
    parts = parts or PARTS
    if "comparison" in parts and (missing := missing_programs(systems)):
        raise click.ClickException(
            f"The comparison needs {' and '.join(missing)}.\n{_HOW_TO_INSTALL}"
        )
    isolate(context)
    if "memory" in parts and not model.model_folder():
        raise click.ClickException(f"The memory part needs {model.WANTED}.")
    try:
        results = uvloop.run(run(parts, Sizes(**sizes), out, systems))
    except (BenchError, MeshnodeError) as fault:
        raise click.ClickException(str(fault)) from None
    Console(width=160).print(*tables(results), f"The figures are in {out / 'bench.json'}.")


main(prog_name="python -m tests.bench")
