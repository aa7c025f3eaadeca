"""`agents token`."""

import click

from meshnode.cli.invocation import Document, Invocation, command, say, tell


@command()
@click.option("--operator", is_flag=True, help="A key that acts as any agent of this node.")
@click.option("--list", "listing", is_flag=True, help="List the keys in force.")
@click.option("--revoke", metavar="ID", help="End a key at once, with its open streams.")
def token(invocation: Invocation, operator: bool, listing: bool, revoke: str | None) -> None:
    """Make, list or revoke API keys for HTTP."""
    from meshnode.client.requests import label
    from meshnode.model.names import check_agent_id
    from meshnode.wire.v1.api_pb2 import ChangeToken, Request

    def call(action: str, **fields: str) -> Document:
        change = ChangeToken(action=action, **fields)
        return invocation.call_running_or_not(Request(change_token=change))

    if listing and revoke is not None:
        raise click.UsageError("Give --list or --revoke, not both.")
    if operator and invocation.agent_id is not None:
        raise click.UsageError("An operator key has no agent. Give --operator or --agent-id.")
    if revoke is not None:
        result = call("ACTION_REVOKE", id=label("id", revoke))
        invocation.show(result, f"API key {result['id']}, of {_owner(result)}, is revoked.")
    elif listing:
        only = invocation.agent_id
        found = call("ACTION_LIST", agent_id="" if only is None else check_agent_id(only))
        tokens = [each for each in found["tokens"] if each["operator"] or not operator]
        invocation.show({"tokens": tokens}, lambda: _print_tokens(invocation, tokens))
    else:
        result = call("ACTION_MAKE", agent_id="" if operator else invocation.agent().agent_id)
        invocation.show(result, result["token"])
        revocation = invocation.home.command(f"agents token --revoke {result['id']}")
        tell(f"This key acts as {_owner(result)}, and is shown only now. To end it: {revocation}")


def _owner(token: Document) -> str:
    return str(token["agent_id"] or "the operator")


def _print_tokens(invocation: Invocation, tokens: list[Document]) -> None:
    from meshnode.cli.tables import print_table

    if tokens:
        rows = ((each["id"], _owner(each), each["created_at"]) for each in tokens)
        print_table(("id", "acts as", "made"), rows)
    else:
        say(f"No API keys. Make one: {invocation.home.command('agents token --agent-id ID')}")
