"""`init`, `serve`, `up`, `down` and `service`: making, starting and stopping a node."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from meshnode.cli.context import CommandContext, Document
from meshnode.cli.lazy import homes, pb, table
from meshnode.cli.options import command, dry_run_option, group
from meshnode.cli.output import warn
from meshnode.model.errors import ConflictError, InvalidError
from meshnode.model.globs import split_list
from meshnode.model.home import Home
from meshnode.model.names import check_node_name, fingerprint

if TYPE_CHECKING:
    from meshnode.node.init_systems import InitSystem


@command()
@click.option("--name", help="What people call this node.  [default: the host's name]")
@click.option("--listen", metavar="H:P|off", help="Where peers connect.  [default: 0.0.0.0:9077]")
@click.option("--advertise", metavar="H:P", multiple=True, help="Where peers dial, if elsewhere.")
@click.option("--http", metavar="H:P|off", help="Where REST is served.  [default: 127.0.0.1:9078]")
@click.option("--allow-plain-http", is_flag=True, help="Serve it without TLS even off loopback.")
@click.option("--quorum", metavar="W", type=int, help="[default: 2, or 1 until there is a peer]")
def init(
    context: CommandContext,
    name: str | None,
    listen: str | None,
    advertise: Sequence[str],
    http: str | None,
    allow_plain_http: bool,
    quorum: int | None,
) -> None:
    """Make a node's home: its key and its config.toml."""
    from meshnode.model.addresses import dialable
    from meshnode.node.config import HTTP_PORT, Config, check_quorum, parse_listen

    settings: dict[str, Any] = {}
    if name is not None:
        settings["name"] = check_node_name(name.strip())
    if listen is not None:
        settings["listen"] = parse_listen(listen)
    if advertise:
        settings["advertise"] = dialable(split_list(advertise))
    if http is not None:
        settings["http_listen"] = parse_listen(http, HTTP_PORT)
    if allow_plain_http:
        settings["http_allow_plain"] = True
    if quorum is not None:
        settings["quorum"] = check_quorum(quorum)

    home = context.home
    homes.check_owner(home)
    existed = home.node_key.exists()
    if home.config.exists():
        config = Config.load(home.config)
        if differing := [key for key, value in settings.items() if getattr(config, key) != value]:
            raise ConflictError(
                f"{home.path} already has a node, {config.name}, with another"
                f" {' and '.join(differing).replace('http_', 'http.')}. Nothing was changed. Edit"
                f" {home.config}, or use another --home."
            )
    homes.make_home(home, Config(**settings))
    result = {**_describe_node(home), "created": not existed, "warnings": _http_warnings(home)}
    context.show(
        result,
        f"{result['name']} {'already exists, unchanged,' if existed else 'was made'}"
        f" in {home.path}\n"
        f"Fingerprint: {result['fingerprint']}\nStart it with: {home.command('up')}",
    )


@command()
@click.option("--quiet", is_flag=True, help="Write only to node.log.")
def serve(context: CommandContext, quiet: bool) -> None:
    """Run the node in the foreground, until SIGTERM or Ctrl-C."""
    from meshnode.node import process

    def on_ready(listening: Document) -> None:
        if not quiet:
            result = {**_describe_node(context.home), "url": listening["url"]}
            context.show(result, _running_text(result))

    process.serve(ensure_home(context), on_ready, to_stderr=not quiet)


@command()
def up(context: CommandContext) -> None:
    """Start the node in the background, or as its service, and return when it answers."""
    from meshnode.node.user_service import UserService

    home = ensure_home(context)
    started, warnings = UserService(home).up()
    status = table.STATUS.decode(context.call_local(table.STATUS.encode(pb.Report())))
    live = {key: status.get(key) for key in ("name", "fingerprint", "listen", "addresses", "pid")}
    result = {**live, "url": status["url"], "home": str(home.path), "started": started}
    context.show(result, _running_text(result, "running" if started else "already running"))
    for warning in filter(None, (*warnings, homes.network_warning(home), *status["alerts"])):
        warn(warning)


