"""A SQLite older than 3.34 is refused. `tests/old_sqlite.py` runs other tests with 3.34 itself."""

import ast
import re
import shutil
from pathlib import Path

import pytest

import meshnode
from meshnode.model.home import Home
from meshnode.node.recovery import back_up
from tests import old_sqlite
from tests.e2e.rig import refused, stop
from tests.needs import need

pytestmark = pytest.mark.processes(fresh=True)

LATER_SQL = re.compile(
    r"\bRETURNING\b|ON CONFLICT\s+DO\s+UPDATE|DROP COLUMN|\bMATERIALIZED\b|\)\s*STRICT\b|->>"
    r"|\b(RIGHT|FULL)( OUTER)? JOIN|DISTINCT FROM|contentless_delete"
    r"|\b(unixepoch|concat|octet_length|string_agg|unhex|json_\w+|floor|ceil|pow|sqrt)\("
)


def sql_in(path):
    """The strings of a file that uses SQLite, without its docstrings."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    return [str(n.value) for n in nodes if isinstance(n, ast.Constant) and n not in docstrings]


def test_no_statement_needs_a_later_sqlite():
    source = Path(meshnode.__file__).parent
    files = [*source.glob("store/**/*.py"), *source.glob("search/**/*.py")]
    found = [(f.name, m[0]) for f in files for sql in sql_in(f) for m in LATER_SQL.finditer(sql)]
    assert files and not found


def test_every_command_that_opens_a_store_refuses_an_older_sqlite(rig, tmp_path):
    need(old_sqlite.library("3.33").exists() and shutil.which("cc"), "SQLite 3.33 and cc")
    [node] = rig.running(["a"])
    stop(node)
    back_up(node.home, tmp_path / "backup", overwrite=False)
    environment, stored = old_sqlite.environment("3.33", tmp_path), node.home.store.read_bytes()

    def is_refused(*words):
        said = refused(node, *words, env=environment)
        return "uses SQLite 3.33.0" in said and "needs 3.34" in said

    for command in ("serve", "up", "verify", "rebuild", "agents list", f"backup {tmp_path}/b"):
        assert is_refused(*command.split()), command
    assert node.home.store.read_bytes() == stored

    node.home = Home(tmp_path / "new")
    assert is_refused("init") and is_refused("restore", str(tmp_path / "backup"))
    assert not node.home.path.exists()
