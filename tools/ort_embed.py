#!/usr/bin/env python3
"""Embeds stdin's lines with all-MiniLM-L6-v2 on ONNX Runtime: f32, batch 1, mean pooling, L2 norm.

Needs numpy, onnxruntime, tokenizers<1 and huggingface_hub. The workers share one session.
lines_per_s covers model + pooling, after one warm-up line; tokenising is not timed.
"""

import argparse
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort  # type: ignore[import-untyped]
from numpy.typing import NDArray
from tokenizers import Tokenizer


def status_mib(key: str) -> float:  # Linux only
    with open("/proc/self/status") as f:
        return next(int(row.split()[1]) for row in f if row.startswith(key)) / 1024


def main() -> None:
    p = argparse.ArgumentParser(description=__doc__)
    p.add_argument(
        "--threads", type=int, default=1, help="intra-op threads of the session"
    )
    p.add_argument("--workers", type=int, default=1, help="threads calling the session")
    p.add_argument("--out", help="write the [lines, 384] f32 embeddings to this .npy")
    p.add_argument(
        "--model",
        help="folder with tokenizer.json and onnx/model.onnx (default: the Hub)",
    )
    p.add_argument(
        "--no-arena", action="store_true", help="turn off the memory arena and patterns"
    )
    a = p.parse_args()
    lines = [line.rstrip("\n") for line in sys.stdin]
    if not lines:
        p.error("no lines on stdin")
    if not a.model:
        from huggingface_hub import hf_hub_download

        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        a.model = os.path.dirname(
            hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")
        )
    base, started = status_mib("VmRSS"), time.perf_counter()

    tok = Tokenizer.from_file(f"{a.model}/tokenizer.json")
    tok.no_padding()  # the file asks for padding and truncation to 128
    tok.enable_truncation(256)
    so = ort.SessionOptions()
    so.intra_op_num_threads, so.inter_op_num_threads = a.threads, 1
    so.enable_cpu_mem_arena = so.enable_mem_pattern = not a.no_arena
    session = ort.InferenceSession(
        f"{a.model}/onnx/model.onnx", so, ["CPUExecutionProvider"]
    )

    def encode(line: str) -> NDArray[np.int64]:
        return np.array([tok.encode(line).ids], dtype=np.int64)

    def embed(ids: NDArray[np.int64]) -> NDArray[np.float32]:
        feed = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        v: NDArray[np.float32] = session.run(["last_hidden_state"], feed)[0][0].mean(
            axis=0
        )
        return v / np.linalg.norm(v)

    embed(encode(lines[0]))
    first_at, load_s, loaded = (
        time.time(),
        time.perf_counter() - started,
        status_mib("VmRSS"),
    )
    ids = [encode(line) for line in lines]
    t = time.perf_counter()
    with ThreadPoolExecutor(a.workers) as pool:
        out = np.stack(list(pool.map(embed, ids)))
    rate, peak = len(lines) / (time.perf_counter() - t), status_mib("VmHWM")
    print(
        f"lines_per_s={rate:.1f} peak_rss_mib={peak:.0f} growth_mib={peak - base:.0f} "
        f"loaded_rss_mib={loaded:.0f} load_s={load_s:.3f} first_at={first_at:.3f}"
    )
    if a.out:
        np.save(a.out, out)


if __name__ == "__main__":
    main()
