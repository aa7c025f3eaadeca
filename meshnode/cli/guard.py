"""`pause` and `resume`."""

from collections.abc import Callable

import click

from meshnode.cli.invocation import Document, Invocation, command


def _whom(function: Callable[..., None]) -> Callable[..., None]:
    host = click.option(
        "--host", is_flag=True, help="Every agent here. The default if none is named."
    )
    return click.argument("agent", required=False)(host(function))


@command()
@_whom
def pause(invocation: Invocation, agent: str | None, host: bool) -> None:
    """Let mail start no turns for an agent, or on this host. It is still stored and readable."""
    result = _change(invocation, agent, host, resume=False)
    name = result["agent_id"]
    again = invocation.home.command(f"resume {f'--agent-id {name}' if name else '--host'}")
    invocation.show(
        result, f"{name or 'This host'} is paused. Work under way is not ended. To go on: {again}"
    )


@command()
@_whom
def resume(invocation: Invocation, agent: str | None, host: bool) -> None:
    """End a pause, and renew the loop guard's budgets."""
    result = _change(invocation, agent, host, resume=True)
    name, others = result["agent_id"], ", ".join(result["paused_agents"])
    text = f"{name or 'This host'} is resumed, with fresh budgets."
    if result["paused"]:
        text += f" The whole host is still paused: {invocation.home.command('resume --host')}"
    elif others and not name:
        text += f" These were paused by name, and still are: {others}"
    invocation.show(result, text)


def _change(invocation: Invocation, agent: str | None, host: bool, resume: bool) -> Document:
    from meshnode.client.identity import named_agent
    from meshnode.wire.v1.api_pb2 import Pause, Request

    named = {agent, invocation.agent_id} - {None}
    if len(named) + host > 1:
        raise click.UsageError("Name one agent, or give --host.")
    name = "" if host else named_agent(next(iter(named), None))
    return invocation.call_running_or_not(Request(pause=Pause(agent_id=name, resume=resume)))
