import pytest

from meshnode.cli.commands.workers import run
from meshnode.model.errors import InvalidError
from meshnode.runners.workers import roster
from meshnode.runners.workers.run_settings import RunSettings


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "agents.toml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return roster.load(path)

    return load


def test_a_file_from_any_editor_is_read(load, tmp_path):
    lines = [
        '\ufeff[Agents."ai:Bob"]',
        "RUN = \"./work.sh 'a b'\"",
        'Pass-Timeout = "15m"',
        "debounce = 0.00001",
        'folder = "sub"',
        'env = { Name = "x" }',
    ]
    [entry] = load("\r\n".join(lines))
    assert (entry.agent_id, entry.folder, entry.env) == ("ai:Bob", tmp_path / "sub", {"Name": "x"})
    assert entry.run == RunSettings(("./work.sh", "a b"), debounce_s=0.00001, pass_timeout_s=900)


@pytest.mark.parametrize(
    ("keys", "watch", "start"),
    [
        ("", None, None),
        ('run = ["x"]', None, ()),
        ("watch = true\nstart = false", (), ()),
        ('tmux_target = "-a"', ("--tmux-target=-a",), None),
        ('tmux_target = "a"\nwatch = false', None, None),
        ('start = "a b"', None, ("/bin/sh", "-c", "a b")),
        ('start = ["a", "b"]', None, ("a", "b")),
    ],
)
def test_the_jobs_of_an_entry(load, keys, watch, start):
    [entry] = load(f"[agents.a]\n{keys}")
    assert (entry.watch, entry.start) == (watch, start)


@pytest.mark.parametrize(
    "settings", [RunSettings(("x",)), RunSettings(("-x", "--json"), 0, 7, 2, 0.01, 0)]
)
def test_settings_reach_the_command_line_unchanged(settings):
    given = run.make_context("run", settings.to_words()).params
    assert RunSettings(given.pop("words"), **given) == settings


def test_the_flags_and_the_file_have_the_same_defaults():
    given = run.make_context("run", ["x"]).params
    assert RunSettings(given.pop("words"), **given) == RunSettings(("x",))


MISTAKES = [
    ("", "names no agent"),
    ("#" * 300_000, "256 KiB"),
    ("[agents.a]".encode("utf-16"), "UTF-8"),
    ("[agents.ai:bob]", "not valid TOML"),
    ("a = " + "[" * 100_000, "not valid TOML"),
    ("[agent.a]", "Did you mean agents?"),
    ('[[agents]]\nid = "a"', "Give each agent a table"),
    ('[agents."a b"]', "not an agent id"),
    ("[agents.a]\n[AGENTS.a]", "two tables"),
    ("[agents.ci.build]", "needs quotes"),
    ("".join(f"[agents.a{n}]\n" for n in range(101)), "more than 100"),
    *(
        (f"[agents.a]\n{keys}", said)
        for keys, said in [
            ('strat = "x"', "Did you mean start?"),
            ('run = "x"\nRun = "y"', "set twice"),
            ("run = []", "Give a program"),
            ('run = ["x", 1]', "each in quotes"),
            ('run = "a && b"', "No shell"),
            ('run = "a \'b"', "not closed"),
            ('start = "a\\u0000"', "NUL"),
            ("batch = 5", "Add run"),
            ('run = "x"\nbatch = true', "whole number"),
            ('run = "x"\nbatch = 1001', "from 1 to 1,000"),
            ('run = "x"\nbatch = ' + "9" * 5000, "far too long"),
            ('run = "x"\ndebounce = nan', "not a length of time"),
            ('run = "x"\ndebounce = -1', "not a length of time"),
            ('run = "x"\nauto_ack = true', "before run has handled"),
            ('tmux_target = "x"\nauto_ack = true', "never shows"),
            ('watch = "yes"', "true or false"),
            ('env = { "A=B" = "x" }', "no variable's name"),
            ("env = { A = 1 }", "text in quotes"),
            ('env = { MESHNODE_AGENT = "b" }', "set by the supervisor"),
        ]
    ),
]


@pytest.mark.parametrize(("content", "said"), MISTAKES, ids=[said for _, said in MISTAKES])
def test_a_mistake_is_named_with_its_remedy(load, content, said):
    with pytest.raises(InvalidError, match=r"agents\.toml") as error:
        load(content)
    assert said in str(error.value)
