"""The command line: `numbagemm run` and `numbagemm info`."""

import argparse
import math
import statistics
import sys
import time
from importlib import metadata
from typing import Any

import numpy as np

from . import __version__, dtypes
from .planning.choice import KERNELS
from .planning.shapes import describe
from .plans import plan
from .product import checked_options
from .runtime import cache
from .runtime import gpu as gpus
from .runtime.memory import host_view
from .transfer import to_device, to_host
from .verify import against_float64
from .views import dense

TIMED_SECONDS = 0.005


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("numbagemm", description="Tensor-core matrix multiplication in pure Python.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="command")
    commands.add_parser("info", help="show the GPU and the kernels that it can run").set_defaults(command=info)
    command = commands.add_parser("run", help="multiply two matrices, check the result and time it")
    command.set_defaults(command=run)
    command.add_argument("files", nargs="*", metavar="FILE", help="a.npy and b.npy; without them, random matrices")
    command.add_argument("--shape", type=_shape, metavar="MxNxK", help="of the random product (default 4096x4096x4096)")
    command.add_argument("--dtype", help="of the inputs (default: the files' own, or bfloat16)")
    command.add_argument("--out-dtype", help="of the result (default: that of the inputs)")
    command.add_argument("--kernel", help=f"{' or '.join(KERNELS)} (default: the fastest)")
    command.add_argument("--out", metavar="FILE", help="save the result as a .npy file")
    arguments = parser.parse_args(argv)
    try:
        arguments.command(arguments)
    except (ValueError, TypeError, RuntimeError, OSError, MemoryError) as error:
        sys.exit(f"numbagemm: {error}")


def _shape(text: str) -> tuple[int, ...]:
    sizes = text.split("x")
    if len(sizes) != 3 or not all(size.isdecimal() for size in sizes):
        raise argparse.ArgumentTypeError(f"{text!r} is not MxNxK; write it like 4096x4096x1024")
    return tuple(map(int, sizes))


def info(_: argparse.Namespace) -> None:
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("numba-cuda", "numba", "numpy"))
    print(f"numbagemm {__version__} on {versions}\ncache: {cache.directory()}")
    try:
        chip = gpus.get(gpus.current_ordinal()).chip
    except RuntimeError as error:
        print(f"GPU: none, so no kernel can run: {error}")
        return
    print(f"GPU: {chip.name}, {chip.arch}, {chip.sm_count} SMs")
    for name, kernel in KERNELS.items():
        squares = {dtype: dense((256, 256), dtype) for dtype in dtypes.SUPPORTED.values()}
        refusals = {x: kernel.refusal(describe(view, view, None, None)[0], chip) for x, view in squares.items()}
        served = ", ".join(dtype.name for dtype, refusal in refusals.items() if not refusal)
        print(f"  {name:<6} {served or f'cannot run: {refusals[dtypes.FLOAT16]}'}")


def run(arguments: argparse.Namespace) -> None:
    checked_options(False, False, arguments.out_dtype, arguments.kernel, None)
    a, b = _inputs(arguments)
    options = {"out_dtype": arguments.out_dtype, "kernel": arguments.kernel}
    problem, _ = describe(host_view(a).layout, host_view(b).layout, None, None, out_dtype=arguments.out_dtype)
    on_device = to_device(a), to_device(b)
    print("compiling, unless cached ...", file=sys.stderr)
    product = plan(*on_device, **options)
    print(product)
    out = product(*on_device)
    result = to_host(out)

    print("checking against float64 ...", file=sys.stderr)
    error, right, scope = against_float64(a, b, result, problem.accumulator)
    print(f"error: {error:.2e} relative to float64, over {scope}")
    if not right:
        raise RuntimeError("the result is WRONG: some element is further from float64 than rounding explains")
    if arguments.out:
        np.save(arguments.out, result.view("V1") if result.dtype in dtypes.FP8 else result)  # .npy has no FP8
    if flop := 2 * result.size * problem.k:
        seconds = _seconds(lambda: product(*on_device, out))
        print(f"speed: {flop / seconds / 1e12:.4g} TFLOP/s, {seconds * 1e6:.1f} us a call")


def _inputs(arguments: argparse.Namespace) -> list[np.ndarray]:
    dtype = arguments.dtype and dtypes.checked("--dtype", arguments.dtype)
    if arguments.files:
        if len(arguments.files) != 2 or arguments.shape:
            raise ValueError(f"got the files {arguments.files}; pass either two .npy files or --shape")
        return [_load(path, dtype) for path in arguments.files]
    gpus.current_ordinal()  # fail before the long part
    m, n, k = arguments.shape or (4096, 4096, 4096)
    random, dtype = np.random.default_rng(0), dtypes.BFLOAT16 if dtype is None else dtype

    def sample(*shape: int) -> np.ndarray:
        if dtypes.kind(dtype) in ("bool", "integer"):
            return random.integers(0, 4, shape, np.int8).astype(dtype)
        values = random.standard_normal(shape, np.float32)
        return (values + 1j * random.standard_normal(shape) if dtype.kind == "c" else values).astype(dtype)

    return [sample(m, k), sample(k, n)]


def _load(path: str, dtype: Any) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        raise ValueError(f"{path} is not a .npy file of numbers ({error}); write it with numpy.save") from None
    if array.dtype.kind == "V" and not array.dtype.names:  # how NumPy saves bfloat16 and FP8
        if dtype is None or dtype.itemsize != array.itemsize:
            raise ValueError(f"{path} holds raw {array.itemsize}-byte values; name their type with --dtype")
        return np.asarray(array).view(dtype)
    return np.asarray(array, dtypes.checked(path, array.dtype) if dtype is None else dtype)


def _seconds(call: Any) -> float:
    """The median time of one call among many in a row, host time included."""
    times: list[float] = []
    count = 1
    with gpus.get(gpus.current_ordinal()) as gpu:
        for _ in range(6):
            start = time.perf_counter()
            for _ in range(count):
                call()
            gpu.synchronize(gpus.DEFAULT_STREAM)
            times.append((time.perf_counter() - start) / count)
            count = math.ceil(TIMED_SECONDS / times[-1])
    return statistics.median(times[1:])
