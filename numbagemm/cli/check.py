"""`numbagemm check`."""

import argparse
import contextlib
from collections.abc import Iterator

import numpy as np

from .. import dtypes
from ..emulation import emulate
from ..planning.choice import KERNELS
from ..problem import Chip
from ..product import matmul
from ..runtime import devices
from ..runtime.emulated import ARCHITECTURES, StandIn
from ..transfer import to_device, to_host
from .info import refusal

M, N, K = 200, 136, 88  # several tiles and steps, and no size a multiple of one
TYPES = (dtypes.FLOAT16, dtypes.FLOAT32, dtypes.BFLOAT16, dtypes.FLOAT64)  # a kernel gets the first that it serves
ROW = "{:<24} {:<14} {:<10} {}"


def check(_: argparse.Namespace) -> None:
    print(f"({M}, {K}) @ ({K}, {N}) of small integers, exactly against float64")
    print(ROW.format("device", "kernel", "type", "result"), flush=True)
    results = []
    for arch in ARCHITECTURES if isinstance(devices.current(), StandIn) else [None]:
        with emulate(arch) if arch else contextlib.nullcontext():
            chip = devices.current().chip
            for kernel, dtype in _cases(chip, types=1 if arch else 2):
                results.append(_result(kernel, dtype))
                print(ROW.format(chip.name.removeprefix("an "), kernel, dtype.name, results[-1]), flush=True)
    if failures := len(results) - results.count("ok"):
        raise RuntimeError(f"{failures} of {len(results)} checks failed")


def _cases(chip: Chip, types: int) -> Iterator[tuple[str, dtypes.DType]]:
    for kernel in KERNELS:
        yield from [(kernel, dtype) for dtype in TYPES if not refusal(kernel, dtype, chip)][:types]


def _result(kernel: str, dtype: dtypes.DType) -> str:
    random = np.random.default_rng(0)
    a, b = (random.integers(-3, 4, shape).astype(np.float64) for shape in ((M, K), (K, N)))
    arrays = (to_device(array.astype(dtype)) for array in (a, b, np.full((M, N), np.nan)))
    try:
        result = to_host(matmul(*arrays, kernel=kernel))
    except RuntimeError as error:
        return f"FAILED: {error}"
    wrong = np.count_nonzero(result != (a @ b).astype(dtype))
    return f"FAILED: {wrong} of {result.size} elements are wrong" if wrong else "ok"