@command()
def down(context: CommandContext) -> None:
    """Stop the node, and return when it has stopped."""
    from meshnode.node.user_service import UserService

    stopped = UserService(context.home).down()
    text = "The node has stopped." if stopped else f"No node was running in {context.home.path}."
    context.show({"stopped": stopped}, text)


def ensure_home(context: CommandContext) -> Home:
    """Returns the home, and first makes it with the defaults of `init` if it does not exist."""
    from meshnode.node.config import Config
    from meshnode.record.sqlite.version import check_sqlite

    homes.check_owner(context.home)
    check_sqlite()
    if not homes.is_initialised(context.home):
        homes.make_home(context.home, Config())
    return context.home


def _describe_node(home: Home) -> Document:
    from meshnode.node.config import Config

    card = homes.card_of(home)
    return {
        "name": card.name,
        "fingerprint": fingerprint(card.key),
        "home": str(home.path),
        "listen": str(Config.load(home.config).listen or "off"),
        "addresses": list(map(str, card.addresses)),
    }


def _http_warnings(home: Home) -> list[str]:
    from meshnode.node.config import Config

    try:
        if settings := Config.load(home.config).http_settings(home):
            settings.check(home.config)
    except InvalidError as fault:
        return [f"The node will not start like this. {fault}"]
    return []


def _running_text(result: Document, state: str = "running") -> str:
    reach = "It does not listen, and only dials out."
    if result["addresses"]:
        reach = f"It listens on {result['listen']}. Peers dial {', '.join(result['addresses'])}."
    http = f"HTTP: {result['url']}" if result["url"] else "It serves no HTTP."
    return f"{result['name']} is {state} in {result['home']}\n{reach}\n{http}"


@group
def service() -> None:
    """Have systemd or launchd keep the node running."""


@command(service)
@dry_run_option
def install(context: CommandContext, dry_run: bool) -> None:
    """Start the node now, at each login, and after a crash. Safe to repeat.

    A node that is already running is restarted under the service.
    """
    from meshnode.node.init_systems import InitSystemError
    from meshnode.node.user_service import UserService

    home = context.home
    unit = UserService(home)
    init_system, text = unit.init_system, unit.planned()
    result = {**_describe_service(init_system, dry_run), "changed": text != unit.installed()}
    try:
        init_system.check()
    except InitSystemError as error:
        refusal = (
            f"{error} Nothing was changed. Log in as this user and try again, or start the node"
            f" without a service: {home.command('up')}"
        )
        if not dry_run:
            raise InitSystemError(refusal) from None
        warnings = [refusal]
    else:
        warnings = init_system.warnings()
    if dry_run:
        verb = "Would write" if result["changed"] else "Would keep"
        result |= {"started": False, "text": text, "warnings": warnings}
        context.show(result, f"{verb} {init_system.file}:\n\n{text.rstrip()}")
        return
    ensure_home(context)
    started = unit.install()
    context.show(
        {**result, "started": started, "text": text, "warnings": warnings},
        f"The node in {home.path} {'now' if started else 'already'} runs under"
        f" {init_system.title}, as {init_system.name}.\n"
        f"{'Wrote' if result['changed'] else 'Kept'} {init_system.file}\n"
        f"`up` and `down` start and stop it there. To undo: {home.command('service uninstall')}",
    )


@command(service)
@dry_run_option
def uninstall(context: CommandContext, dry_run: bool) -> None:
    """Stop the service and remove it. The home stays."""
    from meshnode.node.user_service import UserService

    home = context.home
    unit = UserService(home)
    unit.check_ours()
    init_system, found = unit.init_system, unit.installed() is not None
    warnings = unit.uninstall() if found and not dry_run else []
    if not found:
        text = f"No service is installed for {home.path}."
    elif dry_run:
        text = f"Would stop {init_system.name}, and remove {init_system.file}"
    else:
        text = (
            f"Removed {init_system.file}\n"
            f"The home is untouched. To run the node without a service: {home.command('up')}"
        )
    result = {**_describe_service(init_system, dry_run), "changed": found, "warnings": warnings}
    context.show(result, text)


def _describe_service(init_system: "InitSystem", dry_run: bool) -> Document:
    return {
        "supervisor": init_system.title,
        "service": init_system.name,
        "file": str(init_system.file),
        "dry_run": dry_run,
    }
