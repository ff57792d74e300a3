"""Races the mma.sync kernels, the SGEMM and the tutorial's attention against their rivals, on any GPU.

python bench/mma.py [part ...] [--reference kernel.cuh] [--json results.json]
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import ahead, command, harness, pages
from common.harness import Contender, Operands
from common.workloads import Workload, suite
from cuda.core import Device, LaunchConfig, ObjectCode, launch
from numba import cuda
from rich.progress import track
from torch.nn.attention import SDPBackend, sdpa_kernel

import numbagemm as ng
from numbagemm.benchmark.contenders import rivals_for

PARTS = ("mma", "named", "turing", "attention")
PRODUCTS = [
    *(("float16", layout, 4096, 4096, 4096) for layout in ("NN", "NT", "TN", "TT")),
    ("bfloat16", "NT", 8192, 8192, 8192),
    ("float16", "NN", 1024, 1024, 1024),
    ("float16", "NT", 4095, 4097, 4099),
]
WEIGHTS = [(4096, 4096), (6144, 4096), (28672, 4096), (4096, 14336)]  # N and K of Llama-3 8B's layers
NAMED = [
    *(Workload("few rows", "", "bfloat16", "NT", 1, m, *weight) for m in (1, 8, 16, 32, 48) for weight in WEIGHTS),
    *suite("deep"),
    *suite("ragged"),
    suite("int8")[0],
    *(Workload("SGEMM", "", "float32", layout, 1, 4096, 4096, 4096) for layout in ("NN", "NT", "TN", "TT")),
    *(Workload("SGEMM", "", "float32", "NN", 1, *sizes) for sizes in [(1024,) * 3, (1536,) * 3, (4095, 4097, 4099)]),
    Workload("SGEMM", "", "complex64", "NN", 1, 4096, 4096, 4096),
]
ALPHA, BETA = 1.0, 0.5
HEADS_AND_LENGTHS, WIDTH = [(128, 1024), (64, 4096), (32, 8000)], 64


def workload(dtype: str, layout: str, m: int, n: int, k: int, **more: Any) -> Workload:
    return Workload("mma", f"{dtype} {layout} {m}x{n}x{k}", dtype, layout, 1, m, n, k, **more)


def raced(work: Workload, contenders: dict[str, Contender]) -> dict[str, Any]:
    return asdict(work) | {"flop": work.flop, "times": harness.race(work, contenders)}


def products() -> list[dict[str, Any]]:
    os.environ["DISABLE_MMA_V3"] = "1"  # holds Triton to mma.sync on a Hopper
    from common import triton_rival

    ampere = torch.cuda.get_device_capability() >= (8, 0)
    kernels = ["mma", "mma_turing", "register_tile"] if ampere else ["mma_turing", "register_tile"]
    ours = {name: harness.ours(kernel=name) for name in kernels}
    rivals = {"Triton, mma.sync": lambda x: triton_rival.mma_matmul(*x.tensors)} | harness.rivals()
    wanted = [workload(*product) for product in PRODUCTS if ampere or product[0] == "float16"]
    ahead.compile_all(ahead.call(work, kernel=name) for work in wanted for name in kernels)
    return [raced(work, ours | rivals) for work in track(wanted, "racing", auto_refresh=False)]


def kernels_for(work: Workload) -> tuple[str, ...]:
    """The kernels that serve such a product by default on a GPU other than Hopper."""
    if work.suite == "SGEMM":
        return ("simt",)
    return ("mma", "mma_turing") if torch.cuda.get_device_capability() >= (8, 0) else ("mma_turing",)


def named(work: Workload) -> dict[str, Any]:
    contenders = {name: harness.ours(kernel=name) for name in kernels_for(work)}
    return raced(work, contenders | rivals_for(work))


def reference(header: Path) -> Contender:
    """A rival in CUDA C++, which nvcc compiles from `header`.

    The header defines `vectorized_mma_kernel(m, n, k, alpha, a, b, beta, out)` in a namespace. Each block of 128
    threads computes a 128 x 128 tile.
    """
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "types.cuh").write_text("#include <cuda_fp16.h>\n", encoding="utf-8")
        arch, cubin = "-arch=sm_{}{}".format(*torch.cuda.get_device_capability()), Path(folder, "reference.cubin")
        subprocess.run(["nvcc", "-O3", arch, "-cubin", "-I", folder, "-x", "cu", header, "-o", cubin], check=True)
        code = cubin.read_bytes()
    kernel = ObjectCode.from_cubin(code).get_kernel(re.findall(rb"_ZN\w*vectorized_mma_kernel\w+", code)[0].decode())
    (device := Device()).set_current()

    def call(x: Operands) -> None:
        (m, k), n = x.tensors[0].shape, x.tensors[1].shape[1]
        a, b, out = (tensor.data_ptr() for tensor in x.tensors)
        stream = device.create_stream(torch.cuda.current_stream())
        arguments = *map(np.int32, (m, n, k)), np.float32(ALPHA), a, b, np.float32(BETA), out
        launch(stream, LaunchConfig(grid=(n // 128, m // 128), block=128), kernel, *arguments)

    return call


def turing(header: Path | None) -> list[dict[str, Any]]:
    """Time `mma_turing`, and any rival in `header`, on row-major float16 products added to a float32 result."""
    contenders = {"mma_turing": harness.ours(kernel="mma_turing", alpha=ALPHA, beta=BETA)}
    contenders |= {"CUDA C++": reference(header)} if header else {}
    cases = [workload("float16", "NN", n, n, n, out_dtype="float32", beta=BETA) for n in (1024, 2048, 4096)]
    return [raced(work, contenders) for work in cases]


def attention(names: dict[str, Any], heads: int, length: int) -> dict[str, Any]:
    def ours(x: Operands) -> None:
        stream = cuda.external_stream(torch.cuda.current_stream().cuda_stream)
        names["attention"][(-(-length // names["ROWS"]), heads), names["COLUMN"].threads, stream](*arrays[id(x)])

    def default(x: Operands) -> Any:
        return torch.nn.functional.scaled_dot_product_attention(*(tensor[None] for tensor in x.tensors[:3]))

    def flash(x: Operands) -> None:
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            default(x)

    def check(name: str, graph: Any) -> None:
        if name == "tutorial":
            q, k, v, out = sets[0].tensors
            out.fill_(torch.nan)
            graph.replay()
            exact = (q[-1].double() @ k[-1].double().T / WIDTH**0.5).softmax(1) @ v[-1].double()
            torch.testing.assert_close(out[-1].double(), exact, rtol=1e-3, atol=2e-4)
            torch.testing.assert_close(out, default(sets[0])[0], rtol=2e-3, atol=4e-4)

    sets = [Operands(tuple(torch.randn(4, heads, length, WIDTH, dtype=torch.float16, device="cuda"))) for _ in range(3)]
    arrays = {id(x): tuple(map(ng.to_device, x.tensors)) for x in sets}
    contenders: dict[str, Contender] = {"tutorial": ours, "PyTorch, default": default}
    contenders |= {"PyTorch, FlashAttention-2": flash} if torch.cuda.get_device_capability() >= (8, 0) else {}
    times = harness.timed(contenders, sets, check)
    return {"name": f"{heads} heads of {length} tokens", "flop": 4 * heads * length**2 * WIDTH, "times": times}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--reference", type=Path, help="the CUDA C++ kernel to race mma_turing against; needs nvcc")
    arguments = command.parse(parser, PARTS)
    if arguments.reference and not arguments.reference.is_file():
        parser.error(f"--reference {arguments.reference} is not a file; pass the kernel's header")
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU")

    results = {"title": "mma run"} | harness.provenance(arguments.commit) | {"health": harness.health()}
    if "mma" in arguments.parts:
        results["mma"] = products()
    if "named" in arguments.parts:
        works = [work for work in NAMED if work.dtype != "bfloat16" or torch.cuda.get_device_capability() >= (8, 0)]
        ahead.compile_all(ahead.call(work, kernel=name) for work in works for name in kernels_for(work))
        command.attempt(results, (partial(named, work) for work in works), "named", arguments.json)
    if "turing" in arguments.parts:
        results["turing"] = turing(arguments.reference)
    if "attention" in arguments.parts:
        names = pages.run("tutorial.md")
        results["attention"] = [attention(names, *case) for case in HEADS_AND_LENGTHS]
    command.publish(results, arguments.json)


if __name__ == "__main__":
    main()
