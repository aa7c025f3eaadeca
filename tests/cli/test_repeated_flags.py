"""A flag that is given twice keeps both values or is refused. None is silently dropped."""

import sys

import click
import pytest

from meshnode.cli.context import CommandContext
from meshnode.cli.main import meshnode
from tests.e2e.rig import run


def every_command(command=meshnode, path=()):
    yield path, command
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from every_command(command.get_command(None, name), (*path, name))


def values_for(parameter):
    """Two different values that the parameter accepts."""
    return getattr(parameter.type, "choices", ("4", "5"))[:2]


def parse(command, words):
    """Parses the words, with any required parameters added, without running the command."""
    required = []
    for each in command.params:
        if each.required and not set(each.opts) & set(words):
            required += [*each.opts[:1] * isinstance(each, click.Option), values_for(each)[0]]
    return command.make_context("meshnode", [*words, *required], obj=CommandContext())


def test_every_flag_of_every_command_keeps_both_values_or_refuses_them():
    refused = set()
    for path, command in every_command():
        for option in command.params:
            if not isinstance(option, click.Option) or option.is_flag:
                continue
            first, second = values_for(option)
            parse(command, [option.opts[0], first, option.opts[-1], first])
            words = [option.opts[0], first, option.opts[-1], second]
            if option.multiple and option.expose_value:
                assert len(parse(command, words).params[option.name]) == 2
            else:
                with pytest.raises(click.UsageError, match=f"{option.opts[0]}.* different values"):
                    parse(command, words)
                refused.add((*path, option.opts[0]))
    assert {("notify", "--to"), ("peer", "--home"), ("agents", "token", "--revoke")} <= refused


@pytest.fixture
def cli(tmp_path):
    def cli(line, status):
        words = line.replace("DIR", str(tmp_path)).split()
        command = [sys.executable, "-m", "meshnode", *words]
        return run(command, status=status, env={"HOME": str(tmp_path)}, stdin=b"{}")

    return cli


@pytest.mark.parametrize(
    ("line", "flag"),
    [
        ("notify --agent-id a --to ai:ben --to=ai:cat --payload x", "--to"),
        ("--agent-id a inbox --agent-id b", "--agent-id"),
        ("--home DIR/a peer --json list --home DIR/b", "--home"),
        ("peer allow x --admin --no-admin", "--admin/--no-admin"),
        ("peer invite --ephemeral 5m --ephemeral", "--ephemeral"),
    ],
)
def test_it_is_a_usage_error_wherever_the_values_stand(cli, tmp_path, line, flag):
    ran = cli(line, status=2)
    assert flag in ran.err and "different values" in ran.err
    assert not list(tmp_path.iterdir())


def test_the_same_value_may_be_repeated(cli):
    ran = cli("--json --home DIR/a down --json --json --home DIR/a", status=0)
    assert ran.json == {"stopped": False}


def test_the_flags_of_a_worker_s_command_are_its_own():
    command = meshnode.get_command(None, "run")
    words = ["--batch", "1", "work", "--batch", "2", "--batch", "3"]
    assert parse(command, words).params["words"] == tuple(words[2:])


def test_a_hook_says_so_too_and_does_not_fail_the_session(cli):
    assert "different values" in cli("--agent-id a hook claude --agent-id b", status=0).err
