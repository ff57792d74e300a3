"""Races the kernels of docs/hopper-tutorial.md against cuBLAS and PyTorch's attention, and times their launch.

python bench/tutorial.py [part ...] [--json results.json]
"""

import argparse
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch
from common import command, harness, pages
from common.harness import Contender, Operands
from common.host import clock
from common.metrics import OURS, Row
from common.workloads import Workload
from numba import cuda

import numbagemm as ng
from numbagemm import tiles

PARTS = ("rungs", "attention", "launches")
RUNGS = {
    "2. wgmma": "one_stage",
    "3. More stages": "pipelined",
    "4. Warp specialisation": "specialised",
    "5. A persistent GEMM": "gemm",
}
SIZES = {(4096, 4096, 4096): True, (8192, 8192, 8192): False, (4095, 4097, 4096): False}  # and whether sustained
HEADS = [(64, 4096, 64), (256, 1024, 64), (32, 8000, 64), (32, 4096, 128), (128, 1024, 128), (16, 8000, 128)]
COPIED = 8192


def tma_copy(names: dict[str, Any]) -> Row:
    source, target = harness.normal((2, COPIED, COPIED), torch.float16)

    def check(name: str, graph: Any) -> None:
        target.fill_(torch.nan)
        graph.replay()
        torch.testing.assert_close(target, source, rtol=0, atol=0)

    contenders = {
        "tutorial": lambda _: names["copy"](source, target, grid=(COPIED // 128, COPIED // 64)),
        "driver": lambda _: target.copy_(source),
    }
    return {"bytes": 2 * source.nbytes, "times": harness.timed(contenders, [None], check)}


def rungs(names: dict[str, Any], m: int, n: int, k: int) -> Row:
    def contender(kernel: Any) -> Contender:
        grid = "persistent" if kernel is names["gemm"] else (-(-m // 128), -(-n // 256))
        return lambda x: kernel(x.tensors[0], x.tensors[1].T, x.tensors[2], grid=grid)

    work = Workload("rungs", "", "float16", "NT", 1, m, n, k)
    contenders = {title: contender(names[name]) for title, name in RUNGS.items()} | {OURS: harness.ours()}
    times = harness.race(work, contenders | harness.rivals(), SIZES[m, n, k])
    return asdict(work) | {"flop": work.flop, "times": times}


def attention(names: dict[str, Any], heads: int, length: int, width: int, causal: bool) -> Row:
    def attend(q: Any, k: Any, v: Any) -> Any:
        return torch.nn.functional.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=causal)[0]

    def check(name: str, graph: Any) -> None:
        if name == "tutorial":
            *inputs, out = sets[0].tensors
            out.fill_(torch.nan)
            graph.replay()
            for head in range(heads):
                exact = attend(*(x[head, None].double() for x in inputs))[0]
                torch.testing.assert_close(out[head].double(), exact, rtol=1e-3, atol=1e-3 if causal else 2e-4)

    sets = [Operands(tuple(harness.normal((4, heads, length, width), torch.float16))) for _ in range(3)]
    contenders: dict[str, Contender] = {
        "tutorial": lambda x: names["ATTENTION"][width](*x.tensors, causal, grid="persistent"),
        "PyTorch, default": lambda x: attend(*x.tensors[:3]),
    }
    name = f"{heads} heads of {width}, {length} tokens{', causal' * causal}"
    flop = 4 * heads * length**2 * width // (1 + causal)
    return {"name": name, "flop": flop, "times": harness.timed(contenders, sets, check)}


def scale(x: Any, out: Any, factor: float) -> None:
    out[cuda.threadIdx.x, 0] = x[cuda.threadIdx.x, 0] * factor


def launches(names: dict[str, Any], library: str) -> Row:
    """The host's time in a launch: of the tutorial's GEMM, and of one small function by both launchers."""
    convert = ng.to_device if library == "Numba" else lambda x: x
    a, b, out = map(convert, harness.normal((3, 128, 128), torch.float16))
    x, y = map(convert, harness.normal((2, 128, 128), torch.float32))
    ours, numbas = tiles.kernel(tiles.WARPGROUP)(scale), cuda.jit(scale)
    contenders = {
        "The tutorial's GEMM": clock.repeated(lambda: names["gemm"](a, b, out, grid="persistent")),
        "A small kernel": clock.repeated(lambda: ours(x, y, np.float32(2), grid=1)),
        "The same by `cuda.jit`": clock.repeated(lambda: numbas[1, 128](x, y, np.float32(2))),
    }
    return {"library": library, "times": clock.race(contenders)}


def main() -> None:
    arguments = command.parse(argparse.ArgumentParser(description=__doc__.splitlines()[0]), PARTS)
    results, names = harness.host_run("tutorial run", arguments.commit), pages.run("hopper-tutorial.md")
    if "rungs" in arguments.parts:
        results |= {"tma copy": tma_copy(names), "rungs": [rungs(names, *sizes) for sizes in SIZES]}
    if "attention" in arguments.parts:
        results["hopper attention"] = [attention(names, *case, causal) for causal in (False, True) for case in HEADS]
    if "launches" in arguments.parts:
        jobs = (partial(launches, names, library) for library in ("Numba", "PyTorch"))
        command.attempt(results, jobs, "launches", arguments.json)
    command.publish(results, arguments.json)


if __name__ == "__main__":
    main()
