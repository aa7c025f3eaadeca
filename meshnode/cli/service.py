"""`service`: the node as a service of the user's systemd or launchd."""

from typing import TYPE_CHECKING

import click

from meshnode.cli.invocation import Document, Invocation, command, common_options

if TYPE_CHECKING:
    from meshnode.node.supervisors import Supervisor

_dry_run = click.option("--dry-run", is_flag=True, help="Show the changes, and make none.")


@click.group()
@common_options
def service() -> None:
    """Have systemd or launchd keep the node running."""


@command(service)
@_dry_run
def install(invocation: Invocation, dry_run: bool) -> None:
    """Start the node now, at each login, and after a crash. Safe to repeat.

    A node that is already running is restarted under the service.
    """
    from meshnode.cli.node import made_home
    from meshnode.node.supervisors import SupervisorError
    from meshnode.node.user_service import UserService

    home = invocation.home
    own = UserService(home)
    supervisor, text = own.supervisor, own.planned()
    result = {**_described(supervisor, dry_run), "changed": text != own.installed()}
    try:
        supervisor.check()
    except SupervisorError as error:
        refusal = (
            f"{error} Nothing was changed. Log in as this user and try again, or start the node"
            f" without a service: {home.command('up')}"
        )
        if not dry_run:
            raise SupervisorError(refusal) from None
        warnings = [refusal]
    else:
        warnings = supervisor.warnings()
    if dry_run:
        verb = "Would write" if result["changed"] else "Would keep"
        result |= {"started": False, "text": text, "warnings": warnings}
        invocation.show(result, f"{verb} {supervisor.file}:\n\n{text.rstrip()}")
        return
    made_home(invocation)
    started = own.install()
    invocation.show(
        {**result, "started": started, "text": text, "warnings": warnings},
        f"The node in {home.path} {'now' if started else 'already'} runs under"
        f" {supervisor.title}, as {supervisor.name}.\n"
        f"{'Wrote' if result['changed'] else 'Kept'} {supervisor.file}\n"
        f"`up` and `down` start and stop it there. To undo: {home.command('service uninstall')}",
    )


@command(service)
@_dry_run
def uninstall(invocation: Invocation, dry_run: bool) -> None:
    """Stop the service and remove it. The home stays."""
    from meshnode.node.user_service import UserService

    home = invocation.home
    own = UserService(home)
    own.check_ours()
    supervisor, found = own.supervisor, own.installed() is not None
    warnings = own.uninstall() if found and not dry_run else []
    if not found:
        text = f"No service is installed for {home.path}."
    elif dry_run:
        text = f"Would stop {supervisor.name}, and remove {supervisor.file}"
    else:
        text = (
            f"Removed {supervisor.file}\n"
            f"The home is untouched. To run the node without a service: {home.command('up')}"
        )
    result = {**_described(supervisor, dry_run), "changed": found, "warnings": warnings}
    invocation.show(result, text)


def _described(supervisor: "Supervisor", dry_run: bool) -> Document:
    return {
        "supervisor": supervisor.title,
        "service": supervisor.name,
        "file": str(supervisor.file),
        "dry_run": dry_run,
    }
