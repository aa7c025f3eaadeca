"""Finds a sentence-embedding model in ONNX form, and turns text into vectors with it."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

Matrix = NDArray[np.float32]

TOKENS = 256
"""Of one text. The rest is not read."""

_TOKENIZER = "tokenizer.json"
_WEIGHTS = ("onnx/model.onnx", "model.onnx")
_UNKNOWN = ("[UNK]", "<unk>")


class Embedder:
    """For any thread. It fails to load in whichever ways its libraries do."""

    def __init__(self, setting: str, home: Path) -> None:
        weights, tokenizer = _locate(setting, home)
        self.identity = "".join(_fingerprint(path) for path in (weights, tokenizer))
        """Vectors can be compared only if this is the same."""
        settings = Tokenizer.from_file(tokenizer)
        settings.padding, settings.truncation = None, Truncation(TOKENS)
        self._tokenizer = settings.compile()
        self._unknown = {self._tokenizer.token_to_id(token) for token in _UNKNOWN}
        self._frame = len(self._tokenizer.encode("").ids)
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        self.width: int = self._run([self._tokenizer.encode("probe").ids]).shape[1]

    def embed(self, texts: Sequence[str]) -> Matrix:
        """A row of length 1 for each text, or of zeros if the model cannot read it."""
        vectors = np.zeros((len(texts), self.width), np.float32)
        by_length: dict[int, dict[int, list[int]]] = {}
        for row, text in enumerate(texts):
            if ids := self._read(text):
                by_length.setdefault(len(ids), {})[row] = ids
        # Padding would cost as much as text does.
        for alike in by_length.values():
            vectors[list(alike)] = self._run(list(alike.values()))
        return vectors

    def _read(self, text: str) -> list[int]:
        """To a model, all texts in a script that it does not know would mean the same."""
        ids = self._tokenizer.encode(text).ids
        known = [each for each in ids if each not in self._unknown]
        return known if len(known) - self._frame > len(ids) - len(known) else []

    def _run(self, rows: list[list[int]]) -> Matrix:
        ids = np.array(rows, np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        feed = {name: given.get(name, np.zeros_like(ids)) for name in self._inputs}
        output = self._session.run(None, feed)[0]
        pooled = np.nan_to_num(output.mean(axis=1) if output.ndim == 3 else output)
        lengths = np.maximum(np.linalg.norm(pooled, axis=1, keepdims=True), 1e-12)
        return np.asarray(pooled / lengths, np.float32)


def _locate(setting: str, home: Path) -> tuple[Path, Path]:
    """The weights and the tokenizer. The hub is asked only for what is not in its cache."""
    folder = home / os.path.expanduser(setting)  # noqa: PTH111
    if setting.startswith(("/", ".", "~")) or ("/" in setting and folder.is_dir()):
        return _in_folder(folder)
    if (folder / _TOKENIZER).is_file():
        return _in_folder(folder)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    def fetched(name: str) -> Path:
        cached = try_to_load_from_cache(setting, name)
        return Path(cached if isinstance(cached, str) else hf_hub_download(setting, name))

    return fetched(_WEIGHTS[0]), fetched(_TOKENIZER)


def _in_folder(folder: Path) -> tuple[Path, Path]:
    if not folder.is_dir():
        raise FileNotFoundError(f"there is no folder {folder}")
    weights = [folder / name for name in _WEIGHTS if (folder / name).is_file()]
    if not weights or not (folder / _TOKENIZER).is_file():
        raise FileNotFoundError(f"{folder} needs {_TOKENIZER}, and {' or '.join(_WEIGHTS)}")
    return weights[0], folder / _TOKENIZER


def _fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
