"""The folder that a campaign leaves."""

import json
from pathlib import Path

from meshnode.gate.journal import Document, Journal
from meshnode.gate.secrets import redact
from meshnode.model.errors import InvalidError


class Evidence:
    def __init__(self, folder: Path) -> None:
        """Evidence of two runs is never mixed, and none is overwritten."""
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InvalidError(
                f"{folder} is not an empty folder. Give --out a new one, or remove it first."
            )
        (folder / "steps").mkdir(parents=True)  # One that cannot be written fails before any work.
        self.folder = folder

    def text(self, name: str, text: str) -> None:
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(redact(text), "utf-8", "backslashreplace")

    def document(self, name: str, document: Document) -> None:
        self.text(name, json.dumps(document, indent=1) + "\n")

    def journal(self, kind: str, journal: Journal) -> None:
        self.document(f"{kind}/{journal.name}.json", journal.to_dict())
        self.text(f"{kind}/{journal.name}.log", "".join(f"{line}\n" for line in journal.lines))
