"""A Call of `matmul`: its options and numbers, and the Problem that its arrays make."""

import functools
import numbers
from typing import Any, NamedTuple

import numpy as np

from . import dtypes
from .call import Call
from .checks import flag
from .planning.choice import Request, requested
from .planning.shapes import describe


class Options(NamedTuple):
    """What stays the same from one call of a plan to the next."""

    transposes: tuple[bool, bool]
    out_dtype: dtypes.DType | None
    kernel: str | None
    config: Any
    scaled: bool = False  # compile `alpha` in even while it is 1


def checked_options(transpose_a: Any, transpose_b: Any, out_dtype: Any, kernel: Any, config: Any) -> Options:
    transposes = flag("transpose_a", transpose_a), flag("transpose_b", transpose_b)
    dtype = None if out_dtype is None else dtypes.checked("out_dtype", out_dtype)
    return Options(transposes, dtype, requested(kernel, config), config)


def arrays(a: Any, b: Any, out: Any, c: Any) -> dict[str, Any]:
    """Those that were given, by name."""
    given = {"out": out, "a": a, "b": b, "c": c}
    return {name: array for name, array in given.items() if array is not None or name in ("a", "b")}


class Multiplication(Call):
    job: Request

    def __init__(self, options: Options, a: Any, b: Any, out: Any, c: Any, alpha: Any, beta: Any, stream: Any) -> None:
        alpha = _number("alpha", alpha)
        beta = _number("beta", int(c is not None) if beta is None else beta)
        if beta and c is None:
            if out is None:
                raise ValueError(f"beta={beta} has nothing to scale; pass `c`, or `out` to add to it")
            c = out

        super().__init__(arrays(a, b, out, c), "a", stream, unread=() if beta else ("c",))
        layouts = [self.layouts.get(name) for name in ("a", "b", "out", "c")]
        if c is not None and not beta:  # checked like any other, and never read
            describe(*layouts, options.transposes, options.out_dtype)
            layouts[-1] = None
        scaled = options.scaled or alpha != 1
        self.problem, self.result = describe(*layouts, options.transposes, options.out_dtype, scaled)
        self.scalars = _scalars(alpha, beta, self.problem.accumulator, self.result.dtype)
        self.job = Request(self.problem, options.kernel, options.config)

    def admit(self) -> None:
        self.device.admit(self.problem)


def _number(name: str, value: Any) -> Any:
    number = value.item() if isinstance(value, np.generic) else value
    if not isinstance(number, numbers.Complex):
        raise TypeError(f"{name}={value!r} is not a number; pass a Python or NumPy scalar")
    return number


@functools.lru_cache(maxsize=1024)
def _scalars(alpha: Any, beta: Any, accumulator: dtypes.DType, result: dtypes.DType) -> dict[str, Any]:
    """Both as the type that the kernel computes in."""
    scalars = {}
    for name, value in ("alpha", alpha), ("beta", beta):
        whole = accumulator.kind == "i"
        if accumulator.kind != "c" and (value.imag or (whole and value.real % 1 != 0)):
            kind = "complex" if value.imag else "float"
            raise ValueError(f"{name}={value} cannot scale a result of {result}; ask for a {kind} result")
        if whole:
            scalars[name] = np.uint64(int(value.real) % 2**64).astype(accumulator)
        else:
            scalars[name] = accumulator.type(value if accumulator.kind == "c" else value.real)
    return scalars
