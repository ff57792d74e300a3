"""`numbagemm tune`: times the Configs for some shapes, and stores the winners."""

import argparse
from typing import Any

import numpy as np

from ..api.tune import timed
from ..core import dtypes
from ..core.chip import Winner
from ..core.views import dense
from ..dispatch.matmul_call import MatmulCall
from ..dispatch.options import Options, checked_options
from ..planning import stored
from ..planning.selection import requested
from ..planning.shapes import describe
from ..runtime import devices, winners
from ..runtime.emulated import StandIn

NOISE = 0.01  # the gain that a candidate must pass to displace the untuned choice


def tune(arguments: argparse.Namespace) -> None:
    shapes = dict.fromkeys([*arguments.shapes, *arguments.shape])
    if not shapes:
        raise ValueError("there is no shape to tune; pass one or more, such as 16x4096x4096")
    dtype = dtypes.checked("--dtype", arguments.dtype)
    out_dtype = None if arguments.out_dtype is None else dtypes.checked("--out-dtype", arguments.out_dtype)
    a_order, b_order = arguments.layout
    options = checked_options(a_order == "T", b_order == "T", out_dtype, None, None, precision=arguments.precision)
    describe(one := dense((1, 1), dtype), one, None, None, out_dtype=out_dtype)  # raises on a bad `out_dtype`
    winners.read()  # refuse an unusable file of winners before the slow tuning
    if isinstance(device := devices.current(), StandIn):
        raise RuntimeError(f"tuning needs a GPU, and {device.reason}")

    print(f"tuning {dtype} {arguments.layout} on {device.chip.name}, into {winners.path()}", flush=True)
    for shape in shapes:
        print(_tuned(shape, dtype, options), flush=True)
    print(f"stored in {winners.path()}, for processes that start from now on")


def _tuned(shape: tuple[int, ...], dtype: dtypes.DType, options: Options) -> str:
    """Tune one shape and store its winner. Returns the line to print."""
    (*batch, m, n, k), name, random = shape, "x".join(map(str, shape)), np.random.default_rng(0)
    a, b = (
        _normal(random, (*batch, *(sides[::-1] if transposed else sides)), dtype)
        for sides, transposed in zip(((m, k), (k, n)), options.transposes, strict=True)
    )
    call = MatmulCall(options, a, b, out=None, c=None, alpha=1.0, beta=None, stream=None, more={})
    tuning = timed(call, f"tuning {name}")
    untuned = tuning.seconds[tuning.default]
    config = tuning.config if untuned > (1 + NOISE) * tuning.seconds[tuning.config] else tuning.default
    seconds, kernel, workload = tuning.seconds[config], requested(None, config), stored.workload(call.problem)
    assert kernel and workload
    winners.record(call.device.chip, workload, Winner(kernel, stored.plain(config)), seconds, untuned)
    gain = f"{untuned / seconds:.2f}x as fast as " if config != tuning.default else ""
    return f"{name}: {seconds * 1e6:.1f} us, {gain}the untuned choice; {kernel} with {config}"


def _normal(random: np.random.Generator, shape: tuple[int, ...], dtype: dtypes.DType) -> Any:
    """An operand of normal random numbers. Zeros would draw less power, and so run faster than real data."""
    values: Any = random.standard_normal(shape, np.float32)
    if dtype.kind == "c":
        values = values + 1j * random.standard_normal(shape, np.float32)
    elif dtype.kind in "iu":
        values = (32 * values).round().clip(-127, 127).astype(np.int8)
    return values.astype(dtype)
