"""Writes models into the folder that it is given, with the `gguf` package.

Each has a tensor of every type, whose name is the type's and the shape, and whose bytes count up modulo 251.
"""

import sys
from pathlib import Path

import gguf
import numpy as np


def write(path, alignment=None, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    if alignment:
        writer.add_custom_alignment(alignment)
    for kind in ["uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"]:
        getattr(writer, f"add_{kind}")(kind, 100)
    writer.add_float32("float32", 0.5)
    writer.add_float64("float64", 0.1)
    writer.add_bool("bool", True)
    writer.add_array("tokens", ["a", "é▁"])
    writer.add_array("scores", [0.5, -1.0])
    writer.add_array("nested", [[1, 2], [3]])
    for kind, (block_len, block_bytes) in gguf.GGML_QUANT_SIZES.items():
        # No model stores Q8_1, and this package gives its block 40 bytes where ggml's has 36.
        if kind.name != "Q8_1":
            data = (np.arange(6 * block_bytes) % 251).astype(np.uint8).reshape(3, -1)
            writer.add_tensor(f"{kind.name} {[3, 2 * block_len]}", data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


folder = Path(sys.argv[1])
write(folder / "whole.gguf")
write(folder / "aligned.gguf", alignment=256)
write(folder / "split.gguf", split_max_tensors=20, small_first_shard=True)
write(folder / "big.gguf", endianess=gguf.GGUFEndian.BIG)
