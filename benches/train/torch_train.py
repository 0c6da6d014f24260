#!/usr/bin/env python3
"""PyTorch's side of the training benchmark: one run, which prints its figures."""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTH, HEADS, WIDE = 384, 12, 1536


def resident_mib(field: str) -> float:
    words = Path("/proc/self/status").read_text().split()
    return int(words[words.index(f"{field}:") + 1]) / 1024


def step(
    model: nn.Module, optimizer: torch.optim.Optimizer, inputs: Tensor, labels: Tensor
) -> float:
    loss = functional.cross_entropy(model(inputs), labels)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.item()


def perceptron() -> nn.Module:
    return nn.Sequential(
        nn.Linear(64, 256),
        nn.ReLU(inplace=True),
        nn.Linear(256, 256),
        nn.ReLU(inplace=True),
        nn.Linear(256, 10),
    )


def convolutional() -> nn.Module:
    model = nn.Sequential(nn.Unflatten(1, (1, 8, 8)))
    for inputs, outputs in [(1, 16), (16, 32)]:
        model.append(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False))
        model.extend([nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)])
    model.extend([nn.MaxPool2d(2), nn.Flatten(), nn.Linear(512, 10)])
    # This is the quicker of PyTorch's two layouts.
    return model.to(memory_format=torch.channels_last)


def digits(kind: str, data: Path, epochs: int, seed: int) -> None:
    table = torch.from_numpy(np.loadtxt(data, delimiter=",", dtype=np.int64))
    pixels, labels = table[:, :64].float() / 16, table[:, 64].contiguous()
    count = len(table) * 4 // 5
    torch.manual_seed(seed)
    model = perceptron() if kind == "mlp" else convolutional()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)

    steps, start = 0, 0.0
    for epoch in range(epochs):
        # The first epoch loads code and starts libraries, so it is not timed.
        if epoch == 1:
            steps, start = 0, time.perf_counter()
        order = torch.randperm(count)
        for batch in zip(pixels[order].split(64), labels[order].split(64), strict=True):
            step(model, optimizer, *batch)
            steps += 1
    rate = steps / (time.perf_counter() - start)
    right = model.eval()(pixels[count:]).argmax(1) == labels[count:]
    print(f"accuracy={right.float().mean():.3f} steps_per_s={rate}")


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query = nn.Linear(WIDTH, WIDTH)
        self.key = nn.Linear(WIDTH, WIDTH)
        self.value = nn.Linear(WIDTH, WIDTH)
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.first_norm = nn.LayerNorm(WIDTH, eps=1e-12)
        self.widen = nn.Linear(WIDTH, WIDE)
        self.narrow = nn.Linear(WIDE, WIDTH)
        self.second_norm = nn.LayerNorm(WIDTH, eps=1e-12)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (
            part(x).unflatten(2, (HEADS, -1)).transpose(1, 2)
            for part in (self.query, self.key, self.value)
        )
        by_head = functional.scaled_dot_product_attention(q, k, v)
        x = self.first_norm(self.merge(by_head.transpose(1, 2).flatten(2)) + x)
        return self.second_norm(self.narrow(functional.gelu(self.widen(x))) + x)


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(30522, WIDTH)
        self.positions = nn.Embedding(512, WIDTH)
        self.norm = nn.LayerNorm(WIDTH, eps=1e-12)
        self.layers = nn.Sequential(*(Layer() for _ in range(6)))
        self.head = nn.Linear(WIDTH, 2)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.norm(self.words(ids) + self.positions.weight[: ids.shape[1]])
        return self.head(self.layers(x).mean(1))


def encoder(folder: Path, steps: int) -> None:
    """Starts from the parameters and batches in `folder`, and times the last `steps`."""

    def load(name: str) -> Tensor:
        return torch.from_numpy(np.load(folder / f"{name}.npy"))

    # The first optimiser imports much of PyTorch, and imports are not to be counted.
    torch.optim.AdamW([torch.zeros(1)], fused=True).zero_grad()
    imported = resident_mib("VmRSS")
    model = Encoder()
    for name, parameter in model.named_parameters():
        parameter.detach().copy_(load(name))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    batches = list(zip(load("ids"), load("labels"), strict=True))

    losses = [step(model, optimizer, *batch) for batch in batches[:-steps]]
    start = time.perf_counter()
    losses += [step(model, optimizer, *batch) for batch in batches[-steps:]]
    rate, peak = steps / (time.perf_counter() - start), resident_mib("VmHWM")
    print(
        f"steps_per_s={rate} peak_rss_mib={peak} growth_mib={peak - imported} "
        f"losses={','.join(map(str, losses))}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["about", "digits", "encoder"])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--model", choices=["mlp", "cnn"], default="mlp", help="digits")
    parser.add_argument("--data", type=Path, help="digits: scikit-learn's file")
    parser.add_argument("--epochs", type=int, default=30, help="digits: at least 2")
    parser.add_argument("--seed", type=int, default=1, help="digits")
    parser.add_argument("--folder", type=Path, help="encoder: the .npy files")
    parser.add_argument("--steps", type=int, default=4, help="encoder: timed steps")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    if arguments.what == "digits":
        digits(arguments.model, arguments.data, arguments.epochs, arguments.seed)
    elif arguments.what == "encoder":
        encoder(arguments.folder, arguments.steps)
    else:
        blas = torch.__config__.show().partition("BLAS_INFO=")[2].partition(",")[0]
        print(f"version={torch.__version__},blas:{blas}")


if __name__ == "__main__":
    main()
