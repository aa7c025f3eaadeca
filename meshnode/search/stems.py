"""Drops English endings with FTS5's Porter stemmer, so that words match as in the word index."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing

_SCHEMA = """
CREATE VIRTUAL TABLE words USING fts5 (text, content = '', tokenize = 'porter ascii');
CREATE VIRTUAL TABLE stems USING fts5vocab (words, instance)
"""
_LONGEST = 64
"""The stemmer leaves a longer word as it is."""


def stems_of(terms: Iterable[str]) -> dict[str, str]:
    """By term, for terms as `terms` cuts them. A call has a fixed cost, so give many at once."""
    stems = {term: term for term in terms}
    english = [term for term in stems if term.isascii() and len(term) <= _LONGEST]
    if english:
        with closing(sqlite3.connect(":memory:")) as db:
            db.executescript(_SCHEMA)
            db.execute("INSERT INTO words VALUES (?)", (" ".join(english),))
            rows = db.execute("SELECT offset, term FROM stems")
            stems.update((english[at], stem) for at, stem in rows)
    return stems
