"""The rules of docs/architecture.md that import-linter cannot check."""

import ast
import re
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "meshnode"
SQL = re.compile(
    r"\b(SELECT\s.*\bFROM|INSERT (OR \w+ )?INTO|UPDATE \w+ SET|DELETE FROM|CREATE TABLE|PRAGMA)\b",
    re.DOTALL,
)
MAY_HOLD_SQL = re.compile(r"record/|search/|features/\w+/(tables|queries)\b")


def sources():
    for path in sorted(PACKAGE.rglob("*.py")):
        name = path.relative_to(PACKAGE).as_posix()
        if not name.startswith("wire/"):
            yield name, ast.parse(path.read_text())


def holds_sql(tree):
    texts = (
        ast.unparse(node)
        for node in ast.walk(tree)
        if isinstance(node, ast.JoinedStr)
        or (isinstance(node, ast.Constant) and isinstance(node.value, str))
    )
    return any(SQL.search(text) for text in texts)


def test_sql_stands_only_in_the_record_the_index_and_the_tables_and_queries_of_features():
    with_sql = [name for name, tree in sources() if holds_sql(tree)]
    assert "record/sqlite/migrations.py" in with_sql
    assert [name for name in with_sql if not MAY_HOLD_SQL.match(name)] == []
