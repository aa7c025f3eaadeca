"""Measures meshnode beside etcd and NATS JetStream. With no PARTS, it runs them all."""

from pathlib import Path

import click
import uvloop
from rich.console import Console

from meshnode import MeshnodeError
from tests.bench.report import tables
from tests.bench.run import PARTS, run
from tests.bench.servers import BenchError, missing_programs
from tests.bench.sizes import Sizes
from tests.scratch import isolate
from tests.search import model


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--rounds", type=click.IntRange(1), default=Sizes.rounds, show_default=True)
@click.option("--memories", type=click.IntRange(100), default=Sizes.memories, show_default=True)
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="build")
@click.pass_context
def main(context, parts, rounds, memories, out):
    parts = parts or PARTS
    if "comparison" in parts and (missing := missing_programs()):
        raise click.ClickException(
            f"The comparison needs {' and '.join(missing)}. On Debian or Ubuntu, run:"
            " apt-get install etcd-server nats-server"
        )
    isolate(context)
    if "memory" in parts and not model.model_folder():
        raise click.ClickException(f"The memory part needs {model.WANTED}.")
    try:
        results = uvloop.run(run(parts, Sizes(rounds, memories=memories), out))
    except (BenchError, MeshnodeError) as fault:
        raise click.ClickException(str(fault)) from None
    Console(width=110).print(*tables(results), f"The figures are in {out / 'bench.json'}.")


main(prog_name="python -m tests.bench")
