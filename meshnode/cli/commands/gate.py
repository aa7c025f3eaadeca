"""`gate`: the acceptance gate."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from meshnode.cli.context import CommandContext, Document
from meshnode.cli.options import choice, command, duration, group
from meshnode.cli.output import echo, echo_err, print_table
from meshnode.model.errors import excerpt
from meshnode.model.globs import split_list
from meshnode.model.text import safe_line

if TYPE_CHECKING:
    from meshnode.gate.checks import StepRecord
    from meshnode.gate.drivers.driver import Driver

_TIMEOUT_S = 180.0
_TIMEOUT_WITH_AGENTS_S = 900.0


@group
def gate() -> None:
    """Prove on a throwaway mesh that agents can coordinate, and leave evidence."""


@command(gate)
@click.option(
    "--driver",
    type=choice(("local", "netns", "ssh")),
    help="Processes on loopback (the default), network namespaces, or other hosts.",
)
@click.option(
    "--inventory",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The hosts for ssh: TOML, or what `terraform output -json` prints.",
)
@click.option("--only", multiple=True, metavar="NAME", help="Run only these scenarios.")
@click.option("--agent-command", metavar="CMD", help="A real agent, in place of the scripted ones.")
@click.option("--timeout", type=duration, metavar="S", help="For each step. [3m; 15m with agents]")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    required=True,
    metavar="DIR",
    help="A new folder for the evidence.",
)
def run(
    context: CommandContext,
    driver: str | None,
    inventory: Path | None,
    only: tuple[str, ...],
    agent_command: str | None,
    timeout: float | None,
    out: Path,
) -> None:
    """Start four nodes, run the scenarios and clean up. Exits 0 only if all passed."""
    import asyncio

    from meshnode.gate.evidence import Evidence
    from meshnode.gate.mesh import Mesh
    from meshnode.gate.runner import GateRun

    if agent_command is not None and not agent_command.strip():
        raise click.UsageError("--agent-command is empty. Give a command, or leave it out.")
    if timeout == 0:
        raise click.UsageError("--timeout must be more than 0.")
    timeout_s = timeout or (_TIMEOUT_WITH_AGENTS_S if agent_command else _TIMEOUT_S)
    mesh, names = Mesh(_driver(driver, inventory), agent_command), _scenario_names(only)
    write = echo_err if context.json else echo
    gate_run = GateRun(mesh, names, timeout_s, Evidence(out), lambda step: write(_progress(step)))
    summary = asyncio.run(gate_run.run())
    context.show(summary, _summary_text(summary, out, is_partial=bool(only)))
    if not summary["overall_pass"]:
        first = next(each for each in summary["steps"] + summary["scenarios"] if each["error"])
        echo_err(safe_line(f"error: {first['name']} failed. {first['error']}"))
        sys.exit(1)


@command(gate, "list")
def list_scenarios(context: CommandContext) -> None:
    """Show the scenarios."""
    from meshnode.gate.scenarios import SCENARIOS

    rows = [(each.name, each.about) for each in SCENARIOS]
    result = {"scenarios": [{"name": name, "about": about} for name, about in rows]}
    context.show(result, lambda: print_table(("scenario", "shows that"), rows))


@gate.command(hidden=True)
def host() -> None:
    """What the gate runs on each host. Its protocol is private to one version."""
    from meshnode.gate.host.server import serve

    serve()


def _driver(name: str | None, inventory: Path | None) -> "Driver":
    from meshnode.gate.drivers.local import LocalDriver
    from meshnode.gate.drivers.netns import NetnsDriver
    from meshnode.gate.drivers.ssh import SshDriver, read_inventory

    if (name == "ssh") != (inventory is not None):
        raise click.UsageError("--driver ssh and --inventory FILE go together. Give both or none.")
    if inventory:
        return SshDriver(read_inventory(inventory))
    return NetnsDriver() if name == "netns" else LocalDriver()


def _scenario_names(only: Sequence[str]) -> list[str]:
    from meshnode.gate.scenarios import SCENARIOS
    from meshnode.model.toml_files import did_you_mean

    known = [each.name for each in SCENARIOS]
    names = [name.lower().replace("_", "-") for name in split_list(only)]
    if only and not names:
        raise click.UsageError("--only is empty. `meshnode gate list` shows the scenarios.")
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known) or "`meshnode gate list` shows them."
            raise click.UsageError(f"There is no scenario {excerpt(name)}. {hint}")
    return names


def _progress(record: "StepRecord") -> str:
    figures = ", ".join(f"{name} {value}" for name, value in record.measured.items())
    line = f"{record.outcome:7} {record.name:18} {record.seconds:5.1f} s  {record.error or figures}"
    return safe_line(line.rstrip())


def _summary_text(summary: Document, out: Path, is_partial: bool) -> str:
    scenarios = summary["scenarios"]
    left_out = [] if is_partial else summary["not_covered"]
    chosen = "chosen " if is_partial else ""
    return (
        "".join(f"\nNot covered: {each['name']}, since {each['why']}." for each in left_out)
        + f"\nThe gate {'passed' if summary['overall_pass'] else 'FAILED'}:"
        f" {sum(each['pass'] for each in scenarios)} of {len(scenarios)} {chosen}scenarios passed."
        f" Evidence: {out / 'index.html'}"
    )
