"""Runs the node cases of the `onnx` wheel through `infer`: each must be right, or be refused cleanly.

Each case is also run with a symbol for every axis of its inputs, which must not make it wrong.
Usage: node_cases.py INFER [FILTER]
"""

import collections
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

CASES = Path(onnx.__file__).parent / "backend/test/data/node"
LEAST_RIGHT = {"fixed": 1290, "symbolic": 990}


def arrays(folder, kind, infos):
    """The tensors among a case's inputs or outputs, by name."""
    found = {}
    for number, info in enumerate(infos):
        path = folder / f"{kind}_{number}.pb"
        if info.type.HasField("tensor_type") and path.exists():
            found[info.name] = numpy_helper.to_array(onnx.load_tensor(path))
    return found


def savable(array):
    """NumPy saves bf16 as two plain bytes. `infer` refuses the other odd types before it reads them."""
    if array.dtype.name == "bfloat16":
        return array.view("V2")
    return array if array.dtype.kind in "biuf" and array.dtype.isbuiltin == 1 else np.zeros(0)


def difference(got, expected):
    """The tolerances are those of the wheel's own runner."""
    rtol = 1e-3
    if expected.dtype.name == "bfloat16":
        expected, rtol = expected.astype(np.float32), 2**-6
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return f"{got.dtype} {got.shape} is not {expected.dtype} {expected.shape}"
    if expected.dtype.kind == "f":
        same = np.isclose(got, expected, rtol=rtol, atol=1e-7, equal_nan=True)
    else:
        same = got == expected
    return None if same.all() else f"{got[~same][:4]} is not {expected[~same][:4]}"


def make_symbolic(graph):
    """Gives each axis of each input a name of its own, unless its size is 1. Returns their options."""
    bounds = []
    for info in graph.input:
        for axis in info.type.tensor_type.shape.dim:
            if axis.dim_value > 1:
                bounds.append(f"--bound=size{len(bounds)}={axis.dim_value + 3}")
                axis.dim_param = f"size{len(bounds) - 1}"
    return bounds


def check(infer, case, sizes):
    model, data = onnx.load(case / "model.onnx"), case / "test_data_set_0"
    graph, bounds = model.graph, make_symbolic(model.graph) if sizes == "symbolic" else []
    inputs, expected = arrays(data, "input", graph.input), arrays(data, "output", graph.output)
    with tempfile.TemporaryDirectory() as folder:
        path, given, out = (Path(folder, name) for name in ["model.onnx", "in.npz", "out.npz"])
        onnx.save(model, path)
        np.savez(given, **{name: savable(array) for name, array in inputs.items()})
        names = list(inputs)
        # As few inputs as will do become constants, so that the kernels run and are not folded.
        # With symbols, the first input never does.
        for fixed in [names[start:] for start in range(len(names), 0 if bounds else -1, -1)]:
            command = [infer, path, "--inputs", given, "--out", out, "--threads=1", *bounds]
            command += [f"--fix={name}" for name in fixed]
            run = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
            if run.returncode != 1 or not (bounds or "is not known before a run" in run.stderr):
                break
        if run.returncode == 1 and "error: " in run.stderr and not out.exists():
            return "refused", run.stderr.strip().split("model.onnx: ")[-1]
        if run.returncode != 0:
            return "crashed", run.stderr
        with np.load(out) as got:
            problems = [difference(got[name], array) for name, array in expected.items()]
        return ("wrong", str(problems)) if any(problems) else ("right", "")


def passes(infer, wanted, sizes):
    cases = sorted(case for case in CASES.iterdir() if wanted in case.name)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        outcomes = list(pool.map(lambda case: check(infer, case, sizes), cases))
    for case, (verdict, why) in zip(cases, outcomes, strict=True):
        if verdict != "right":
            print(sizes, verdict, case.name, " ".join(why.split()))
    counts = collections.Counter(verdict for verdict, _ in outcomes)
    print(f"{len(cases)} cases with {sizes} sizes: {dict(counts)}")
    too_few = not wanted and counts["right"] < LEAST_RIGHT[sizes]
    return not (too_few or counts["wrong"] or counts["crashed"])


if __name__ == "__main__":
    verdicts = [passes(sys.argv[1], "".join(sys.argv[2:]), sizes) for sizes in LEAST_RIGHT]
    sys.exit(0 if all(verdicts) else 1)
