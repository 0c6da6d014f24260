"""Writes seeded inputs of two sizes for a model, as PREFIX.0.npz and PREFIX.1.npz. The first is the one that is timed.

Usage: make_inputs.py NAME PREFIX. For `minilm` it also downloads the model, as PREFIX.onnx.
"""

import shutil
import sys

import numpy as np
from huggingface_hub import hf_hub_download

RANDOM = np.random.default_rng(0)
Arrays = dict[str, np.ndarray]


def floats(*shape: int) -> Arrays:
    return {"x": RANDOM.standard_normal(shape, dtype=np.float32)}


def texts(name: str, batch: int, length: int) -> Arrays:
    """Each text after the first is half as long, and padded."""
    ids, mask = RANDOM.integers(1000, 20000, (batch, length)), np.ones((batch, length), np.int64)
    mask[1:, length // 2 :] = 0
    if name == "minilm":
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    return {"x": ids, "attention_mask": mask}


def main() -> None:
    name, prefix = sys.argv[1:]
    if name == "minilm":
        model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        shutil.copyfile(model, f"{prefix}.onnx")
    if name in ("minilm", "distilbert"):
        sizes = [texts(name, 1, 128), texts(name, 3, 37)]
    elif name == "wav2vec2":
        sizes = [floats(1, 48000), floats(2, 12345)]
    else:
        sizes = [floats(1, 3, 224, 224), floats(2, 3, 224, 224)]
    for number, arrays in enumerate(sizes):
        np.savez(f"{prefix}.{number}.npz", allow_pickle=False, **arrays)


if __name__ == "__main__":
    main()
