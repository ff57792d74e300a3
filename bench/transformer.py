"""Trains one small transformer twice, with PyTorch's `linear` and with ours, and compares losses and step times.

python bench/transformer.py [--json results.json]
"""

import argparse
import copy
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from common import harness
from torch import nn
from torch.nn import functional

import numbagemm.torch

STEPS, BATCH, LENGTH, WIDTH, HEADS, LAYERS, SYMBOLS = 200, 32, 512, 1024, 16, 4, 256
WINDOW, ALLOWED = 10, 0.02  # the mean losses of WINDOW steps may differ by the share ALLOWED
LINEARS = {"torch": functional.linear, "numbagemm": numbagemm.torch.linear}


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2))
        self.qkv, self.merge = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: torch.Tensor, apply: Callable) -> torch.Tensor:
        q, k, v = apply(self.qkv, self.norms[0](x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + apply(self.merge, attended.transpose(1, 2).flatten(2))
        return x + apply(self.down, functional.gelu(apply(self.up, self.norms[1](x))))


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.symbols, self.places = nn.Embedding(SYMBOLS, WIDTH), nn.Parameter(torch.zeros(LENGTH, WIDTH))
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, SYMBOLS)

    def forward(self, text: torch.Tensor, linear: Callable) -> torch.Tensor:
        def apply(layer: nn.Linear, x: torch.Tensor) -> torch.Tensor:
            return linear(x, layer.weight, layer.bias)

        x = self.symbols(text) + self.places
        for block in self.blocks:
            x = block(x, apply)
        return apply(self.head, self.norm(x))


def batches() -> torch.Tensor:
    """Bytes of Python's standard library, which every machine has."""
    sources = sorted(Path(json.__file__).parents[1].glob("*.py"))
    text = torch.frombuffer(bytearray(b"".join(path.read_bytes() for path in sources)), dtype=torch.uint8)
    starts = torch.randint(len(text) - LENGTH, (STEPS, BATCH, 1))
    return text[starts + torch.arange(LENGTH + 1)].cuda().long()


def step(model: nn.Module, optimizer: torch.optim.Optimizer, batch: torch.Tensor, linear: Callable) -> dict:
    start = time.perf_counter()
    with torch.autocast("cuda", torch.bfloat16):
        loss = functional.cross_entropy(model(batch[:, :-1], linear).flatten(0, 1), batch[:, 1:].flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return {"loss": loss.item(), "seconds": time.perf_counter() - start}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--json", type=Path)
    parser.add_argument("--commit")
    arguments = parser.parse_args()
    results = harness.provenance(arguments.commit) | {"health": harness.health(), "title": "training run"}

    torch.manual_seed(0)
    first = Transformer().cuda()
    models = {name: copy.deepcopy(first) for name in LINEARS}
    optimizers = {name: torch.optim.AdamW(model.parameters(), fused=True) for name, model in models.items()}
    steps: dict[str, list[dict]] = {name: [] for name in LINEARS}
    for i, batch in enumerate(batches()):
        for name in list(LINEARS)[:: 1 if i % 2 else -1]:  # the two models take turns to go first
            optimizers[name].param_groups[0]["lr"] = 3e-4 * min(1, (i + 1) / 50)
            steps[name].append(step(models[name], optimizers[name], batch, LINEARS[name]))
        if i % 20 == 19:
            print(f"step {i + 1:3}:", ", ".join(f"{name} {each[-1]['loss']:.4f}" for name, each in steps.items()))

    results["training"] = {
        name: {"seconds": statistics.median(x["seconds"] for x in each), "losses": [round(x["loss"], 4) for x in each]}
        for name, each in steps.items()
    }
    theirs, ours = (torch.tensor(x["losses"]).view(-1, WINDOW).mean(1) for x in results["training"].values())
    apart = (ours / theirs - 1).abs().max().item()
    print(", ".join(f"{name} {x['seconds'] * 1e3:.2f} ms a step" for name, x in results["training"].items()))
    print(f"the mean losses of {WINDOW} steps differ by {apart:.2%} at most")
    if arguments.json:
        arguments.json.write_text(json.dumps(results))
    if not apart <= ALLOWED:
        sys.exit("the loss curves have parted")


if __name__ == "__main__":
    main()
