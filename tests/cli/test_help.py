import click
import pytest
from click.testing import CliRunner

from meshnode.cli.context import CommandContext
from meshnode.cli.main import meshnode


def commands(group=meshnode, words=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        if not (command := group.get_command(context, name)).hidden:
            yield (*words, name)
        if isinstance(command, click.Group):
            yield from commands(command, (*words, name))


@pytest.mark.parametrize("words", list(commands()), ids=" ".join)
def test_every_command_has_help_and_the_common_options(words):
    result = CliRunner().invoke(meshnode, [*words, "--help"], obj=CommandContext())
    assert result.exit_code == 0
    assert all(option in result.output for option in ("--home", "--agent-id", "--json"))
