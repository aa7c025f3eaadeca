"""The default model, downloaded once into build/ for the tests and the benchmark."""

from functools import cache
from pathlib import Path

from meshnode.node.config import RECALL_MODEL

CACHE = Path(__file__).parents[2] / "build" / "models" / "hub"
ENVIRONMENT = {"HF_HUB_CACHE": str(CACHE), "HF_HUB_OFFLINE": "1"}
"""With this, a node finds the model by its name, and cannot reach the hub."""
WANTED = f"the semantic extra, and the model {RECALL_MODEL} from the Hugging Face hub"


@cache
def model_folder():
    """None if it cannot be had."""
    try:
        import onnxruntime  # noqa: F401
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        paths = [
            try_to_load_from_cache(RECALL_MODEL, name, cache_dir=CACHE)
            or hf_hub_download(RECALL_MODEL, name, cache_dir=CACHE)
            for name in ("tokenizer.json", "onnx/model_quantized.onnx")
        ]
    except (ImportError, OSError):
        return None
    return Path(paths[0]).parent
