import json
import random
import tomllib

import pytest

from meshnode.model.errors import InvalidError
from meshnode.runners.install import settings_json, settings_toml
from meshnode.runners.install.settings_files import SettingsFile

_GAPS = ["", " ", "\n", "\n\t", ' // a "remark", ]\n', "/* {[, */"]


def _value(chance, depth):
    kind = chance.randrange(3 if depth else 1)
    if kind == 0:
        return chance.choice([2, 1.5, None, True, "", "//", '/*"\\', "é\ud800"])
    values = [_value(chance, depth - 1) for _ in range(chance.randrange(4))]
    return values if kind == 1 else {chance.choice("abcd"): value for value in values}


def _untidy(chance, value):
    def padded(text):
        return chance.choice(_GAPS) + text + chance.choice(_GAPS)

    if isinstance(value, dict):
        members = (f"{padded(json.dumps(k))}:{_untidy(chance, v)}" for k, v in value.items())
        return padded("{" + padded(",".join(members)) + "}")
    if isinstance(value, list):
        return padded("[" + padded(",".join(_untidy(chance, each) for each in value)) + "]")
    return padded(json.dumps(value))


def test_any_json_can_be_rewritten_as_any_other():
    for seed in range(3000):
        chance = random.Random(seed)
        text, new = _untidy(chance, {"a": _value(chance, 3)}), {"a": _value(chance, 3)}
        assert settings_json.parse(settings_json.rewrite(text, new), comments=True) == new, seed


@pytest.mark.parametrize(
    "text",
    [
        "{}\n",
        '{"a": [1, 2]}',
        '{\n    "a": [\n        1 // one\n    ] // last\n    /* end */\n}\n',
        '// top\n{\n  "url": "http://x/*y*/", "a": [1]\n}',
    ],
)
def test_json_is_as_it_was_once_an_addition_is_taken_out(text):
    old = settings_json.parse(text, comments=True)
    new = old | {"z": {"b": [1]}} | ({"a": [*old["a"], {"c": 3}]} if "a" in old else {})
    assert settings_json.rewrite(settings_json.rewrite(text, new), old) == text


def test_a_key_that_json_has_twice_is_changed_where_it_counts():
    text = '{"a": [1], "a": [2]}'
    assert settings_json.rewrite(text, {"a": [2, 3]}) == '{"a": [1], "a": [2, 3]}'
    assert settings_json.rewrite(text, {}) == "{}"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# only a remark",
        'model = "m"',
        '[servers.db]\ncommand = "db" # mine\n\n# about x\n[x]\na = 1\n\n[servers.other]\nb = 2\n',
        '# inline\nservers = { db = { command = "db" } }\n',
        'servers.db.command = "db"\n[x]\na = """\n# no remark\n"""\n',
    ],
)
def test_a_table_is_added_to_toml_however_that_is_written(text):
    old = tomllib.loads(text)
    ours = {"command": 'a "b"\\', "args": ["c"], "env": {"D": "e"}}
    new = old | {"servers": old.get("servers", {}) | {"ours": ours}}
    added = settings_toml.rewrite(text, new)
    assert tomllib.loads(added) == new
    assert "".join(settings_toml.rewrite(added, old).split()) == "".join(text.split())


def test_toml_that_is_too_scattered_to_edit_is_refused(tmp_path):
    text = "[s.db.env]\n[s]\n[x.b]\n[s.ours.env]\n[[y]]\n[s.ours]\na = 1\n[x.a]\n"
    (tmp_path / "config.toml").write_text(text)
    file = SettingsFile(tmp_path / "config.toml")
    del file.value["s"]["ours"]
    with pytest.raises(InvalidError, match="Nothing was changed"):
        file.edit()


def test_the_remark_above_the_next_toml_table_outlives_ours():
    text = '[servers.ours]\ncommand = "a"\n\n# about x\n[x]\na = 1\n'
    assert settings_toml.rewrite(text, {"x": {"a": 1}}) == "# about x\n[x]\na = 1\n"
