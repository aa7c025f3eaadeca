"""Finds a sentence-embedding model in ONNX form, and turns text into vectors with it."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

Vector = NDArray[np.float32]

TOKENS = 256
"""The model reads this many tokens of a text, and ignores the rest."""

_TOKENIZER = "tokenizer.json"
_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")
"""In order of preference. Quantized weights are a quarter the size, and faster."""
_UNKNOWN = ("[UNK]", "<unk>")


class Embedder:
    """Safe to use from any thread. The constructor lets the libraries' own exceptions through."""

    def __init__(self, setting: str, home: Path) -> None:
        weights, tokenizer = _locate(setting, home)
        self.identity = "".join(_fingerprint(path) for path in (weights, tokenizer))
        """A hash of the model's files. Vectors are comparable only if this is the same."""
        settings = Tokenizer.from_file(tokenizer)
        settings.padding, settings.truncation = None, Truncation(TOKENS)
        self._tokenizer = settings.compile()
        self._unknown = {self._tokenizer.token_to_id(token) for token in _UNKNOWN}
        self._special_tokens = len(self._tokenizer.encode("").ids)
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        self.width = len(self._run(self._tokenizer.encode("probe").ids))

    def embed(self, text: str) -> Vector:
        """Returns a unit vector, or all zeros if the model cannot read the text.

        Texts are not batched, because a quantized model's output depends on the rest of the batch.
        """
        ids = self._known_tokens(text)
        return self._run(ids) if ids else np.zeros(self.width, np.float32)

    def _known_tokens(self, text: str) -> list[int]:
        """The known token ids, or [] if half or more are unknown: such texts all embed alike."""
        ids = self._tokenizer.encode(text).ids
        known = [each for each in ids if each not in self._unknown]
        return known if len(known) - self._special_tokens > len(ids) - len(known) else []

    def _run(self, tokens: list[int]) -> Vector:
        ids = np.array([tokens], np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        feed = {name: given.get(name, np.zeros_like(ids)) for name in self._inputs}
        output = self._session.run(None, feed)[0][0]
        pooled = np.nan_to_num(output.mean(axis=0) if output.ndim == 2 else output)
        return np.asarray(pooled / max(float(np.linalg.norm(pooled)), 1e-12), np.float32)


def _locate(setting: str, home: Path) -> tuple[Path, Path]:
    """The paths of the weights and the tokenizer. A relative folder is relative to the home."""
    folder = home / os.path.expanduser(setting)  # noqa: PTH111
    if setting.startswith(("/", ".", "~")) or (folder / _TOKENIZER).is_file():
        return _in_folder(folder)
    tokenizer = _from_hub(setting, [_TOKENIZER])
    return _from_hub(setting, _WEIGHTS), tokenizer


def _from_hub(model: str, names: Sequence[str]) -> Path:
    """The first of these files that is in the cache, or else the first that can be downloaded."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError

    for name in names:
        if isinstance(cached := try_to_load_from_cache(model, name), str):
            return Path(cached)
    for name in names:
        with suppress(EntryNotFoundError):
            return Path(hf_hub_download(model, name))
    raise FileNotFoundError(f"the hub cannot be reached, or has no {' or '.join(names)} for it")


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
