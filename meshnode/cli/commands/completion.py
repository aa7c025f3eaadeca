"""`completion`: the script for each shell, and the suggestions that the script asks for."""

import os
import signal
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NoReturn

import click
from click.shell_completion import (
    BashComplete,
    CompletionItem,
    FishComplete,
    ShellComplete,
    ZshComplete,
    split_arg_string,
)

from meshnode.cli import COMPLETION_VARIABLE
from meshnode.cli.context import CommandContext, Document, has_url
from meshnode.cli.lazy import pb, results
from meshnode.cli.options import choice, command
from meshnode.model.home import Home

# Bash splits COMP_WORDS at each colon, so click's own script cannot complete ai:bob.
_BASH = """\
%(complete_func)s() {
    local kind value
    COMPREPLY=()
    while IFS=, read -r kind value; do
        case $kind in
            dir) compopt -o dirnames ;;
            file) compopt -o default ;;
            plain) COMPREPLY+=("$value") ;;
        esac
    done < <(env COMP_WORDS="${COMP_LINE:0:COMP_POINT}" COMP_CWORD="$2" \\
        %(complete_var)s=bash_complete "${1/#\\~\\//$HOME/}" 2>/dev/null)
    return 0
}

complete -F %(complete_func)s %(prog_name)s
"""

_NODE_TIMEOUT_S = 1.0
"""The longest wait for the node, so that a hung node does not hang the shell."""

Suggest = Callable[[click.Context, str], list[CompletionItem]]


class _Completer(ShellComplete):
    def get_completions(self, args: list[str], incomplete: str) -> list[CompletionItem]:
        """Puts back the `--option=` that click strips, so that each item is a whole word."""
        _add_suggestions(self.cli, args)
        option, equals, _ = incomplete.partition("=")
        items = super().get_completions(args, incomplete)
        for item in items:
            if equals and option.startswith("-") and item.type == "plain":
                item.value = f"{option}={item.value}"
        return items


class _Bash(_Completer, BashComplete):
    """COMP_WORDS is the line up to the cursor, and COMP_CWORD the part that bash will replace."""

    source_template = _BASH

    def get_completion_args(self) -> tuple[list[str], str]:
        # The added _ keeps an empty last word, after a trailing space, from being dropped.
        *words, last = split_arg_string(os.environ["COMP_WORDS"] + "_")
        return words[1:], last[:-1]

    def format_completion(self, item: CompletionItem) -> str:
        word = self.get_completion_args()[1]
        kept = word.removesuffix(os.environ["COMP_CWORD"])
        return f"{item.type},{item.value.removeprefix(kept)}"


class _Zsh(_Completer, ZshComplete):
    pass


class _Fish(_Completer, FishComplete):
    pass


_SHELLS: dict[str, type[_Completer]] = {"bash": _Bash, "zsh": _Zsh, "fish": _Fish}


@command()
@click.argument("shell", type=choice(_SHELLS))
def completion(context: CommandContext, shell: str) -> None:
    """Print the script that makes a shell complete this command.

    \b
    bash, in ~/.bashrc:                   eval "$(meshnode completion bash)"
    zsh, in ~/.zshrc after compinit:      eval "$(meshnode completion zsh)"
    fish, in ~/.config/fish/config.fish:  meshnode completion fish | source
    """
    script = _completer(click.get_current_context().find_root().command, shell).source()
    context.show({"shell": shell, "script": script}, script.rstrip("\n"))


def answer(root: click.Command, instruction: str) -> None:
    """Prints suggestions. Errors are dropped, since they would garble the line being typed."""
    with suppress(Exception):
        shell, _, wanted = instruction.partition("_")
        completer = _completer(root, shell)
        text = completer.source() if wanted == "source" else completer.complete()
        sys.stdout.buffer.write(os.fsencode(text) + b"\n")


def _completer(root: click.Command, shell: str) -> _Completer:
    return _SHELLS[shell](root, {"obj": CommandContext()}, "meshnode", COMPLETION_VARIABLE)


def _add_suggestions(command: click.Command, words: Collection[str]) -> None:
    """Attaches suggesters to the commands that `words` name, without loading any others."""
    for parameter in command.params:
        if suggest := _suggester(command, parameter):
            parameter.shell_complete = suggest  # type: ignore[method-assign,assignment]
    if isinstance(command, click.Group):
        ctx = click.Context(command)
        for name in command.list_commands(ctx):
            if name in words and (inner := command.get_command(ctx, name)):
                _add_suggestions(inner, words)


def _suggester(command: click.Command, parameter: click.Parameter) -> Suggest | None:
    is_argument = isinstance(parameter, click.Argument)
    if parameter.metavar == "DIR":
        return lambda _, prefix: [CompletionItem(prefix, "dir")]
    if parameter.metavar in ("FILE", "-- COMMAND...") or (
        is_argument and parameter.name in ("file", "card", "token")
    ):
        return lambda _, prefix: [CompletionItem(prefix, "file")]
    if is_argument and parameter.name == "name" and command.name in ("allow", "remove", "revoke"):
        return _peers
    return {"to": _agents, "agent_id": _own_agents, "agent": _own_agents}.get(parameter.name or "")


def _peers(ctx: click.Context, prefix: str) -> list[CompletionItem]:
    names = (peer["name"] for peer in _report(ctx.obj, "peers"))
    return [CompletionItem(name) for name in names if name.startswith(prefix)]


def _agents(ctx: click.Context, prefix: str) -> list[CompletionItem]:
    ids = (a["agent_id"] for a in _report(ctx.obj, "agents") if a["agent_type"] != "doctor")
    return [CompletionItem(agent) for agent in ids if agent.startswith(prefix)]


def _own_agents(ctx: click.Context, prefix: str) -> list[CompletionItem]:
    home = Home.locate(ctx.obj.folder)
    return [item for item in _agents(ctx, prefix) if home.agent_key(item.value).exists()]


def _report(context: CommandContext, topic: str) -> list[Document]:
    """Lists peers or agents from a running local node only: a Tab must use no store or network."""
    if has_url() and not context.folder:
        return []
    request = pb.Request(report=pb.Report(topic=f"TOPIC_{topic.upper()}"))
    signal.signal(signal.SIGALRM, _raise_timeout)
    signal.setitimer(signal.ITIMER_REAL, _NODE_TIMEOUT_S)
    try:
        return list(results.document(context.call_local(request))[topic])
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _raise_timeout(*_: object) -> NoReturn:
    raise TimeoutError
