"""What a call costs the host: the first one in a process, and a repeated one."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import torch
from numba import cuda

import numbagemm as ng

FIRST_CALL = """
import time, ml_dtypes, numpy, numbagemm as ng
from numba import cuda
a = ng.to_device(numpy.ones((4096, 4096), ml_dtypes.bfloat16))
start = time.perf_counter()
ng.matmul(a, a)
cuda.synchronize()
print(time.perf_counter() - start)
"""


def first_call() -> dict[str, float]:
    """Seconds from the call to its result, in a new process whose inputs are on the GPU."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBAGEMM_CACHE_DIR": cache}
        return {
            state: float(subprocess.check_output([sys.executable, "-c", FIRST_CALL], env=environment))
            for state in ("empty cache", "warm cache")
        }


def repeated_call() -> dict[str, float]:
    """Seconds to queue a product small enough that the GPU keeps up."""
    tensors = a, b, out = [torch.randn(128, 128, dtype=torch.bfloat16, device="cuda") for _ in range(3)]
    x, y, z = (ng.to_device(tensor) for tensor in tensors)
    plan, other = ng.plan(x, y, z), cuda.stream()
    calls = {
        "ng.matmul(a, b, out)": lambda: ng.matmul(x, y, z),
        "plan(a, b, out)": lambda: plan(x, y, z),
        "ng.matmul(a, b, out, stream=other)": lambda: ng.matmul(x, y, z, stream=other),
        "ng.matmul(a, b)": lambda: ng.matmul(x, y),
        "ng.matmul(*tensors)": lambda: ng.matmul(a, b, out),
        "torch.mm(a, b, out=out)": lambda: torch.mm(a, b, out=out),
    }
    return {name: statistics.median(_mean(call) for _ in range(31)) for name, call in calls.items()}


def _mean(call: Callable[[], object], count: int = 200) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count
