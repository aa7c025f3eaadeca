"""Keeps secrets out of the evidence, and finds and removes any that got in anyway."""

import hashlib
import re
from collections.abc import Collection
from pathlib import Path

from meshnode.trust.text_encoding import prefix

_TOKENS = re.compile(rf"mnk_[0-9a-f]{{12}}_[0-9a-f]+|{prefix('invite')}[a-z2-7]+", re.IGNORECASE)
"""Matches API keys and invites, the secrets that the gate itself makes and passes on."""
_PEM = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?:[A-Za-z0-9+/=\s]|\\+[nr])*")
_HEX = re.compile(r"[0-9a-fA-F]{64,}")
_KEY_DIGITS = 64
REDACTED = "[redacted]"


def redact(text: str) -> str:
    return _TOKENS.sub(REDACTED, text)


def purge(folder: Path, key_digests: Collection[str]) -> list[str]:
    """Redacts every file in the folder, and returns the names of those that held a secret."""
    changed = []
    for path in sorted(each for each in folder.rglob("*") if each.is_file()):
        text = path.read_text("utf-8", "surrogateescape")
        if (clean := without_secrets(text, key_digests)) != text:
            path.write_text(clean, "utf-8", "surrogateescape")
            changed.append(str(path.relative_to(folder)))
    return changed


def without_secrets(text: str, key_digests: Collection[str]) -> str:
    """Finds private keys by their SHA-256 digests, so that the gate never needs the keys."""
    for run in set(_HEX.findall(text)):
        for start in range(len(run) - _KEY_DIGITS + 1):
            word = run[start : start + _KEY_DIGITS]
            if hashlib.sha256(word.lower().encode()).hexdigest() in key_digests:
                text = text.replace(word, REDACTED)
    return _PEM.sub(REDACTED, redact(text))
