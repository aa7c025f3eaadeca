import os
import stat

import pytest

from meshnode.model.errors import InvalidError
from meshnode.model.home import Home
from meshnode.node.config import Config
from meshnode.node.home_lock import HomeBusyError, lock_home, node_pid
from meshnode.node.homes import is_initialised, make_home


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_folder_that_others_use_is_not_taken_from_them(tmp_path):
    (tmp_path / "theirs").touch()
    tmp_path.chmod(0o1777)
    with pytest.raises(InvalidError, match="a folder of its own"):
        make_home(Home(tmp_path), Config())
    assert (mode_of(tmp_path), [path.name for path in tmp_path.iterdir()]) == (0o1777, ["theirs"])


@pytest.mark.parametrize("present", ["lost+found", "config.toml"])
def test_a_new_volume_or_a_prepared_folder_becomes_private(tmp_path, present):
    (tmp_path / present).write_text("name = 'prepared'")
    tmp_path.chmod(0o755)
    make_home(Home(tmp_path), Config())
    assert (is_initialised(Home(tmp_path)), mode_of(tmp_path)) == (True, 0o700)
    assert (tmp_path / present).read_text() == "name = 'prepared'"


@pytest.mark.parametrize(
    ("serving", "holder"), [(True, os.getpid()), (False, 0)], ids=["node", "command"]
)
def test_a_home_has_one_holder(tmp_path, serving, holder):
    home = Home(tmp_path)
    with lock_home(home, 0, serving=serving):
        assert node_pid(home) == holder
        with pytest.raises(HomeBusyError), lock_home(home, 0, serving=True):
            pass
    assert node_pid(home) is None
