"""Interests: descriptions of the new memories that an agent wants to be told about."""

import hashlib
import json
from collections.abc import Sequence
from typing import NamedTuple

from meshnode.model import limits
from meshnode.model.errors import InvalidError
from meshnode.model.globs import check_namespace_globs
from meshnode.model.mail import ID_BYTES, check_length


class StoredInterest(NamedTuple):
    id: str
    agent: str
    text: str
    namespace: str
    tags: Sequence[str]
    threshold: float | None
    created_us: int


def interest_id(agent: str, text: str, namespace: str, tags: Sequence[str]) -> str:
    """An id that is equal on all of an agent's hosts, so matches on several give one message."""
    named = json.dumps(["meshnode/v1/interest", agent, text, namespace, sorted(tags)])
    return hashlib.sha256(named.encode()).digest()[:ID_BYTES].hex()


def check_interest(text: str, namespace: str, tags: Sequence[str], threshold: float | None) -> None:
    if not text.strip():
        raise InvalidError("An interest needs its text, such as: failures of database migrations")
    check_length("interest", text, limits.INTEREST_CHARS)
    if namespace:
        check_namespace_globs([namespace])
    if len(tags) > limits.TAGS:
        raise InvalidError(f"An interest can name {limits.TAGS} tags. Give fewer.")
    for tag in tags:
        check_length("tag", tag, limits.LABEL_CHARS)
    if threshold is not None and not 0 < threshold <= 1:
        raise InvalidError(f"A threshold is above 0 and at most 1, not {threshold:g}.")
