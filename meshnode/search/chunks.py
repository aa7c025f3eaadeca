"""Cuts a memory into the pieces that are embedded. One vector cannot speak for a long text."""

CHUNK_BYTES = 500
"""Some 110 tokens of English, or 170 of Chinese: about what sentence models are trained on."""
CHUNKS = 32
"""Of a longer memory, so many are taken, evenly spaced from its start to its end."""

_BREAKS = (b"\n", b". ", "\N{IDEOGRAPHIC FULL STOP}".encode(), b" ")


def chunks_of(title: str, content: str) -> list[str]:
    """One at least."""
    text = f"{title}\n{content}".strip().encode()
    spans = []
    start = 0
    while len(text) - start > CHUNK_BYTES:
        spans.append((start, start := _end_of_chunk(text, start)))
    spans.append((start, len(text)))
    if len(spans) > CHUNKS:
        spans = [spans[n * (len(spans) - 1) // (CHUNKS - 1)] for n in range(CHUNKS)]
    return [text[first:last].decode(errors="ignore") for first, last in spans]


def _end_of_chunk(text: bytes, start: int) -> int:
    for mark in _BREAKS:
        if (at := text.rfind(mark, start + CHUNK_BYTES // 2, start + CHUNK_BYTES)) >= 0:
            return at + len(mark)
    return start + CHUNK_BYTES
