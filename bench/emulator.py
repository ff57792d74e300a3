"""Times the emulator on kernels that are already compiled. Needs no GPU.

python bench/emulator.py
"""

import statistics
import timeit

import numpy as np

import numbagemm as ng
from numbagemm.cli.verify import against_float64
from numbagemm.core.dtypes import accumulator

CASES = [
    ("wgmma", "float16", 256),
    ("wgmma", "float16", 1024),
    ("simt", "float32", 256),
    ("simt", "float64", 256),
    ("simt", "complex128", 256),
]


def seconds(kernel: str, dtype: str, size: int) -> float:
    a, b = np.random.default_rng(0).standard_normal((2, size, size)).astype(dtype)
    with ng.emulate():
        result = ng.matmul(a, b, kernel=kernel)
        if not against_float64(a, b, result, accumulator(a.dtype, b.dtype, result.dtype)).right:
            raise SystemExit(f"{kernel} is wrong in {dtype} at {size}")
        return statistics.median(timeit.repeat(lambda: ng.matmul(a, b, kernel=kernel), number=1, repeat=5))


if __name__ == "__main__":
    for kernel, dtype, size in CASES:
        print(f"{kernel:<6} {dtype:<11} {size:>5}**3 {seconds(kernel, dtype, size):6.2f} s", flush=True)
