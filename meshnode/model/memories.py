"""Memories: their namespaces, their ids, the ids of their versions, and their limits."""

import hashlib
import json
import os
import re
import time
from itertools import accumulate
from typing import NamedTuple

from meshnode.model import limits
from meshnode.model.errors import InvalidError, TooLargeError, excerpt
from meshnode.model.globs import NAMESPACE_CHARS, NAMESPACE_SEGMENTS
from meshnode.model.mail import HEX_ID, ID_BYTES, MINTED_KEY, check_length
from meshnode.model.times import LATEST_US
from meshnode.wire.v1.log_pb2 import Header, MemoryVersion

DEFAULT_NAMESPACE = "global"
DEFAULT_TIER = "mid"
DEFAULT_PRIORITY = 5
PRIORITIES = range(1, 11)

NONCE_BYTES = 16
VERSION_BYTES = 20
PREFIX_BYTES = 6
"""An id begins with this many bytes of its nonce."""

STORED, UPDATED, DELETED = "stored", "updated", "deleted"
WITHDRAWN = "withdrawn"
"""The memory is hidden, perhaps not for good: its versions are refused or damaged on this node."""

# The ranges are explicit, because nodes with different Unicode versions must agree on them.
_SEGMENT = r"(?!\.\.?(?:/|\Z))[^\x00-\x20\x7f-\xa0*,/\\\ud800-\udfff]+"
_NAMESPACE = re.compile(rf"(?!_){_SEGMENT}(?:/{_SEGMENT}){{0,{NAMESPACE_SEGMENTS - 1}}}")
_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*"?|([][{}])', re.DOTALL)


class MemoryChange(NamedTuple):
    """A notice that a memory was stored, updated, deleted or withdrawn. It has no content."""

    id: bytes
    namespace: str
    change: str
    sender: str
    digest: bytes
    """SHA-256 of the new content, or empty if the change brought none."""
    expires_at_ms: int | None


def is_namespace(text: str) -> bool:
    return len(text) <= NAMESPACE_CHARS and _NAMESPACE.fullmatch(text) is not None


def check_namespace(text: str) -> str:
    if not (is_namespace(text) and text.isprintable()):
        raise InvalidError(
            f"{excerpt(text)} is not a namespace for memories. Use up to {NAMESPACE_SEGMENTS} names"
            f" with / between them, such as team/notes: {NAMESPACE_CHARS} characters at most, with"
            " no space, comma, * or \\, and no _ at the start."
        )
    return text


