#!/usr/bin/env python3
"""PyTorch's side of gpu-bench: answers each line of JSON on standard input with one.

The argument is the device. Only TF32 is set; every other setting is PyTorch's default.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

DTYPES = {
    "f32": torch.float32,
    "tf32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
}


def product(case: dict[str, Any], device: torch.device) -> Callable[[], object]:
    torch.set_float32_matmul_precision("high" if case["dtype"] == "tf32" else "highest")
    m, k, n = case["m"], case["k"], case["n"]
    # The same distributions as ours, since a card's power, and so its clock, depends on the values.
    a, b, bias, c = (
        torch.randn(shape, dtype=DTYPES[case["dtype"]], device=device)
        for shape in [(m, k), (k, n), (n,), (m, n)]
    )
    b *= k**-0.5
    if case["layer"]:
        return lambda: torch.nn.functional.gelu(torch.addmm(bias, a, b, out=c))
    return lambda: torch.mm(a, b, out=c)


def listed(case: dict[str, Any], device: torch.device) -> Callable[[], object]:
    """An op of the table in `ops.rs`, which gives the expression and describes its operands."""
    a, b, c = (
        torch.randn(shape, dtype=DTYPES[case["dtype"]], device=device)
        for shape in (case["shapes"] + [[1], [1]])[:3]
    )
    i = torch.randint(len(a), [case["indices"]], device=device)
    names = {"torch": torch, "F": torch.nn.functional, "a": a, "b": b, "c": c, "i": i, "m": a > 0}
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
    call: Callable[[], object] = eval("lambda: " + case["torch"], names)
    return call


def encoder(case: dict[str, Any], device: torch.device) -> Callable[[], object]:
    """The model of the conformance suite's `encoder.rs`, with weights of the same distributions."""
    torch.set_float32_matmul_precision("highest")
    dtype, functional = DTYPES[case["dtype"]], torch.nn.functional
    batch, tokens, hidden, heads = case["batch"], case["tokens"], case["hidden"], case["heads"]

    def normal(shape: list[int], mean: float, spread: float) -> torch.Tensor:
        return (torch.randn(shape, device=device) * spread + mean).to(dtype)

    def linear(inputs: int, outputs: int) -> Callable[[torch.Tensor], torch.Tensor]:
        weight, bias = normal([outputs, inputs], 0, inputs**-0.5), normal([outputs], 0, 0.1)
        return lambda x: functional.linear(x, weight, bias)

    def norm() -> Callable[[torch.Tensor], torch.Tensor]:
        weight, bias = normal([hidden], 1, 0.1), normal([hidden], 0, 0.1)
        return lambda x: functional.layer_norm(x, [hidden], weight, bias, 1e-12)

    inner = case["intermediate"]
    widths = [(hidden, 3 * hidden), (hidden, hidden), (hidden, inner), (inner, hidden)]
    layers = [[linear(*pair) for pair in widths] + [norm(), norm()] for _ in range(case["layers"])]
    words, positions = normal([case["vocabulary"], hidden], 0, 1), normal([tokens, hidden], 0, 0.5)
    first_norm = norm()
    ids = torch.randint(case["vocabulary"], [batch, tokens], device=device)
    # The mask is additive, since PyTorch would convert one of bools in every call.
    mask = torch.zeros([batch, 1, 1, tokens], dtype=dtype, device=device)
    for row in range(batch):
        mask[row, 0, 0, tokens - row % 4 * tokens // 8 :] = -torch.inf

    def call() -> torch.Tensor:
        x = first_norm(functional.embedding(ids, words) + positions)
        for qkv, mix, up, down, after_attention, after_feed_forward in layers:
            q, k, v = qkv(x).view(batch, tokens, 3, heads, -1).permute(2, 0, 3, 1, 4).unbind()
            by_head = functional.scaled_dot_product_attention(q, k, v, mask)
            x = after_attention(mix(by_head.transpose(1, 2).reshape(batch, tokens, hidden)) + x)
            x = after_feed_forward(down(functional.gelu(up(x))) + x)
        return x.mean(1)

    return call


def make_call(case: dict[str, Any], device: torch.device) -> Callable[[], object]:
    op, host = case["op"], torch.device("cpu")
    if op == "matmul":
        return product(case, device)
    if op == "quantised":
        return product(case | {"dtype": "f16", "layer": False}, device)
    if op == "encoder":
        return encoder(case, device)
    if op == "table":
        return listed(case, device)

    def tensor(where: torch.device) -> torch.Tensor:
        return torch.rand(case["len"], dtype=DTYPES[case["dtype"]], device=where)

    to = tensor(host if op == "down" else device)
    if op == "fill":
        value = case["value"]
        return to.zero_ if value == 0 else lambda: to.fill_(value)
    if op == "uniform":
        return to.uniform_
    if op == "normal":
        return to.normal_
    source = tensor({"up": host, "down": device, "copy": device, "across": device}[op])
    return lambda: to.copy_(source)


class Peer:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.call: Callable[[], object] | None = None
        self.graph: torch.cuda.CUDAGraph | None = None

    def synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def about(self, _: None) -> str:
        if self.device.type != "cuda":
            return f"PyTorch {torch.__version__} on the CPU"
        card = torch.cuda.get_device_name(self.device)
        return f"PyTorch {torch.__version__} with CUDA {torch.version.cuda} on {card}"

    def prepare(self, case: dict[str, Any]) -> None:
        self.call = self.graph = None  # Frees the last case's tensors first.
        self.call = make_call(case, self.device)
        self.turn(1)

    def prepared(self) -> Callable[[], object]:
        if self.call is None:
            raise ValueError("no case is prepared")
        return self.call

    def turn(self, calls: int) -> float:
        return self.seconds(self.prepared(), calls)

    def waiting_turn(self, settings: dict[str, Any]) -> float:
        """As `turn`, with a wait after each call. On a card, the call can replay a CUDA graph."""
        call = self.prepared()
        if self.device.type != "cuda":
            return self.seconds(call, settings["calls"])
        if settings["graphed"]:
            if self.graph is None:
                self.graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(self.graph):
                    call()
            call = self.graph.replay
        wait = torch.cuda.current_stream().synchronize
        return self.seconds(lambda: (call(), wait()), settings["calls"])

    def seconds(self, call: Callable[[], object], calls: int) -> float:
        """The seconds of one call. An untimed one lets the card switch over to this process."""
        call()
        self.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        self.synchronize()
        return (time.perf_counter() - start) / calls


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit("usage: torch_peer.py cpu|cuda:N")
    peer = Peer(torch.device(sys.argv[1]))
    if peer.device.type == "cuda":
        # Otherwise every call would switch to the card and back.
        torch.cuda.set_device(peer.device)
    with torch.inference_mode():
        for line in sys.stdin:
            ((method, argument),) = json.loads(line).items()
            try:
                answer = {"ok": getattr(peer, method)(argument)}
            except RuntimeError as error:
                answer = {"error": " ".join(str(error).split())}
            print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
