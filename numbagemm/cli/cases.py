"""The products that `numbagemm check` tries, and a child process in which to try a product."""

import contextlib
import functools
import math
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..api.emulate import emulate
from ..api.matmul import grouped_matmul, matmul
from ..api.transfer import to_device, to_host
from ..core import dtypes
from ..core.chip import Chip
from ..kernels.registry import KERNELS

SHAPE = 200, 136, 88  # several tiles and steps of K, and no size is a multiple of a tile's
SHAPES = {"gemv": (200, 3, 88), "stack": (200, 12, 20)}  # for the kernels that SHAPE does not suit
LAYOUTS = "NN", "NT", "TN", "TT"
TIME_LIMIT = 120  # seconds, for a child to compile and run one product


class Case(NamedTuple):
    kernel: str
    dtype: dtypes.DType
    shape: tuple[int, int, int] = SHAPE
    config: Any = None
    layout: str = "NN"  # T is transposed
    fused: bool = False  # whether the product has a batch, a bias and a float32 result
    grouped: bool = False  # whether the rows come in groups, which all multiply the same `b`
    repeats: int = 0  # more launches, back to back, which write NaN and the result in turn

    def outcome(self, arch: str | None = None) -> str:
        """Run the product, emulated on `arch` or else on the current device. Returns "ok", or what failed."""
        (m, n, k), random = self.shape, np.random.default_rng(0)
        a_shape = (2, m, k) if self.fused else (m, k)
        a, b, bias = (random.integers(-3, 4, x).astype(np.float64) for x in (a_shape, (k, n), n))
        if self.dtype in dtypes.FP8:
            a[..., 0] = b[0] = 256  # the other terms survive beside this one only in a float32 accumulator
        exact = (a @ b + bias).astype(dtypes.FLOAT32) if self.fused else (a @ b).astype(self.dtype)
        with emulate(arch) if arch else contextlib.nullcontext():
            try:
                result = self._product(a, b, bias, np.full_like(exact, np.nan))
            except RuntimeError as error:
                return f"FAILED: {error}"
        wrong = np.count_nonzero(result != exact)
        return f"FAILED: {wrong} of {result.size} elements are wrong" if wrong else "ok"

    def _product(self, a: Any, b: Any, bias: Any, out: Any) -> np.ndarray:
        def stored(array: np.ndarray, order: str) -> Any:
            return to_device((array.mT if order == "T" else array).astype(self.dtype, "C"))

        a_order, b_order, offsets = self.layout[0], self.layout[1], [0, 1, 1, len(a) // 3, len(a)]
        options: Any = {"kernel": self.kernel, "config": self.config, "out": to_device(out)}
        options |= {"transpose_a": a_order == "T", "transpose_b": b_order == "T"}
        if self.fused:
            options["bias"] = to_device(bias.astype(dtypes.FLOAT32))
        if self.grouped:
            b, options["offsets"] = np.stack([b] * (len(offsets) - 1)), to_device(np.array(offsets))
        a, nan, b = stored(a, a_order), stored(a * np.nan, a_order), stored(b, b_order)
        for left in [a, *[nan, a] * self.repeats]:
            (grouped_matmul if self.grouped else matmul)(left, b, **options)
        return to_host(options["out"])


def trial(kernel: str, chip: Chip) -> list[Case]:
    """The cases that a kernel on trial must pass to become a default.

    They are every Config in every layout, with three tiles or more for each block; then FP8, an odd N, and groups.
    """
    side, configs = 128 * math.ceil(math.sqrt(6 * chip.sm_count)) + 8, KERNELS[kernel].configs
    case = functools.partial(Case, kernel, shape=(side, side, 592), repeats=20)
    types = dtypes.FLOAT16, dtypes.BFLOAT16
    return [
        *(
            case(types[(i + j) % 2], config=config, layout=layout)
            for i, config in enumerate(configs)
            for j, layout in enumerate(LAYOUTS)
        ),
        case(dtypes.FP8[0], config=configs[0], fused=True),
        case(dtypes.FP8[1], config=configs[1], layout="NT", fused=True, shape=(side, side + 1, 592)),
        case(dtypes.BFLOAT16, config=configs[1], grouped=True, shape=(side, 136, 592)),
    ]


def in_child(function: Callable[[], str]) -> str:
    """Call `function` in a child process, so that a kernel that hangs or faults ruins only the child's CUDA context."""
    command = [sys.executable, "-P", "-c", "import pickle, sys; print(pickle.load(sys.stdin.buffer)())"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        child = subprocess.run(
            command, input=pickle.dumps(function), env=environment, capture_output=True, timeout=TIME_LIMIT
        )
    except subprocess.TimeoutExpired:
        return f"FAILED: it did not end within {TIME_LIMIT} s"
    if child.returncode:
        last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return f"FAILED: its process ended with status {child.returncode}. {last_line}"
    return child.stdout.decode().strip()
