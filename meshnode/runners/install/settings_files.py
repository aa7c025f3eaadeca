"""Reads another program's settings file, and replaces it atomically after making a backup."""

import errno
import os
import stat
import tempfile
import time
import tomllib
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from meshnode.model.decoding import JSON_BYTES, read_json_file
from meshnode.model.errors import ConflictError, InvalidError, MeshnodeError
from meshnode.model.home import sync_to_disk, write_private
from meshnode.model.limits import MIB
from meshnode.runners.install import settings_json, settings_toml

TOML_BYTES = MIB
"""The size limit is lower than for JSON, because tomlkit needs far more memory for each value."""


class FileChangedError(ConflictError):
    """Another program has saved the file since it was read."""


@dataclass(frozen=True, slots=True)
class Edit:
    path: Path
    original: bytes | None
    """The file's bytes as they were read, or None if there is no file yet."""
    before: str
    after: str
    """The new text. Like `before`, it has LF line ends, whatever the file has."""

    def apply(self) -> Path | None:
        """Writes the file, keeping any symlink, mode and owner. Returns the backup's path."""
        target = Path(os.path.realpath(self.path))
        target.parent.mkdir(0o700, parents=True, exist_ok=True)
        line_end = "\r\n" if b"\r\n" in (self.original or b"") else "\n"
        backup = None if self.original is None else _back_up(self.path, self.original)
        try:
            _replace(target, self.original, self.after.replace("\n", line_end).encode())
        except MeshnodeError:
            if backup:
                backup.unlink()
            raise
        return backup


class SettingsFile:
    """A parsed settings file. Change `value`, then call `edit` for the text to write."""

    def __init__(self, path: Path, *, comments: bool = False) -> None:
        self.path = path
        self._comments = comments
        self._is_toml = path.suffix == ".toml"
        if path.exists() and not path.is_file():  # for example, a link to /dev/null
            raise self.refusal("it is not an ordinary file")
        try:
            self._original = _content(path)
        except ValueError as fault:
            raise self.refusal(str(fault)) from None
        try:
            # A byte order mark is not written back: not every CLI reads a file that has one.
            self._text = (self._original or b"").decode("utf-8-sig").replace("\r\n", "\n")
            self._old = self._parse(self._text)
            self.value = deepcopy(self._old)
        except UnicodeError:
            raise self.refusal("it is not UTF-8 text") from None
        except RecursionError:
            raise self.refusal("it is nested too deeply") from None
        except ValueError as fault:
            kind = "TOML" if self._is_toml else "JSON"
            raise self.refusal(f"it is not valid {kind}: {fault}") from None
        if not isinstance(self.value, dict):
            raise self.refusal("it does not hold a JSON object")

    def refusal(self, cause: str) -> InvalidError:
        return InvalidError(
            f"{self.path} cannot be edited, because {cause}. Nothing was changed. Correct the file"
            " or move it away, and try again."
        )

    def edit(self) -> Edit | None:
        """Returns None if `value` is unchanged. The new text must parse back to `value`."""
        if repr(self.value) == repr(self._old):
            return None
        rewrite = settings_toml.rewrite if self._is_toml else settings_json.rewrite
        try:
            after = rewrite(self._text, self.value)
            after.encode()  # raises for a lone surrogate, which could not be written
            is_faithful = self._parse(after) == self.value
        except ValueError:
            is_faithful = False
        if not is_faithful:
            raise self.refusal("an edit of it would not read back as meant")
        if not _is_writable(self.path):
            raise self.refusal("it or its folder is read-only")
        return Edit(self.path, self._original, self._text, after)

    def _parse(self, text: str) -> Any:
        if self._is_toml:
            return tomllib.loads(text)
        return settings_json.parse(text, comments=self._comments)


def _content(path: Path) -> bytes | None:
    try:
        return read_json_file(path, TOML_BYTES if path.suffix == ".toml" else JSON_BYTES)
    except FileNotFoundError:
        return None


def _is_writable(path: Path) -> bool:
    target = Path(os.path.realpath(path))
    folders = (next(up for up in each.parents if up.exists()) for each in (path, target))
    return all(os.access(each, os.W_OK) for each in (target, *folders) if each.exists())


def _back_up(path: Path, content: bytes) -> Path:
    """Writes a private copy beside `path`, not beside a symlink's target, which may be in git."""
    stamp = time.strftime("%Y%m%d-%H%M%S")
    for number in count(1):
        serial = f"-{number}" if number > 1 else ""
        backup = path.with_name(f"{path.name}.meshnode-{stamp}{serial}.bak")
        with suppress(FileExistsError):
            write_private(backup, content, replace=False)
            break
    return backup


def _replace(target: Path, expected: bytes | None, content: bytes) -> None:
    descriptor, name = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            with suppress(FileNotFoundError):
                old = target.stat()
                with suppress(PermissionError):
                    os.fchown(descriptor, old.st_uid, old.st_gid)
                os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        if _content(target) != expected:  # checked last, because the fsync is slow
            raise FileChangedError(
                f"Another program keeps saving {target}, so it was left alone. Close that program,"
                " and try again."
            )
        draft.replace(target)
    except OSError as fault:
        if fault.errno != errno.EBUSY:
            raise
        raise InvalidError(
            f"{target} is mounted by itself, so it cannot be replaced safely. Mount its folder"
            " instead, and try again."
        ) from None
    finally:
        draft.unlink(missing_ok=True)
    sync_to_disk(target.parent)
