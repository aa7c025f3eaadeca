import pkgutil
import re
import sys
from importlib import import_module

import click
import pytest
from click.testing import CliRunner

from meshnode import cli
from meshnode.cli.context import CommandContext
from meshnode.cli.main import meshnode
from tests.e2e.rig import run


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


def test_every_command_that_is_defined_can_be_reached():
    root = click.Context(meshnode)
    top_level = [meshnode.get_command(root, name) for name in meshnode.list_commands(root)]
    nested = [each for top in top_level for each in getattr(top, "commands", {}).values()]
    for module in pkgutil.iter_modules(cli.commands.__path__, "meshnode.cli.commands."):
        for value in vars(import_module(module.name)).values():
            if isinstance(value, click.Command):
                assert value in top_level + nested, f"Name {value.name} in cli/main.py"


def test_help_loads_neither_the_client_nor_the_table_of_operations():
    command = [sys.executable, "-X", "importtime", "-m", "meshnode", "--help"]
    loaded = set(re.findall(r"\| +(\S+)$", run(command).err, re.M))
    assert "meshnode.cli.options" in loaded
    assert not loaded & {"meshnode.api", "meshnode.client", "asyncio", "rich"}
