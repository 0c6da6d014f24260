"""ONNX Runtime behind `infer`'s options, at its highest level of optimisation."""

import argparse
import os
import statistics
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort


def mib(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--inputs", required=True)
    parser.add_argument("--out", required=True)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--repeat", type=int, default=1)
    args = parser.parse_args()
    imports, inputs = mib("VmRSS"), dict(np.load(args.inputs))

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = args.threads
    start = time.perf_counter()
    session = ort.InferenceSession(args.model, options, providers=["CPUExecutionProvider"])
    load = time.perf_counter() - start

    names = [output.name for output in session.get_outputs()]
    np.savez(args.out, **dict(zip(names, session.run(None, inputs), strict=True)))
    # Its second run plans its memory.
    session.run(None, inputs)
    times = []
    for _ in range(args.repeat):
        start = time.perf_counter()
        session.run(None, inputs)
        times.append(time.perf_counter() - start)
    print(f"load_ms={load * 1e3:.1f} ms_per_run={statistics.median(times) * 1e3:.4f}")
    print(f"peak_rss_mib={mib('VmHWM') - imports:.1f}")


if __name__ == "__main__":
    main()
