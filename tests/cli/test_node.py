from meshnode.cli.commands.node import ensure_home
from meshnode.cli.context import CommandContext
from meshnode.node.config import Config


def test_serve_and_up_make_a_new_home_with_the_defaults_of_init(tmp_path):
    invocation = CommandContext(str(tmp_path / "new"))
    home = ensure_home(invocation)
    key = home.node_key.read_bytes()
    assert Config.load(home.config) == Config()
    assert ensure_home(invocation).node_key.read_bytes() == key
