"""A Call of `matmul`: its options and numbers, and the Problem that its arrays make."""

import functools
import itertools
import numbers
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from . import dtypes, epilogues
from .call import Call
from .checks import flag
from .epilogues import EXTRA, is_number
from .planning.choice import Request, requested
from .planning.shapes import Further, checked_type, describe
from .problem import Problem
from .views import View

SCALES = ("scale_a", "scale_b", "scale_out")
PRECISIONS = ("full", "fast")


class Options(NamedTuple):
    """What stays the same from one call of a plan to the next."""

    transposes: tuple[bool, bool]
    out_dtype: dtypes.DType | None
    kernel: str | None
    config: Any
    function: Any
    fast: bool
    scaled: bool = False  # compile `alpha` in even while it is 1


def checked_options(
    transpose_a: Any,
    transpose_b: Any,
    out_dtype: Any,
    kernel: Any,
    config: Any,
    function: Any = None,
    precision: Any = "full",
) -> Options:
    transposes = flag("transpose_a", transpose_a), flag("transpose_b", transpose_b)
    dtype = None if out_dtype is None else dtypes.checked("out_dtype", out_dtype)
    if not isinstance(precision, str) or precision not in PRECISIONS:
        raise ValueError(f"precision={precision!r} is unknown; use 'full' or 'fast'")
    return Options(transposes, dtype, requested(kernel, config), config, function, precision == "fast")


def further(bias: Any, scale_a: Any, scale_b: Any, scale_out: Any, amax: Any, epilogue_args: Any) -> dict[str, Any]:
    """Those that were given, by name."""
    values = {"bias": bias, "scale_a": scale_a, "scale_b": scale_b, "scale_out": scale_out, "amax": amax}
    return {name: value for name, value in values.items() if value is not None} | epilogues.named(epilogue_args)


def arrays(a: Any, b: Any, out: Any, c: Any, more: Mapping[str, Any]) -> dict[str, Any]:
    """Those that were given, by name. A number in the place of one is left in, to be refused."""
    given = {"a": a, "b": b} if out is None else {"out": out, "a": a, "b": b}
    if c is not None:
        given["c"] = c
    for name, value in more.items():
        if not (is_number(value) and name.startswith((*SCALES, EXTRA))):
            given[name] = value
    return given


class Outline(NamedTuple):
    """What a call's Problem is made from, with its options and the numbers among its values."""

    layouts: Mapping[str, View]
    writable: list[str]  # of the epilogue's arrays
    scaled: bool

    def described(self, options: Options, more: Mapping[str, Any]) -> tuple[Problem, View]:
        a, b, out, c = map(self.layouts.get, ("a", "b", "out", "c"))
        return describe(a, b, out, c, options.transposes, options.out_dtype, self.scaled, self._terms(options, more))

    def _terms(self, options: Options, more: Mapping[str, Any]) -> Further:
        if not more and options.function is None:
            return Further(fast=options.fast)
        for name in SCALES:
            if name in self.layouts and dtypes.kind(dtype := checked_type(name, self.layouts[name])) == "complex":
                raise TypeError(f"{name} is {dtype}, and scales are real; use `alpha` or an epilogue")
        return Further(
            self.layouts.get("bias"),
            self.layouts.get("scale_a"),
            self.layouts.get("scale_b"),
            self.layouts.get("offsets"),
            epilogues.finish(options.function, more, self.layouts, self.writable),
            fractional=options.function is not None or any(name in more for name in SCALES),
            fast=options.fast,
        )


