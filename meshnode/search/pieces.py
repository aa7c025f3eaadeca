"""The texts of a memory that an interest's meaning is compared with."""

import re

from meshnode.search.chunks import chunks_of

SENTENCES = 32
"""A memory with more goes by its chunks alone: each piece is a chance of a false match."""
SENTENCE_CHARS = 26
"""A shorter one means too little by itself."""

_BREAK = re.compile(r"(?<=[.!?])\s+|\n+")


def pieces_of(title: str, content: str) -> list[str]:
    """Its chunks, and their sentences, since a chunk blurs one that is on another matter."""
    chunks = chunks_of(title, content)
    sentences = [s for chunk in chunks for s in _BREAK.split(chunk) if len(s) >= SENTENCE_CHARS]
    return list(dict.fromkeys(chunks + sentences if len(sentences) <= SENTENCES else chunks))
