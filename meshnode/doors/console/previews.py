"""Lists carry only the start of each text. The page asks for the rest when it is opened."""

from meshnode.runtime.context import Document

PREVIEW_CHARS = 280


def preview(document: Document, text_field: str, fields: tuple[str, ...]) -> Document:
    text = document[text_field]
    start = text[:PREVIEW_CHARS] + ("…" if len(text) > PREVIEW_CHARS else "")
    return {**{name: document[name] for name in fields}, "preview": start}