class Multiplication(Call):
    job: Request

    def __init__(
        self, options: Options, a: Any, b: Any, out: Any, c: Any, alpha: Any, beta: Any, stream: Any, more: Any
    ) -> None:
        alpha = _number("alpha", alpha)
        beta = _number("beta", int(c is not None) if beta is None else beta)
        if beta and c is None:
            if out is None:
                raise ValueError(f"beta={beta} has nothing to scale; pass `c`, or `out` to add to it")
            c = out

        given = arrays(a, b, out, c, more)
        extras = [name for name, x in given.items() if name.startswith(EXTRA) and _is_writable(x)]
        updated = [*extras, "amax", *["out"] * ("offsets" in more)]  # groups need not cover all its rows
        super().__init__(given, "a", stream, () if beta else ("c",), updated)
        if "amax" in more and out is not None and self._overlap(given, "amax", "out"):
            raise ValueError("amax overlaps out; pass an array of its own")
        extras = [
            name for name in extras if not self.copies.get(name, "").startswith("overlaps")
        ]  # writes would be lost
        factors = {name: _real(name, more[name]) for name in SCALES if name in more and name not in given}
        alpha *= factors.get("scale_a", 1) * factors.get("scale_b", 1)
        scaled = options.scaled or alpha != 1 or bool(factors.keys() - {"scale_out"})

        if c is not None and not beta:  # checked like any other, and never read
            Outline(self.layouts, extras, scaled).described(options, more)
        self.outline = Outline({name: x for name, x in self.layouts.items() if name in self.views}, extras, scaled)
        self.problem, self.result = self.outline.described(options, more)
        if isinstance(options.function, str) and self.problem.accumulator.kind == "c":
            raise TypeError(f"epilogue={options.function!r} is for real numbers, and x is complex; pass a function")
        if "offsets" in more and not _checked_offsets(more["offsets"], self.problem.m) and out is None:
            self.problem = replace(self.problem, zeroes_gaps=True)
        self.job = Request(self.problem, options.kernel, options.config)

        own = alpha, beta, factors.get("scale_out")
        passed = {name: epilogues.as_passed(name, more[name]) for name in more.keys() - given.keys() - factors.keys()}
        self.scalars = _scalars(*own, self.problem.accumulator, self.result.dtype) | passed
        self.cleared = more.keys() & {"amax"}

    def _overlap(self, given: Mapping[str, Any], first: str, second: str) -> bool:
        """The view of a NumPy array may be that of a copy."""
        if isinstance(given[first], np.ndarray) and isinstance(given[second], np.ndarray):
            return np.shares_memory(given[first], given[second])
        return self.views[first].overlaps(self.views[second])

    def admit(self) -> None:
        self.device.admit(self.problem)


def _is_writable(array: Any) -> bool:
    return not isinstance(array, np.ndarray) or array.flags.writeable


def _checked_offsets(offsets: Any, rows: int) -> bool:
    """Whether they are known to cover all the rows. To check those on a device would mean waiting for it."""
    if not isinstance(offsets, np.ndarray):
        return False
    bounds = [0, *offsets.tolist(), rows]
    for i, (before, offset) in enumerate(itertools.pairwise(bounds[:-1])):
        if not before <= offset <= rows:
            raise ValueError(
                f"offsets[{i}] is {offset}; pass offsets that never decrease, from 0 up to the {rows} rows of a"
            )
    return bounds[1] == 0 and bounds[-2] == rows


def _number(name: str, value: Any) -> Any:
    number = value.item() if isinstance(value, np.generic) else value
    if not isinstance(number, numbers.Complex):
        raise TypeError(f"{name}={value!r} is not a number; pass a Python or NumPy scalar")
    return number


def _real(name: str, value: Any) -> float:
    if not isinstance(number := _number(name, value), numbers.Real):
        raise TypeError(f"{name}={value!r} is complex, and scales are real; use `alpha` or an epilogue")
    return float(number)


@functools.lru_cache(maxsize=1024)
def _scalars(alpha: Any, beta: Any, scale_out: Any, accumulator: dtypes.DType, result: dtypes.DType) -> dict[str, Any]:
    """As the type that the kernel computes in."""
    scalars = {} if scale_out is None else {"scale_out": accumulator.type(scale_out)}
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
