"""Records the results and gradients of the ops in ../conv.rs, in f64, as pytorch-conv.safetensors.

Needs `torch` (2.13 made the file) and `safetensors`.
"""

import math
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch.nn import functional as F

IMAGES = [[2, 2, 5, 4]]
NORMED = [[2, 4, 3], [4], [4], [4], [4]]
WINDOW = {"kernel_size": (3, 2), "stride": 2, "padding": 1, "ceil_mode": True}
RUNNING = {name: torch.zeros(4, dtype=torch.float64) for name in ["mean", "variance"]}
OPS = {
    "conv1d": (
        [[3, 2, 8], [3, 2, 3], [3]],
        lambda x, w, b: F.conv1d(F.pad(x, (2, 0)), w, b, stride=2),
    ),
    "conv2d": (
        [[2, 4, 3, 4], [2, 2, 2, 3]],
        lambda x, w: F.conv2d(x, w, stride=(1, 2), dilation=(2, 1), padding=1, groups=2),
    ),
    "conv3d": (
        [[1, 1, 3, 2, 4], [2, 1, 2, 2, 2], [2]],
        lambda x, w, b: F.conv3d(x, w, b, stride=(2, 1, 3), padding=(0, 1, 0)),
    ),
    "depthwise": (
        [[1, 3, 3, 4], [3, 1, 3, 3]],
        lambda x, w: F.conv2d(x, w, stride=2, padding=1, groups=3),
    ),
    "transposed1d": (
        [[2, 4, 3], [4, 1, 3], [2]],
        lambda *x: F.conv_transpose1d(*x, stride=4, dilation=2, output_padding=3, groups=2),
    ),
    "transposed2d": (
        [[1, 2, 3, 2], [2, 3, 3, 2]],
        lambda *x: F.conv_transpose2d(*x, stride=(2, 3), padding=(1, 0), output_padding=(1, 0)),
    ),
    "max_pool": (IMAGES, lambda x: F.max_pool2d(x, dilation=(1, 2), **WINDOW)),
    "avg_pool": (IMAGES, lambda x: F.avg_pool2d(x, **WINDOW)),
    "avg_pool_inside": (IMAGES, lambda x: F.avg_pool2d(x, count_include_pad=False, **WINDOW)),
    "adaptive_avg_pool": (IMAGES, lambda x: F.adaptive_avg_pool2d(x, (3, 3))),
    "adaptive_max_pool": (IMAGES, lambda x: F.adaptive_max_pool2d(x, (2, 3))),
    "nearest": (IMAGES, lambda x: F.interpolate(x, (3, 7))),
    "linear": (IMAGES, lambda x: F.interpolate(x, (3, 7), mode="bilinear")),
    "aligned": (IMAGES, lambda x: F.interpolate(x, (3, 7), mode="bilinear", align_corners=True)),
    "group_norm": (NORMED[:3], lambda x, w, b: F.group_norm(x, 2, w, b, 0.1)),
    "instance_norm": (NORMED[:3], lambda x, w, b: F.instance_norm(x, weight=w, bias=b, eps=0.1)),
    "batch_norm": (NORMED, lambda x, w, b, m, v: F.batch_norm(x, m, v.abs(), w, b, eps=0.1)),
    "batch_norm_training": (
        NORMED[:3],
        lambda x, w, b: F.batch_norm(x, *RUNNING.values(), w, b, True, 0.25, 0.1),
    ),
}


def scrambled(seed, shape):
    i = torch.arange(math.prod(shape)).reshape(shape)
    return (((i + 1) * (37 + 2 * seed) + 101 * seed) % 251).double() / 125 - 1


recorded = {}
for name, (shapes, op) in OPS.items():
    operands = [scrambled(i, shape).requires_grad_(i < 3) for i, shape in enumerate(shapes)]
    y = op(*operands)
    gradients = torch.autograd.grad((y * scrambled(9, y.shape)).sum(), operands[:3])
    for i, tensor in enumerate([y, *gradients]):
        recorded[f"{name}.{i}"] = tensor.detach().contiguous()
save_file(recorded | RUNNING, Path(__file__).with_name("pytorch-conv.safetensors"))