def nonce_of(dedupe_key: str) -> bytes:
    """The nonce for a memory's id. For no key or a generated one, it begins with a timestamp.

    Memories that are made together then lie together in the store's index.
    """
    if not dedupe_key:
        now = (time.time_ns() // 1_000_000).to_bytes(PREFIX_BYTES)
        return now + os.urandom(NONCE_BYTES - PREFIX_BYTES)
    digest = hashlib.sha256(f"meshnode/v1/nonce\0{dedupe_key}".encode()).digest()
    if MINTED_KEY.fullmatch(dedupe_key):
        return bytes.fromhex(dedupe_key[:12]) + digest[: NONCE_BYTES - PREFIX_BYTES]
    return digest[:NONCE_BYTES]


def memory_id(namespace: str, creator: str, nonce: bytes) -> bytes:
    named = f"meshnode/v1/memory\0{namespace}\0{creator}\0".encode() + nonce
    return nonce[:PREFIX_BYTES] + hashlib.sha256(named).digest()[: ID_BYTES - PREFIX_BYTES]


def version_of(header: Header) -> bytes:
    """The version's id. It omits the timestamp, so a version appended again keeps its id."""
    named = f"meshnode/v1/version\0{header.sender}\0".encode()
    named += header.object_id + header.body_hash + header.expires_at_ms.to_bytes(8)
    if parents := header.parents:  # Iterating over an empty field is slow.
        named += b"".join(parents)
    return hashlib.sha256(named).digest()[:VERSION_BYTES]


def label(kind: str, text: str) -> str:
    """A tag's or tier's hash. Tables store only this, so erasing the body erases all the text."""
    return hashlib.sha256(f"{kind}\0{text}".encode()).hexdigest()[:16]


def tokens_of(version: MemoryVersion) -> int:
    """An estimate of how much of a language model's context the memory takes."""
    return estimate_tokens(version.title) + estimate_tokens(version.content)


def estimate_tokens(text: str) -> int:
    """Counts a token for every 4 ASCII characters, and for every 3 bytes of other UTF-8."""
    if text.isascii():
        return (len(text) + 3) // 4
    plain = len(text.encode("ascii", "ignore"))
    return -(-(3 * plain + 4 * (len(text.encode()) - plain)) // 12)


def is_hex_name(text: str) -> bool:
    return HEX_ID.fullmatch(text) is not None


def parse_memory_id(text: str, what: str = "id") -> bytes:
    """Also parses a version's id, which has the same form."""
    if not is_hex_name(text.strip()):
        raise InvalidError(
            f"{excerpt(text)} is not a memory's {what}. Copy all {2 * ID_BYTES} hex digits of one"
            " from a receipt or from `meshnode memory list`."
        )
    return bytes.fromhex(text.strip())


def check_query(text: str) -> None:
    if len(text) > limits.QUERY_CHARS:
        raise TooLargeError(
            f"The query has {len(text):,} characters, and the limit is {limits.QUERY_CHARS:,}."
            " Shorten it."
        )


def check_has_content(has_content: bool) -> None:
    if not has_content:
        raise InvalidError("A memory needs its content. Give it as text.")


def check_content_size(size: int) -> None:
    if size > limits.PAYLOAD_BYTES:
        raise TooLargeError(
            f"The content is larger than the limit of 1 MiB ({limits.PAYLOAD_BYTES} bytes)."
            " Split it into several memories, or store a reference to it."
        )


def check_version(version: MemoryVersion) -> None:
    """The same limits apply on the node that writes a version, and on every node that gets it."""
    check_plain_fields(version)
    if version.metadata:
        parse_metadata(version.metadata)


def check_plain_fields(version: MemoryVersion) -> None:
    """Checks all but the metadata, for a caller that got it from `encode_metadata`."""
    check_content_size(len(version.content.encode()))
    check_length("title", version.title, limits.TITLE_CHARS)
    check_length("tier", version.tier, limits.LABEL_CHARS)
    check_length("source", version.source, limits.LABEL_CHARS)
    if tags := version.tags:
        if len(tags) > limits.TAGS:
            raise TooLargeError(
                f"A memory can have {limits.TAGS} tags, and this one has {len(tags)}."
                " Move the rest into its content or metadata."
            )
        for tag in tags:
            check_length("tag", tag, limits.LABEL_CHARS)
    if version.priority not in PRIORITIES:
        raise InvalidError(f"The priority should be from 1 to 10, not {version.priority}.")
    if not 0 <= version.confidence <= 1:
        raise InvalidError(f"The confidence should be from 0 to 1, not {version.confidence:g}.")
    if version.created_at_us > LATEST_US:
        raise InvalidError("The time of creation is past the year 9999. Correct it.")


def parse_metadata(text: str) -> dict[str, object]:
    _check_metadata_size(len(text.encode(errors="replace")))
    _check_depth(text)
    try:
        metadata = json.loads(text or "{}")
    except ValueError as fault:
        raise InvalidError(f"The metadata is not valid JSON: {fault}. Correct it.") from None
    _as_json(metadata)
    return dict(metadata)


def encode_metadata(metadata: object) -> str:
    text = _as_json(metadata)
    _check_metadata_size(len(text))
    _check_depth(text.decode())
    return text.decode() if metadata else ""


def _as_json(metadata: object) -> bytes:
    if not isinstance(metadata, dict):
        raise InvalidError('The metadata should be a JSON object, such as {"ticket": 42}.')
    try:
        text = json.dumps(metadata, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        return text.encode()
    except RecursionError:
        raise _too_deep() from None
    except (TypeError, ValueError) as fault:
        raise InvalidError(
            f"The metadata cannot be stored as JSON: {str(fault)[:200]}. Use Unicode text, finite"
            " numbers, lists and objects."
        ) from None


def _check_depth(text: str) -> None:
    """Counts brackets, because parsing can drop a repeated key's value or overflow the stack."""
    if text.count("[") + text.count("{") > limits.JSON_DEPTH:
        steps = (1 if mark in "[{" else -1 for mark in _BRACKET.findall(text) if mark)
        if max(accumulate(steps), default=0) > limits.JSON_DEPTH:
            raise _too_deep()


def _check_metadata_size(size: int) -> None:
    if size > limits.METADATA_BYTES:
        raise TooLargeError(
            "The metadata is larger than the limit of 64 KiB. Move the rest into the content."
        )


def _too_deep() -> InvalidError:
    return InvalidError(f"The metadata is nested more than {limits.JSON_DEPTH} deep. Flatten it.")
