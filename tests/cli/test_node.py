from meshnode.cli.invocation import Invocation
from meshnode.cli.node import made_home
from meshnode.node.config import Config


def test_serve_and_up_make_a_new_home_with_the_defaults_of_init(tmp_path):
    invocation = Invocation(str(tmp_path / "new"))
    home = made_home(invocation)
    key = home.node_key.read_bytes()
    assert Config.load(home.config) == Config()
    assert made_home(invocation).node_key.read_bytes() == key
