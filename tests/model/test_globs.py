import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshnode.model.errors import InvalidError
from meshnode.model.globs import (
    check_agent_glob,
    check_namespace_glob,
    matches_agent,
    matches_namespace,
    split_list,
)


@pytest.mark.parametrize(
    ("glob", "agent", "matches"),
    [
        ("*", "team/ai:bob", True),
        ("ai:*", "ai:bob", True),
        ("ai:*", "xai:bob", False),
        ("ai:bob", "ai:Bob", False),
        ("ai:bob", "ai:bobby", False),
        ("a.b", "axb", False),
    ],
)
def test_agent_globs(glob, agent, matches):
    assert matches_agent([glob], agent) is matches


@pytest.mark.parametrize(
    ("glob", "namespace", "matches"),
    [
        ("**", "a/b/c", True),
        ("team/**", "team", True),
        ("team/**", "team/a/b", True),
        ("team/**", "teams/a", False),
        ("team/*", "team/a", True),
        ("team/*", "team", False),
        ("team/*", "team/a/b", False),
        ("_inbox/*", "_inbox/team/bob", True),
        ("_inbox/team", "_inbox/team/bob", False),
    ],
)
def test_namespace_globs(glob, namespace, matches):
    assert matches_namespace([glob], namespace) is matches


@pytest.mark.parametrize("glob", ["", "a?", "[ab]", "a b", "a,b", "../*"])
def test_a_bad_agent_glob_is_refused(glob):
    with pytest.raises(InvalidError, match="not a pattern"):
        check_agent_glob(glob)


@pytest.mark.parametrize("glob", ["", "/a", "a/", "a//b", "*/a", "a*", "a/***", "a\nb"])
def test_a_bad_namespace_glob_is_refused(glob):
    with pytest.raises(InvalidError, match="not a pattern"):
        check_namespace_glob(glob)


@settings(derandomize=True, database=None)
@given(st.text("ab_/* "))
def test_everything_is_matched_by_two_stars_and_nothing_by_no_glob(namespace):
    assert matches_namespace(["**"], namespace)
    assert not matches_namespace([], namespace)


def test_lists_are_flattened_and_tidied():
    assert split_list(["a, b", "", "b,,c "]) == ("a", "b", "c")
