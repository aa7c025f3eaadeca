"""`completion`: the script for a shell, and the answers to that script's questions."""

import os
import sys
from contextlib import suppress
from typing import Any

import click
from click.shell_completion import (
    BashComplete,
    CompletionItem,
    FishComplete,
    ShellComplete,
    ZshComplete,
    split_arg_string,
)

from meshnode.cli.arguments import choice
from meshnode.cli.entry import COMPLETE
from meshnode.cli.invocation import Invocation, command
from meshnode.cli.suggestions import equip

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


class _Shell(ShellComplete):
    def get_completions(self, args: list[str], incomplete: str) -> list[CompletionItem]:
        """Each item is a whole word, with the `--option=` that click takes off."""
        equip(self.cli, args)
        option, equals, _ = incomplete.partition("=")
        items = super().get_completions(args, incomplete)
        for item in items:
            if equals and option.startswith("-") and item.type == "plain":
                item.value = f"{option}={item.value}"
        return items


class _Bash(_Shell, BashComplete):
    """COMP_WORDS is the line up to the cursor, and COMP_CWORD the part that bash will replace."""

    source_template = _BASH

    def get_completion_args(self) -> tuple[list[str], str]:
        # The mark makes a word of its own after a space, and joins one that is begun.
        *words, last = split_arg_string(os.environ["COMP_WORDS"] + "_")
        return words[1:], last[:-1]

    def format_completion(self, item: CompletionItem) -> str:
        word = self.get_completion_args()[1]
        kept = word.removesuffix(os.environ["COMP_CWORD"])
        return f"{item.type},{item.value.removeprefix(kept)}"


class _Zsh(_Shell, ZshComplete):
    pass


class _Fish(_Shell, FishComplete):
    pass


_SHELLS: dict[str, type[_Shell]] = {"bash": _Bash, "zsh": _Zsh, "fish": _Fish}


@command()
@click.argument("shell", type=choice(_SHELLS))
def completion(invocation: Invocation, shell: str) -> None:
    """Print the script that makes a shell complete this command.

    \b
    bash, in ~/.bashrc:                   eval "$(meshnode completion bash)"
    zsh, in ~/.zshrc after compinit:      eval "$(meshnode completion zsh)"
    fish, in ~/.config/fish/config.fish:  meshnode completion fish | source
    """
    script = _completer(shell).source()
    invocation.show({"shell": shell, "script": script}, script.rstrip("\n"))


def answer(instruction: str) -> None:
    """Whatever goes wrong, nothing but suggestions may land in the line that a person types."""
    with suppress(Exception):
        shell, _, wanted = instruction.partition("_")
        completer = _completer(shell)
        text = completer.source() if wanted == "source" else completer.complete()
        sys.stdout.buffer.write(os.fsencode(text) + b"\n")


def _completer(shell: str) -> _Shell:
    from meshnode.cli.main import meshnode

    context: dict[str, Any] = {"obj": Invocation()}
    return _SHELLS[shell](meshnode, context, "meshnode", COMPLETE)
