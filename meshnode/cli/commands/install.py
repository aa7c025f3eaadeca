"""`install` and `uninstall`, and the `hook` and `mcp` commands that they set up in a CLI."""

import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from meshnode.cli.context import CommandContext, Document
from meshnode.cli.lazy import identity, requests, table
from meshnode.cli.options import choice, command, dry_run_option
from meshnode.cli.output import echo_err, warn
from meshnode.model.errors import InvalidError
from meshnode.model.home import Home
from meshnode.model.names import check_agent_id
from meshnode.runners.agent_clis import AGENT_CLIS

if TYPE_CHECKING:
    from meshnode.runners.install.installation import Installation
    from meshnode.runners.install.plans import Plan

_NEXT_STEPS = {
    "claude": "Start Claude Code there. A session that is already open needs a restart.",
    "codex": (
        "Start Codex there, and trust the new hooks in /hooks: until then it does not run them.\n"
        "Its sandbox may keep shell commands from the node, so the agent should use the MCP tools."
    ),
    "gemini": (
        "Start Gemini CLI there, and trust the folder if it asks. Hooks cannot wake it when it is\n"
        "idle: for that, run it in tmux beside `meshnode watch --tmux-target PANE`."
    ),
}

_cli_argument = click.argument("cli", type=choice(AGENT_CLIS))


@command()
@_cli_argument
@click.option("--project", metavar="DIR", help="The folder to bind.  [default: the current one]")
@click.option("--start", metavar="CMD", help="Starts a session for `wake` mail. '' removes it.")
@dry_run_option
def install(
    context: CommandContext, cli: str, project: str | None, start: str | None, dry_run: bool
) -> None:
    """Bind a folder to an agent, and add the hooks and the MCP server to a CLI."""
    from meshnode.runners.install.plans import plan_install

    agent_id, installation = context.named_agent(), _installation(context, cli)
    folder = _resolve_project_path("." if project is None else project)
    if not folder.is_dir():
        raise InvalidError(f"{folder} is not a folder. Make it, or name another with --project.")

    def planner() -> "Plan":
        return plan_install(installation, agent_id, folder, start and start.strip())

    if not dry_run:
        planner()  # refuse a bad settings file before the agent is registered
        _register(context, agent_id, cli)
    plan, result = _plan_and_apply(installation, planner, dry_run)
    result |= {"agent_id": agent_id, "folder": str(folder), "mcp_server": plan.server}
    acts = "would act" if dry_run else "acts"
    lines = [f"In {folder} and below, {installation.cli.title} {acts} as {agent_id}."]
    lines += _describe_changes(plan, result) or ["Its hooks and MCP server were already in place."]
    context.show(result, "\n".join(lines if dry_run else [*lines, _NEXT_STEPS[cli]]))


@command()
@_cli_argument
@click.option("--project", metavar="DIR", help="The folder to unbind.")
@click.option("--all", "everywhere", is_flag=True, help="Unbind every folder.")
@dry_run_option
def uninstall(
    context: CommandContext, cli: str, project: str | None, everywhere: bool, dry_run: bool
) -> None:
    """Unbind a folder. With the last one, the hooks and the MCP server go too.

    With --agent-id it unbinds that agent's folders, and with no option the nearest bound folder.
    The agent stays registered, and keeps its mail.
    """
    from meshnode.runners.install.plans import plan_uninstall

    if everywhere and project is not None:
        raise click.UsageError("Give --all or --project, but not both.")
    installation = _installation(context, cli)
    agent_id = None if context.agent_id is None else check_agent_id(context.agent_id)
    folder = None if project is None else _resolve_project_path(project)
    plan, result = _plan_and_apply(
        installation,
        lambda: plan_uninstall(installation, agent_id, folder, everywhere=everywhere),
        dry_run,
    )
    result["unbound"] = [{"folder": b.folder, "agent_id": b.agent_id} for b in plan.unbound]
    result["still_bound"] = [{"folder": b.folder, "agent_id": b.agent_id} for b in plan.still_bound]
    verb = "Would unbind" if dry_run else "Unbound"
    lines = [f"{verb} {each.folder} from {each.agent_id}." for each in plan.unbound]
    lines = [*lines, *_describe_changes(plan, result)] or ["There was nothing to remove."]
    if plan.still_bound:
        lines.append("The hooks and the MCP server stay for these folders; --all unbinds them:")
        lines += [f"  {each.folder} ({each.agent_id})" for each in plan.still_bound]
    context.show(result, "\n".join(lines))


