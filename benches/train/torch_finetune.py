"""PyTorch's side of the fine-tuning benchmark: `finetune`'s recipe, on `transformers`."""

import argparse
import csv
import os
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForSequenceClassification, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
RATE, ADAPTER_RATE, HEAD_RATE, WARM_UP = 1e-4, 1e-3, 1e-2, 30


class Adapted(nn.Module):
    """A frozen linear layer with a low-rank adapter."""

    def __init__(self, layer: nn.Linear, rank: int) -> None:
        super().__init__()
        self.layer = layer
        self.lora_a = nn.Linear(layer.in_features, rank, bias=False)
        self.lora_b = nn.Linear(rank, layer.out_features, bias=False)
        nn.init.zeros_(self.lora_b.weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x) + self.lora_b(2 * self.lora_a(x))


def read(path: Path) -> tuple[list[str], list[str]]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    return [row["text"] for row in rows], [row["category"] for row in rows]


def add_adapters(encoder: nn.Module, rank: int) -> None:
    encoder.requires_grad_(False)
    for parent in list(encoder.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear):
                setattr(parent, name, Adapted(child, rank))


def optimiser(model: nn.Module) -> torch.optim.Optimizer:
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in model.named_parameters():
        own_rate = ADAPTER_RATE if "lora_" in name else RATE
        rate = HEAD_RATE if name.startswith("classifier") else own_rate
        decay = 0.0 if name.endswith(".bias") or "LayerNorm" in name else 0.01
        if parameter.requires_grad:
            groups.setdefault((rate, decay), []).append(parameter)
    settings = [
        {"params": own, "lr": rate, "weight_decay": decay}
        for (rate, decay), own in groups.items()
    ]
    return torch.optim.AdamW(settings, fused=True)


def factor(taken: int, each: int) -> float:
    """It falls to 0 in each epoch of `each` steps, in the first after a warm-up."""
    peak = min(WARM_UP, each // 4) if taken < each else 0
    step = taken % each
    return (step + 1) / peak if step < peak else 1 - (step - peak) / (each - peak)


def join(store: Path) -> tuple[int, int]:
    """Joins the other processes of Open MPI's launcher, on gloo. Returns rank and size."""
    rank, size = (int(os.environ[f"OMPI_COMM_WORLD_{x}"]) for x in ("RANK", "SIZE"))
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", store.as_uri(), world_size=size, rank=rank)
    return rank, size


def train(options: argparse.Namespace) -> None:
    (texts, names), (tests, test_names) = read(options.train), read(options.test)
    classes = sorted(set(names))
    labels = torch.tensor([classes.index(name) for name in names])
    torch.manual_seed(options.seed)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    # Ours has no dropout inside attention, and without it PyTorch takes its fused kernel.
    model = AutoModelForSequenceClassification.from_pretrained(
        MODEL, num_labels=len(classes), attention_probs_dropout_prob=0.0
    ).train()
    if options.lora:
        add_adapters(model.bert, options.lora)
    adam = optimiser(model)
    step_size = options.batch * options.accumulate
    each = -(-len(texts) // step_size)
    schedule = torch.optim.lr_scheduler.LambdaLR(adam, lambda n: factor(n, each))
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    rank, size = join(options.store) if options.store else (0, 1)
    runner = model
    if size > 1:
        runner = DistributedDataParallel(
            model, gradient_as_bucket_view=True, broadcast_buffers=False
        )

    orders = [torch.randperm(len(texts)) for _ in range(options.epochs)]
    batches = [rows for order in orders for rows in order.split(step_size)]
    seconds, batches = 0.0, batches[: options.steps]
    for rows in batches:
        parts = rows.tensor_split(options.accumulate)[rank::size]
        own = ([texts[i] for i in part] for part in parts)
        inputs = [tokenizer(part, padding=True, return_tensors="pt") for part in own]
        start = time.perf_counter()
        for number, part in enumerate(parts):
            # DDP exchanges the gradients only during the last backward pass.
            is_early = size > 1 and number + 1 < len(parts)
            with runner.no_sync() if is_early else nullcontext():
                loss = runner(**inputs[number], labels=labels[part]).loss
                (loss / len(parts)).backward()
        nn.utils.clip_grad_norm_(trained, 1.0, foreach=True)
        adam.step()
        adam.zero_grad()
        schedule.step()
        seconds += time.perf_counter() - start

    if size > 1:
        distributed.destroy_process_group()
    if rank > 0:
        return
    guesses = logits(model, tokenizer, tests).argmax(1)
    accuracy = np.mean([classes[i] == name for i, name in zip(guesses, test_names)])
    words = Path("/proc/self/status").read_text().split()
    peak = int(words[words.index("VmHWM:") + 1]) / 1024
    rate = len(batches) / seconds
    print(f"accuracy={accuracy:.3f} steps_per_s={rate:.3f} peak_rss_mib={peak:.1f}")


@torch.inference_mode()
def logits(model: nn.Module, tokenizer: AutoTokenizer, texts: list[str]) -> np.ndarray:
    parts = [texts[first : first + 32] for first in range(0, len(texts), 32)]
    inputs = (tokenizer(part, padding=True, return_tensors="pt") for part in parts)
    return torch.cat([model.eval()(**part).logits for part in inputs]).numpy()


def compare(folder: Path, test: Path) -> None:
    model, report = AutoModelForSequenceClassification.from_pretrained(
        folder, output_loading_info=True
    )
    if any(report.values()):
        raise SystemExit(f"{folder} does not load cleanly: {report}")
    theirs = logits(model, AutoTokenizer.from_pretrained(folder), read(test)[0])
    print(f"difference={np.abs(theirs - np.load(folder / 'logits.npy')).max():e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", type=Path)
    parser.add_argument("--test", type=Path, required=True)
    parser.add_argument("--compare", type=Path, help="an export, with logits.npy")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--lora", type=int)
    parser.add_argument("--accumulate", type=int, default=1)
    parser.add_argument("--store", type=Path, help="a new file, to run on DDP")
    for name, default in [("epochs", 3), ("batch", 16), ("seed", 1), ("threads", 1)]:
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    if options.compare:
        compare(options.compare, options.test)
    else:
        train(options)


if __name__ == "__main__":
    main()
