"""What a call costs the host: the first call in a process, and a repeated call."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import cupy
import numpy as np
import torch
from numba import cuda

import numbagemm as ng
import numbagemm.torch

FIRST_CALL = """
import sys, time, ml_dtypes, numpy, numbagemm as ng
from numba import cuda
a = ng.to_device(numpy.ones((4096, 4096), sys.argv[1]))
start = time.perf_counter()
ng.matmul(a, a)
cuda.synchronize()
print(time.perf_counter() - start)
"""


def first_call(dtype: str = "bfloat16") -> dict[str, float]:
    """Seconds from the call to its result, in a new process whose inputs are on the GPU."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBAGEMM_CACHE_DIR": cache}
        return {
            state: float(subprocess.check_output([sys.executable, "-c", FIRST_CALL, dtype], env=environment))
            for state in ("empty cache", "warm cache")
        }


def repeated_call() -> dict[str, float]:
    """Seconds to queue a product, in runs too short to fill the GPU's queue."""
    tensors = a, b, out = [torch.randn(128, 128, dtype=torch.bfloat16, device="cuda") for _ in range(3)]
    numbas, cupys = [ng.to_device(x) for x in tensors], [cupy.from_dlpack(x) for x in tensors]
    plan, other, (x, y, z) = ng.plan(*numbas), cuda.stream(), numbas
    calls = {
        **_readme_calls(),
        **_both("Numba", plan, *numbas),
        **_both("CuPy", plan, *cupys),
        **_both("PyTorch", plan, *tensors),
        "`ng.matmul(a, b, out, stream=other)`, Numba": lambda: ng.matmul(x, y, z, stream=other),
        "`ng.matmul(a, b)`, Numba": lambda: ng.matmul(x, y),
        "`ng.matmul(a, b)`, PyTorch": lambda: ng.matmul(a, b),
        "`numbagemm.torch.matmul(a, b)`": lambda: numbagemm.torch.matmul(a, b),
        "`torch.mm(a, b, out=out)`": lambda: torch.mm(a, b, out=out),
    }
    rounds = [{name: _mean(call) for name, call in calls.items()} for _ in range(31)]
    return {name: statistics.median(times[name] for times in rounds) for name in calls}


def copying_call() -> float:
    """Seconds to queue a float32 product just large enough to be split into bfloat16 pieces in a workspace."""
    arrays = [ng.to_device(torch.randn(640, 640, device="cuda")) for _ in range(3)]
    return statistics.median(_mean(lambda: ng.matmul(*arrays, kernel="wgmma")) for _ in range(31))


def _readme_calls() -> dict[str, Callable[[], object]]:
    """The product of README.md's example, with and without `out`."""
    x, w = (ng.to_device(np.random.randn(rows, 4096).astype(np.float16)) for rows in (2048, 6144))
    out = ng.matmul(x, w, transpose_b=True)
    return {
        "The README's `ng.matmul(x, w, transpose_b=True)`": lambda: ng.matmul(x, w, transpose_b=True),
        "The same with `out`": lambda: ng.matmul(x, w, out, transpose_b=True),
    }


def _both(library: str, plan: Callable, a: object, b: object, out: object) -> dict[str, Callable[[], object]]:
    return {
        f"`ng.matmul(a, b, out)`, {library}": lambda: ng.matmul(a, b, out),
        f"`plan(a, b, out)`, {library}": lambda: plan(a, b, out),
    }


def _mean(call: Callable[[], object], count: int = 200) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count
