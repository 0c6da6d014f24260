"""`make FOLDER` saves pairs of operands, and `check FOLDER` compares their products with NumPy's."""

import itertools
import sys
from pathlib import Path

import numpy as np

SHAPES = [
    ((3, 4), (4, 5)),
    ((4,), (4, 5)),
    ((3, 4), (4,)),
    ((4,), (4,)),
    ((4,), (2, 4, 5)),
    ((2, 3, 4), (4,)),
    ((2, 1, 3, 4), (5, 4, 2)),
    ((0, 4), (4, 5)),
    ((3, 0), (0, 5)),
    ((0,), (0,)),
    ((0, 3, 4), (1, 4, 2)),
    ((65, 130), (130, 33)),
    # NumPy refuses the rest.
    ((3, 4), (5, 4)),
    ((3,), (4,)),
    ((), (4,)),
    ((2, 2), ()),
    ((2, 3, 4), (3, 4, 2)),
]
CASES = list(itertools.product(SHAPES, ["<f2", ">f4", "<f8"], [">f2", "<f4", ">f8"]))


def make(folder):
    random = np.random.default_rng(1)
    for number, (shapes, *types) in enumerate(CASES):
        case = folder / str(number)
        case.mkdir()
        for name, shape, dtype in zip("ab", shapes, types, strict=True):
            order = random.choice(["C", "F"])
            np.save(case / name, np.array(random.normal(size=shape), dtype, order=order))


def check(folder):
    for number, case in enumerate(CASES):
        a, b, out = (folder / str(number) / f"{name}.npy" for name in ["a", "b", "out"])
        a, b = np.load(a), np.load(b)
        try:
            want = a @ b
        except ValueError:
            assert not out.exists(), case
            continue
        got = np.load(out)
        assert (got.shape, got.dtype) == (want.shape, want.dtype), case
        a, b = a.astype("f8"), b.astype("f8")
        # Sums are in at least f32, and the result is rounded once.
        summing = a.shape[-1] * np.finfo(np.promote_types(got.dtype, "f4")).eps
        rounding = np.finfo(got.dtype)
        bound = summing * (abs(a) @ abs(b)) + rounding.eps * abs(a @ b)
        assert np.all(abs(got - a @ b) <= bound + rounding.smallest_subnormal), case


{"make": make, "check": check}[sys.argv[1]](Path(sys.argv[2]))
