#!/usr/bin/env python3
"""Compares `generate` with llama.cpp: token ids, and how far quantisation moves the logits.

For each FILE it prints both programs' mean KL divergence from the logits that llama.cpp gives for
the BF16.gguf beside it. It fails if ours is over 1.1 times llama.cpp's, or if token ids differ.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import llama_cpp
import numpy as np

HERE = Path(__file__).parent
TOKENS = 1024
LIMIT = 1.1
TEXTS = [
    "Déjà vu: a naïve café, à côté de l'hôtel, in Zürich and São Paulo.",
    "De\u0301ja\u0300 vu, with combining accents.",
    "Emoji 🙂, 👩‍👩‍👧 and 🇳🇴, then 日本語 and русский.",
    "Digits: 1, 22, 333, 1234567.89 and 3.14e-10, or ½ and ٣.",
    "Runs of  two,   three and        eight spaces,\ttabs\t\tand\n\n  lines.  ",
    "    def indented(x):\n        return x's  # it'll DON'T",
    "<|im_start|>user\nSpecial tokens<|im_end|>",
]


def log_probabilities(command: list, ids: Path) -> np.ndarray:
    out = ids.with_name("logits.npy")
    done = subprocess.run([*command, "--logits", ids, out], capture_output=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr.decode(errors="replace")[-2000:])
    logits = np.load(out).astype(np.float64)
    logits -= logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("generate", type=Path)
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE")
    args = parser.parse_args()

    vocabulary = llama_cpp.Llama(str(args.files[0]), vocab_only=True, verbose=False)
    prose = (HERE.parent.parent / "docs/architecture.md").read_text(encoding="utf-8")
    texts = [*TEXTS, prose]
    expected = [vocabulary.tokenize(text.encode(), special=True) for text in texts]
    command = [args.generate, "--model", args.files[0], "--raw", "--tokenize", "--", *texts]
    found = [json.loads(line) for line in subprocess.check_output(command).splitlines()]
    same = sum(ours == theirs for ours, theirs in zip(found, expected, strict=True))
    print(f"Token ids agree on {same} of {len(texts)} texts.\n")
    passed = same == len(texts)

    print("| File | Our KL | llama.cpp's | Ratio |\n|---|---|---|---|")
    peer = [sys.executable, HERE / "llama_peer.py", "--threads=2", "--model"]
    with tempfile.TemporaryDirectory() as folder:
        ids = Path(folder, "ids.npy")
        np.save(ids, np.array(expected[-1][:TOKENS]))
        model, exact = None, np.zeros(0)
        for file in args.files:
            if file.parent != model:
                model = file.parent
                exact = log_probabilities([*peer, model / "BF16.gguf"], ids)
            ours, theirs = (
                (np.exp(exact) * (exact - log_probabilities(program, ids))).sum(axis=1).mean()
                for program in ([args.generate, "--model", file], [*peer, file])
            )
            name = f"{file.parent.name} {file.stem}"
            print(f"| {name} | {ours:.5f} | {theirs:.5f} | {ours / theirs:.2f} |", flush=True)
            passed &= ours <= LIMIT * theirs
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
