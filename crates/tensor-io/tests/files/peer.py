"""`write FOLDER` saves arrays with NumPy and safetensors, and `check FOLDER` loads our copies of them.

An array's name ends in its shape. Its elements count up from 0 in row-major order, modulo 7.
"""

import itertools
import json
import math
import sys
import zipfile
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

TYPES = ["float16", "float32", "float64", "int8", "int32", "int64", "uint8", "uint32", "bool"]
SHAPES = [(), (0,), (3, 0, 2), (5,), (2, 3), (2, 3, 4), (1, 2) * 4]
ARRAYS = {
    f"{dtype} {list(shape)}": (np.arange(math.prod(shape)) % 7).astype(dtype).reshape(shape)
    for dtype, shape in [*itertools.product(TYPES, SHAPES), ("int32", (301, 300))]
}
INDEX = "model.safetensors.index.json"


def stored(array, byte_order, order):
    return np.array(array, array.dtype.newbyteorder(byte_order), order=order)


def write(folder):
    forms = list(itertools.product("<>", "CF"))
    for name, array in ARRAYS.items():
        for number, (form, major) in enumerate(itertools.product(forms, [1, 2, 3])):
            with open(folder / f"{name}.{number}.npy", "wb") as file:
                np.lib.format.write_array(file, stored(array, *form), (major, 0))
    for number, form in enumerate(forms):
        arrays = {name: stored(array, *form) for name, array in ARRAYS.items()}
        (np.savez_compressed if number % 3 else np.savez)(folder / f"{number}.npz", **arrays)
    # As if it were past 4 GiB.
    zipfile.ZIP64_LIMIT = 100
    np.savez(folder / "zip64.npz", **ARRAYS)
    save_file(ARRAYS, folder / "whole.safetensors", {"format": "np"})
    shard_of = {name: f"{array.dtype}.shard" for name, array in ARRAYS.items()}
    for shard in set(shard_of.values()):
        held = {name: array for name, array in ARRAYS.items() if shard_of[name] == shard}
        save_file(held, folder / shard, {"format": "np"})
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": shard_of}, indent=2))


def check_all(arrays):
    assert sorted(arrays) == sorted(ARRAYS)
    for name, want in ARRAYS.items():
        np.testing.assert_array_equal(arrays[name], want, name, strict=True)


def check(folder):
    check_all({path.stem: np.load(path) for path in folder.glob("*.npy")})
    for name, method in [("plain", zipfile.ZIP_STORED), ("packed", zipfile.ZIP_DEFLATED)]:
        with np.load(folder / f"{name}.npz") as archive:
            check_all(archive)
            assert {member.compress_type for member in archive.zip.infolist()} == {method}
    with np.load(folder / "names.npz") as archive:
        assert archive.files == ["é", "c:x", "dense/kernel:0"], archive.files
    check_all(load_file(folder / "whole.safetensors"))

    text = (folder / INDEX).read_text()
    index, arrays = json.loads(text), {}
    assert text == json.dumps(index, indent=2, sort_keys=True) + "\n"
    assert index["metadata"]["total_size"] == sum(array.nbytes for array in ARRAYS.values())
    for name, shard in index["weight_map"].items():
        with safe_open(folder / shard, "np") as file:
            assert file.metadata() == {"format": "np", "tensor_io_shard_id": index["shard_ids"][shard]}
            arrays[name] = file.get_tensor(name)
    check_all(arrays)


{"write": write, "check": check}[sys.argv[1]](Path(sys.argv[2]))
