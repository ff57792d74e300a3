"""`numbagemm run`: multiplies two matrices, checks the result and times the product."""

import argparse
import contextlib
import math
import statistics
import sys
import time
from typing import Any

import numpy as np

from ..api.emulate import emulate
from ..api.transfer import to_device, to_host
from ..core import dtypes
from ..core.views import dense
from ..dispatch.options import checked_options
from ..planning.shapes import describe
from ..plans import plan
from ..runtime import devices
from ..runtime.cpu import Cpu
from ..runtime.device import Device
from ..runtime.emulated import StandIn
from ..runtime.memory import host_view
from ..runtime.streams import DEFAULT_STREAM
from . import files
from .verify import against_float64

TIMED_SECONDS = 0.005


def run(arguments: argparse.Namespace) -> None:
    checked_options(False, False, arguments.out_dtype, arguments.kernel, None)
    device = devices.current()
    a, b = _inputs(arguments, device)
    arguments.out = arguments.out and files.target(arguments.out, arguments.files)
    problem, _ = describe(host_view(a).layout, host_view(b).layout, None, None, out_dtype=arguments.out_dtype)
    device.admit(problem)
    if isinstance(device, StandIn):
        print(f"emulating {device.chip.arch} on the CPU: {device.reason}")
    with emulate() if isinstance(device, StandIn) else contextlib.nullcontext():
        _multiply(arguments, a, b, problem.accumulator, device)


def _multiply(arguments: argparse.Namespace, a: Any, b: Any, accumulator: dtypes.DType, device: Device) -> None:
    on_device = to_device(a), to_device(b)
    print("compiling, unless cached ...", file=sys.stderr)
    product = plan(*on_device, out_dtype=arguments.out_dtype, kernel=arguments.kernel)
    print(product)
    out = product(*on_device)
    result = to_host(out)

    print("checking against float64 ...", file=sys.stderr)
    error, right, scope, overflows = against_float64(a, b, result, accumulator, random=not arguments.files)
    print(f"error: {error:.2e} relative to float64, over {scope}")
    if overflows:
        print(f"overflow: {overflows} element(s) are too large for {result.dtype}; pass a wider --out-dtype")
    if not right:
        raise RuntimeError("the result is WRONG: some element is further from float64 than rounding explains")
    if arguments.out:
        files.save(arguments.out, result)
    if isinstance(device, Cpu):
        print("speed: not measured, as there is no GPU")
    elif flop := 2 * result.size * a.shape[-1]:
        seconds = _seconds(lambda: product(*on_device, out), device)
        print(f"speed: {flop / seconds / 1e12:.4g} TFLOP/s, {seconds * 1e6:.1f} us a call")


def _inputs(arguments: argparse.Namespace, device: Device) -> list[np.ndarray]:
    dtype = arguments.dtype and dtypes.checked("--dtype", arguments.dtype)
    if arguments.files:
        if len(arguments.files) != 2 or arguments.shape:
            raise ValueError(f"got the files {arguments.files}; pass either two .npy files or --shape")
        return [files.load(path, dtype) for path in arguments.files]
    m, n, k = arguments.shape or [device.largest_cube // 4 if isinstance(device, Cpu) else 4096] * 3
    random, dtype = np.random.default_rng(0), dtypes.BFLOAT16 if dtype is None else dtype
    device.admit(describe(dense((m, k), dtype), dense((k, n), dtype), None, None)[0])  # before the slow sampling

    def sample(*shape: int) -> np.ndarray:
        if dtypes.kind(dtype) in ("bool", "integer"):
            return random.integers(0, 4, shape, np.int8).astype(dtype)
        values = random.standard_normal(shape, np.float32)
        return (values + 1j * random.standard_normal(shape) if dtype.kind == "c" else values).astype(dtype)

    return [sample(m, k), sample(k, n)]


def _seconds(call: Any, device: Device) -> float:
    """The median time of one call among many in a row, host time included."""
    times: list[float] = []
    count = 1
    with device:
        for _ in range(6):
            start = time.perf_counter()
            for _ in range(count):
                call()
            device.synchronize(DEFAULT_STREAM)
            times.append((time.perf_counter() - start) / count)
            count = math.ceil(TIMED_SECONDS / times[-1])
    return statistics.median(times[1:])
