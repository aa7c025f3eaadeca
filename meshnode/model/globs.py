"""The two glob languages in which rights are written: one for agent ids, one for namespaces.

`check_agent_glob` and `check_namespace_glob` define the languages, and are for patterns that are
stored or come from a peer. What a user gives goes through `check_agent_globs` or
`check_namespace_globs`, which also refuse a pattern that does not mean what it seems to.
"""

import fnmatch
import re
from collections.abc import Callable, Iterable, Sequence

from meshnode.model import limits
from meshnode.model.errors import InvalidError, excerpt
from meshnode.model.names import AGENTS_NAMESPACE, MESH_NAMESPACE, is_agent_id, owner_of

NAMESPACE_SEGMENTS = 8
NAMESPACE_CHARS = 512

_NEGATION = r"(^|/)[!^]"
_OTHER_SYNTAX = r"[][?{}|;\\]|^[\"']|[\"'$]$|\.\+|(^|/)\.\.?(/|$)"
"""Wildcards, separators, quotes and relative paths, as a shell or a regular expression has them."""
_REGEX_WILDCARD = r"(^|[:/@_-])\.\*"


def split_list(items: Iterable[str]) -> tuple[str, ...]:
    """Flatten repeated and comma-separated values, dropping spaces, blanks and repeats."""
    parts = (part.strip() for item in items for part in item.split(","))
    return tuple(dict.fromkeys(part for part in parts if part))


def check_agent_glob(glob: str) -> None:
    if not is_agent_id(glob.replace("*", "x")):
        raise InvalidError(
            f"{excerpt(glob)} is not a pattern for agent ids. Use an id, with * for any run of"
            " characters, and commas between several: ai:alice,ci:*."
        )


def check_namespace_glob(glob: str) -> None:
    *parents, last = _segments(glob)
    names = parents if last in ("*", "**") else [*parents, last]
    plain = all(name.isprintable() and name and not set(name) & set("* ,") for name in names)
    if not plain or len(names) > NAMESPACE_SEGMENTS or len(glob) > NAMESPACE_CHARS + 3:
        raise InvalidError(
            f"{excerpt(glob)} is not a pattern for namespaces. Use ** for all, team/** for team"
            " and all below it, team/* for one level below it, or a whole name."
        )


def check_agent_globs(globs: Sequence[str]) -> tuple[str, ...]:
    """Checks a user's list of patterns for agent ids."""
    _check_count(globs, limits.SCOPE_GLOBS, "agents", "*")
    for glob in globs:
        _check_no_exclusion(glob, globs, matches_agent)
        check_agent_glob(glob)
        if re.search(_REGEX_WILDCARD, glob):
            raise InvalidError(
                f"{excerpt(glob)} looks like a regular expression, but its dot would match only a"
                " dot. Use * alone for any run of characters: ci:*."
            )
    return tuple(globs)


def check_namespace_globs(globs: Sequence[str], most: int = limits.AGENT_GLOBS) -> tuple[str, ...]:
    """Checks a user's list of patterns for namespaces."""
    _check_count(globs, most, "namespaces", "**")
    for glob in globs:
        _check_no_exclusion(glob, globs, matches_namespace)
        check_namespace_glob(glob)
        if found := re.search(_OTHER_SYNTAX, glob):
            raise InvalidError(
                f"{excerpt(glob)} is not a pattern for namespaces: {excerpt(found[0])} has no"
                " special meaning here. Give whole names, team/* or team/**, with commas between"
                " them. For a namespace that really has this name, give the one above it, with /**."
            )
        if glob.startswith("_") and not _matches_a_reserved_name(glob):
            raise InvalidError(
                f"{excerpt(glob)} matches nothing, since no namespace of memories begins with _."
                " For mail, use _inbox/* or _inbox/AGENT."
            )
    return tuple(globs)


def _check_count(globs: Sequence[str], most: int, what: str, wildcard: str) -> None:
    if len(globs) > most:
        raise InvalidError(
            f"A list of {what} can hold {most} patterns. Use {wildcard} to shorten it."
        )


def _check_no_exclusion(
    glob: str, globs: Sequence[str], matches: Callable[[Iterable[str], str], bool]
) -> None:
    """Refuses negations. `-x` and `~x` count as such only if a pattern in the list matches x."""
    if re.search(_NEGATION, glob) or (glob.startswith(("-", "~")) and matches(globs, glob[1:])):
        raise InvalidError(
            f"{excerpt(glob)} would exclude nothing: patterns are an allow-list, and have no"
            " exceptions. List only what is allowed."
        )


def _matches_a_reserved_name(glob: str) -> bool:
    if (owner := owner_of(glob)) is not None:
        return owner in ("*", "**") or is_agent_id(owner)
    return glob.removesuffix("/**") in (AGENTS_NAMESPACE, MESH_NAMESPACE)


def matches_agent(globs: Iterable[str], agent_id: str) -> bool:
    return any(fnmatch.fnmatchcase(agent_id, glob) for glob in globs)


def matches_namespace(globs: Iterable[str], namespace: str) -> bool:
    segments = _segments(namespace)
    return any(_matches_segments(_segments(glob), segments) for glob in globs)


def _matches_segments(pattern: list[str], segments: list[str]) -> bool:
    *parents, last = pattern
    if last == "**":
        return segments[: len(parents)] == parents
    if last == "*":
        return segments[:-1] == parents
    return segments == pattern


def _segments(namespace: str) -> list[str]:
    """Splits at each slash. An inbox is always two segments, even if its owner's id has slashes."""
    return namespace.split("/", -1 if owner_of(namespace) is None else 1)