@command()
@_cli_argument
@click.option("--wait", is_flag=True, help="Wait until an idle session has mail, and wake it.")
def hook(context: CommandContext, cli: str, wait: bool) -> None:
    """What a CLI runs at each event, with JSON on stdin. `install` sets it up.

    It reports the session's state and announces mail. It exits 0 on any failure of its own.
    """
    from meshnode.runners.hooks.command import run

    os._exit(run(sys.argv[1:]))


def _installation(context: CommandContext, cli: str) -> "Installation":
    from meshnode.runners.install.installation import Installation

    return Installation(AGENT_CLIS[cli], Home.locate(context.folder), context.is_remote)


def _resolve_project_path(given: str) -> Path:
    if not given:
        raise InvalidError("--project is empty. Name a folder, or leave the option out.")
    return Path(os.path.realpath(os.path.expanduser(given)))  # noqa: PTH111


def _register(context: CommandContext, agent_id: str, cli: str) -> None:
    """Registers the agent with the CLI's name as its type, unless this node already has it."""
    if context.is_remote:
        with context.client() as client:
            client.register()
        return
    is_known = context.home.agent_key(agent_id).exists()
    request = requests.register(agent_id, None if is_known else cli).change_agent
    result = context.call(table.REGISTER_AGENT, request, even_stopped=True)
    for warning in result["warnings"]:  # for example, that the agent is on another host too
        warn(warning)


def _plan_and_apply(
    installation: "Installation", planner: Callable[[], "Plan"], dry_run: bool
) -> tuple["Plan", Document]:
    from meshnode.runners.install.plans import apply_plan

    plan, backups = (planner(), []) if dry_run else apply_plan(installation, planner)
    return plan, {
        "cli": installation.cli.name,
        "dry_run": dry_run,
        "changed": bool(plan.edits) or plan.after != plan.before,
        "files": [str(edit.path) for edit in plan.edits],
        "backups": [str(path) for path in backups],
        "warnings": plan.warnings,
    }


def _describe_changes(plan: "Plan", result: Document) -> list[str]:
    from difflib import unified_diff

    if not result["dry_run"]:
        written = [f"Wrote {path}" for path in result["files"]]
        return written + [f"Backup: {path}" for path in result["backups"]]
    lines: list[str] = []
    for edit in plan.edits:
        name = str(edit.path)
        # The diff has no context lines, because they may hold the user's secrets.
        lines += unified_diff(
            edit.before.splitlines(), edit.after.splitlines(), name, name, n=0, lineterm=""
        )
    return lines


@command()
def mcp(context: CommandContext) -> None:
    """Serve MCP on stdin and stdout, for the agent that is named or bound to this folder."""
    import asyncio

    # Let Ctrl-C kill the process outright: the thread that reads stdin would delay a clean exit.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.stdin is None or sys.stdout is None:
        raise InvalidError("MCP needs stdin and stdout, and one is closed. Start it with pipes.")
    if sys.stdin.isatty():
        echo_err("This speaks MCP to a program. To give it to an agent, see `meshnode install -h`.")

    from meshnode.doors.mcp.stdio import serve

    asyncio.run(serve(partial(_mcp_client_arguments, context)))


def _mcp_client_arguments(context: CommandContext) -> dict[str, Any]:
    home = Home.locate(context.folder)
    agent_id = identity.named_agent(context.agent_id) or _bound_agent(home)
    if context.is_remote:
        return {"agent_id": agent_id}
    if not agent_id:
        raise InvalidError(
            "No agent is known for this session. Bind its folder to one with"
            f" `{home.command('install claude|codex|gemini --agent-id ID')}`, and call again. Or"
            " start `meshnode mcp` with --agent-id ID, or with MESHNODE_AGENT."
        )
    return {"agent_id": agent_id, "home": home.path}


def _bound_agent(home: Home) -> str | None:
    from meshnode.runners.bindings import agent_at

    try:
        return agent_at(home, Path.cwd())
    except OSError:  # the folder was removed
        return None
