"""The products that `numbagemm check` tries, and a child process in which to try a product."""

import contextlib
import functools
import math
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from ..api.emulate import emulate
from ..api.matmul import grouped_matmul, matmul
from ..api.matmul_reduce import matmul_reduce
from ..api.transfer import to_device, to_host
from ..core import dtypes
from ..core.chip import Chip
from ..core.views import dense
from ..kernels.registry import KERNELS
from ..planning.ranking import candidates
from ..planning.shapes import describe
from .info import refusal

SHAPE = 200, 136, 88  # several tiles and steps of K, and no size is a multiple of a tile's
SHAPES = {"gemv": (200, 3, 88), "stack": (200, 12, 20)}  # for the kernels that SHAPE does not suit
LAYOUTS = "NN", "NT", "TN", "TT"
DEPTH = 592  # the K of a trial's products
TWO_PIECES, THREE_PIECES = 2**8 + 1, 2**18 + 2**9 + 1  # numbers that need so many in bfloat16
NEARLY_ONE = 1 - 2**-13  # which TF32 must round up
TIME_LIMIT = 120  # seconds, for a child to compile and run one product


class Case(NamedTuple):
    kernel: str
    dtype: dtypes.DType
    shape: tuple[int, int, int] = SHAPE
    config: Any = None
    layout: str = "NN"  # T is transposed
    fused: bool = False  # whether the product has a batch, a bias and a float32 result
    grouped: bool = False  # whether the rows come in groups, which all multiply the same `b`
    repeats: int = 0  # more launches, back to back, which write a wrong result and the right one in turn
    precision: Literal["full", "fast"] = "full"
    # In float32, "uneven" numbers need all their pieces and their sums promotion, and "huge" ones the fallback.
    numbers: Literal["small", "uneven", "huge"] = "small"
    ending: Literal["stored", "gated", "reduced"] = "stored"  # the gate is `b` upside down, and the reduction a sum

    def outcome(self, arch: str | None = None) -> str:
        """Run the product, emulated on `arch` or else on the current device. Returns "ok", or what failed."""
        a, b, bias = self._numbers()
        stored = dtypes.INT32 if self.dtype == dtypes.INT8 else self.dtype
        exact = (a @ b + bias).astype(dtypes.FLOAT32) if self.fused else (a @ b).astype(stored)
        if self.ending != "stored":
            exact = ((a @ b[::-1]) * (a @ b) if self.ending == "gated" else (a @ b).sum(-1)).astype(dtypes.FLOAT32)
        if self.precision == "fast":
            a, b = a * NEARLY_ONE, b * NEARLY_ONE
        with emulate(arch) if arch else contextlib.nullcontext():
            try:
                result = self._product(a, b, bias, _spoilt(exact))
            except RuntimeError as error:
                return f"FAILED: {error}"
        wrong = np.count_nonzero(result != exact)
        return f"FAILED: {wrong} of {result.size} elements are wrong" if wrong else "ok"

    def _numbers(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Whole numbers for `a`, `b` and the bias, whose product a right kernel rounds only once."""
        (m, n, k), random = self.shape, np.random.default_rng(0)
        low, high = (-128, 128) if self.dtype == dtypes.INT8 else (-3, 4)

        def draw(*shape: int) -> np.ndarray:
            real = random.integers(low, high, shape).astype(np.float64)
            return real + 1j * random.integers(low, high, shape) if self.dtype.kind == "c" else real

        a, b = draw(2, m, k) if self.fused else draw(m, k), draw(k, n)
        if self.dtype in dtypes.FP8:
            a[..., 0] = b[0] = 256  # the other terms survive beside this one only in a float32 accumulator
        if self.numbers == "huge":
            a *= 2.0**60
        if self.numbers == "uneven":
            # Beside this term, the others survive only if they are promoted every 32 of K, and with compensation.
            a[..., :32], a[..., 0], b[0] = 0, 2**13, 2**13
            a[..., 32] *= THREE_PIECES
            b[64] *= THREE_PIECES
            a[..., 96] *= TWO_PIECES
            b[96] *= TWO_PIECES
        return a, b, draw(n)

    def _product(self, a: Any, b: Any, bias: Any, out: Any) -> np.ndarray:
        def stored(array: np.ndarray, order: str) -> Any:
            return (array.mT if order == "T" else array).astype(self.dtype, "C")

        a_order, b_order, offsets = self.layout[0], self.layout[1], [0, 1, 1, len(a) // 3, len(a)]
        options: Any = {"kernel": self.kernel, "config": self.config, "out": to_device(out)}
        options |= {"transpose_a": a_order == "T", "transpose_b": b_order == "T", "precision": self.precision}
        if self.fused:
            options["bias"] = to_device(bias.astype(dtypes.FLOAT32))
        if self.grouped:
            b, options["offsets"] = np.stack([b] * (len(offsets) - 1)), to_device(np.array(offsets))
        if self.ending == "gated":
            options["gate"] = to_device(stored(b[::-1], b_order))
        multiply: Any = grouped_matmul if self.grouped else matmul
        multiply = functools.partial(matmul_reduce, op="sum") if self.ending == "reduced" else multiply
        a = stored(a, a_order)
        a, spoilt, b = map(to_device, (a, _spoilt(a), stored(b, b_order)))
        for left in [a, *[spoilt, a] * self.repeats]:
            multiply(left, b, **options)
        return to_host(options["out"])


def _spoilt(array: np.ndarray) -> np.ndarray:
    """An array of that shape and type, in which every element differs."""
    return ~array if dtypes.is_whole(array.dtype) else np.full_like(array, np.nan)


def trial(kernel: str, chip: Chip) -> list[Case]:
    """The cases that a kernel on trial must pass to become a default. Most have three tiles or more for each block."""
    side, configs = 128 * math.ceil(math.sqrt(6 * chip.sm_count)) + 8, KERNELS[kernel].configs
    case = functools.partial(Case, kernel, shape=(side, side, DEPTH), repeats=20)
    types, long = (dtypes.FLOAT16, dtypes.BFLOAT16), 3 * 128 * chip.sm_count + 8
    narrow = [x for x in _candidates(kernel, dtypes.FLOAT16, (8, long, DEPTH), chip) if x not in configs]
    in_pieces = _candidates(kernel, dtypes.FLOAT32, (side, side, DEPTH), chip)
    cases = [
        *(
            case(types[(i + j) % 2], config=config, layout=layout)
            for i, config in enumerate(configs)
            for j, layout in enumerate(LAYOUTS)
        ),
        *(
            case(dtype, config=config, layout=layout, shape=(8, long, DEPTH) if config.swap else (long, 8, DEPTH))
            for config in narrow
            for dtype, layout in zip(types, ("NT", "TN"), strict=True)
        ),
        case(dtypes.BFLOAT16, layout="NT", shape=(8, 136, 2**16)),  # whose K is split
        case(dtypes.BFLOAT16, config=configs[0], shape=(128 * chip.sm_count + 8, 136, 2**13)),  # a ragged last wave
        case(dtypes.FP8[0], config=configs[0], fused=True),
        case(dtypes.FP8[1], config=configs[1], layout="NT", fused=True, shape=(side, side + 1, DEPTH)),
        case(dtypes.INT8, config=configs[0], layout="NT"),
        case(dtypes.INT8, config=configs[1], fused=True),
        *(case(dtypes.FLOAT32, config=config, precision="fast") for config in configs[:2]),
        *(case(dtypes.FLOAT32, config=config, numbers="uneven") for config in in_pieces),
        case(dtypes.FLOAT32, shape=(8, long // 3, 112), numbers="uneven"),  # with a promotion for each 16 of K
        case(dtypes.FLOAT32, config=in_pieces[0], numbers="huge"),
        case(dtypes.COMPLEX64, config=in_pieces[0], shape=(side // 2, side // 2, DEPTH)),
        case(dtypes.FLOAT64, config=configs[1], shape=(side // 4, side // 4, DEPTH)),
        case(dtypes.BFLOAT16, config=configs[1], grouped=True, shape=(side, 136, DEPTH)),
        *(case(dtypes.FLOAT16, config=x, ending=ending) for x in configs[:2] for ending in ("gated", "reduced")),
    ]
    return [case for case in cases if not refusal(kernel, case.dtype, chip)]


def _candidates(kernel: str, dtype: dtypes.DType, shape: tuple[int, int, int], chip: Chip) -> Sequence[Any]:
    m, n, k = shape
    return candidates(KERNELS[kernel], describe(dense((m, k), dtype), dense((k, n), dtype), None, None)[0], chip)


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
