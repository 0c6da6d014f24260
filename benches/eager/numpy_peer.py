#!/usr/bin/env python3
"""NumPy's side of eager-bench: answers each line of JSON on standard input with one.

The argument is the folder through which the two sides exchange arrays.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import scipy.special

Array: TypeAlias = np.ndarray[Any, Any]
DTYPES: dict[str, Any] = {
    "f32": np.float32,
    "f64": np.float64,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "i8": np.int8,
    "i32": np.int32,
    "i64": np.int64,
    "u8": np.uint8,
    "u32": np.uint32,
    "bool": np.bool_,
}


def softmax(x: Array, axis: int) -> Array:
    powers: Array = np.exp(x - x.max(axis, keepdims=True))
    powers /= powers.sum(axis, keepdims=True)
    return powers


def logsumexp(x: Array, axis: int) -> Array:
    top = x.max(axis, keepdims=True)
    result: Array = np.log(np.exp(x - top).sum(axis, keepdims=True)) + top
    return result


def top_k(x: Array, k: int, axis: int) -> Array:
    """The k greatest, from the greatest down. Like ours, it finds their indices too."""
    k = min(k, x.shape[axis])
    indices = np.argpartition(x, -k, axis).take(range(-k, 0), axis)
    order = np.flip(np.take_along_axis(x, indices, axis).argsort(axis, kind="stable"), axis)
    return np.take_along_axis(x, np.take_along_axis(indices, order, axis), axis)


def put(x: Array, indices: Array, updates: Array, axis: int) -> Array:
    x = x.copy()
    np.put_along_axis(x, indices, updates, axis)
    return x


def at(function: np.ufunc, x: Array, indices: Array, updates: Array, axis: int) -> Array:
    """`function.at` on a copy, with an index for each slice or for each element."""
    x, where = x.copy(), [slice(None)] * 2 if indices.ndim == 1 else np.indices(x.shape, sparse=True)
    function.at(x, tuple(indices if i == axis else part for i, part in enumerate(where)), updates)
    return x


def one_hot(labels: Array, classes: int, dtype: Any) -> Array:
    rows = np.zeros((len(labels), classes), dtype)
    rows[np.arange(len(labels)), labels] = 1
    return rows


class Peer:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.operands: dict[str, Array] = {}
        self.dtype: Any = None
        self.call: Callable[[], object] = lambda: None

    def about(self, _: None) -> str:
        return f"NumPy {np.__version__}"

    def draw(self, form: dict[str, Any]) -> None:
        """Makes the operands that `operands.rs` describes, and saves them for the other side."""
        self.operands, self.dtype, rng = {}, DTYPES[form["dtype"]], np.random.default_rng(0)
        rows, columns = shape = form["shape"]
        stored = shape[::-1] if form["transposed"] else shape
        kind = "f" if form["dtype"] == "bf16" else np.dtype(self.dtype).kind

        def values(shape: list[int]) -> Array:
            if kind == "f":
                return rng.standard_normal(shape)
            high = {"bool": 2, "i8": 128, "u8": 256}.get(form["dtype"], 1 << 20)
            return rng.integers(-high if kind == "i" else 0, high, shape)

        typed = {
            "a": values(stored),
            "b": values(shape),
            "p": rng.uniform(0.5, 3, stored) if kind == "f" else rng.integers(1, 8, stored),
            "u": np.exp(values(stored) / 1024) if kind == "f" else rng.integers(0, 4, stored) | 1,
            "z": np.zeros(stored),
            "r": values([columns]),
            "c": values([rows, 1]),
        }
        arrays = {name: x.astype(self.dtype) for name, x in typed.items()}
        arrays["m"] = rng.integers(0, 2, shape, np.bool_)
        for axis, size in enumerate(shape):
            arrays[f"i{axis}"] = rng.integers(0, size, size)
            arrays[f"e{axis}"] = rng.integers(0, size, shape)
        for name, x in arrays.items():
            is_bf16 = x.dtype == ml_dtypes.bfloat16
            np.save(self.folder / f"{name}.npy", x.astype(np.float32) if is_bf16 else x)
            self.operands[name] = x.T if form["transposed"] and name in "apuz" else x

    def function(self, case: dict[str, Any], operands: dict[str, Array]) -> Callable[[], Array]:
        axis = case["axis"]
        chosen = {"axis": axis, "i": operands[f"i{axis}"], "e": operands[f"e{axis}"]}
        names = globals() | operands | chosen | {"erf": scipy.special.erf}
        call: Callable[[], Array] = eval("lambda: " + case["numpy"], names)
        return call

    def prepare(self, case: dict[str, Any]) -> None:
        self.call = self.function(case, self.operands)

    def check(self, case: dict[str, Any]) -> None:
        """Compares the other side's result with ours, which is computed in f64 for any float."""
        is_float = np.dtype(self.dtype).kind not in "iub"
        wide = {
            name: x.astype(np.float64) if is_float and x.dtype == self.dtype else x
            for name, x in self.operands.items()
        }
        got, want = np.load(self.folder / "result.npy"), np.asarray(self.function(case, wide)())
        if got.shape != want.shape:
            raise ValueError(f"our result is {got.shape}, and NumPy's {want.shape}")
        result_type, slack = DTYPES[case["result"]], np.zeros(want.shape)
        want = want.astype(result_type).astype(np.float64)
        if np.dtype(result_type).kind not in "iub":
            finite = np.abs(want[np.isfinite(want)])
            usual = float(np.median(finite)) if finite.size else 0.0
            units = 2 if np.dtype(result_type).itemsize == 2 else 256
            slack = units * float(ml_dtypes.finfo(result_type).eps) * (np.abs(want) + usual + 1e-3)
        wrong = ~((np.abs(got - want) <= slack) | (got == want) | np.isnan(got) & np.isnan(want))
        if wrong.any():
            index = tuple(map(int, np.argwhere(wrong)[0]))
            raise ValueError(f"our element {index} is {got[index]}, and NumPy's {want[index]}")

    def turn(self, calls: int) -> float:
        call, start = self.call, time.perf_counter()
        for _ in range(calls):
            call()
        return (time.perf_counter() - start) / calls


def main() -> None:
    peer = Peer(Path(sys.argv[1]))
    np.seterr(all="ignore")
    for line in sys.stdin:
        ((method, argument),) = json.loads(line).items()
        try:
            answer = {"ok": getattr(peer, method)(argument)}
        except (TypeError, ValueError) as error:
            answer = {"error": str(error)}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
