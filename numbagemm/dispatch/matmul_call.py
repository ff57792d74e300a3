"""A Call of `matmul`: its options and numbers, and the Problem that its arrays make."""

import functools
import itertools
import numbers
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..core import dtypes
from ..core.checks import flag
from ..core.problem import Problem
from ..core.views import View
from ..jit.snapshots import Snapshot
from ..planning.selection import MatmulJob, requested
from ..planning.shapes import Fused, checked_type, describe
from ..runtime import faults
from . import epilogue_arguments
from .call import Call
from .epilogue_arguments import EXTRA, PASSED, is_number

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


def fused_values(
    bias: Any, scale_a: Any, scale_b: Any, scale_out: Any, amax: Any, epilogue_args: Any
) -> dict[str, Any]:
    """The biases, scales and other values of the epilogue that were given, by name."""
    values = {"bias": bias, "scale_a": scale_a, "scale_b": scale_b, "scale_out": scale_out, "amax": amax}
    return {name: value for name, value in values.items() if value is not None} | epilogue_arguments.named(
        epilogue_args
    )


def arrays(a: Any, b: Any, out: Any, c: Any, more: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays that were given, by name. A number in the place of one is left in, to be refused."""
    given = {"a": a, "b": b} if out is None else {"out": out, "a": a, "b": b}
    if c is not None:
        given["c"] = c
    for name, value in more.items():
        if not (is_number(value) and name.startswith((*SCALES, EXTRA, PASSED))):
            given[name] = value
    return given


class Signature(NamedTuple):
    """What a call's Problem is made from, with its options and the numbers among its values."""

    layouts: Mapping[str, View]
    writable: list[str]  # of the epilogue's arrays
    scaled: bool
    whole: bool = False  # whether the epilogue takes and gives integers

    def described(self, options: Options, more: Mapping[str, Any]) -> tuple[Problem, View]:
        a, b, out, c = map(self.layouts.get, ("a", "b", "out", "c"))
        return describe(a, b, out, c, options.transposes, options.out_dtype, self.scaled, self._terms(options, more))

    def _terms(self, options: Options, more: Mapping[str, Any]) -> Fused:
        if not more and options.function is None:
            return Fused(fast=options.fast)
        for name in SCALES:
            if name in self.layouts and dtypes.kind(dtype := checked_type(name, self.layouts[name])) == "complex":
                raise TypeError(f"{name} is {dtype}, and scales are real; use `alpha` or an epilogue")
        return Fused(
            self.layouts.get("bias"),
            self.layouts.get("scale_a"),
            self.layouts.get("scale_b"),
            self.layouts.get("offsets"),
            epilogue_arguments.spec(options.function, more, self.layouts, self.writable),
            fractional=not self.whole and (options.function is not None or any(name in more for name in SCALES)),
            fast=options.fast,
            whole=self.whole,
        )


class Derivative(NamedTuple):
    """What autograd needs of a product that has no more than `c` and a bias."""

    transposes: tuple[bool, bool]
    alpha: Any
    beta: Any
    precision: str
    multiply: Any  # `(a, b, alpha, precision) -> alpha * a @ b`, with which backward makes the gradients


class MatmulCall(Call):
    job: MatmulJob
    signature: Signature
    problem: Problem

    def __init__(
        self,
        options: Options,
        a: Any,
        b: Any,
        out: Any,
        c: Any,
        alpha: Any,
        beta: Any,
        stream: Any,
        more: Any,
        *,
        multiply: Any = None,
    ) -> None:
        alpha = _number("alpha", alpha)
        beta = _number("beta", int(c is not None) if beta is None else beta)
        if beta and c is None:
            if out is None:
                raise ValueError(f"beta={beta} has nothing to scale; pass `c`, or `out` to add to it")
            c = out
        if out is options.function is None and more.keys() <= {"bias"}:
            self.derivative = Derivative(options.transposes, alpha, beta, PRECISIONS[options.fast], multiply)

        functions = epilogue_arguments.variants(options.function)
        more = {**more, **epilogue_arguments.passed(functions[0])}
        given = arrays(a, b, out, c, more)
        factors = {name: _real(name, more[name]) for name in SCALES if name in more and name not in given}
        if _leave_range_together(alpha * factors.get("scale_a", 1), factors.get("scale_b", 1)):
            given["scale_b"] = np.array(factors.pop("scale_b"))
        alpha *= factors.get("scale_a", 1) * factors.get("scale_b", 1)
        scaled = options.scaled or alpha != 1 or bool(factors.keys() - {"scale_out"})

        extras = [name for name, x in given.items() if name.startswith(EXTRA) and _is_writable(x)]
        updated = [*extras, "amax"]
        if "offsets" in more:  # groups need not cover all the rows of `out`
            updated.append("out")
        super().__init__(given, "a", stream, () if beta else ("c",), updated)
        if "amax" in more and out is not None and self.overlap("amax", "out"):
            raise ValueError("amax overlaps out; pass an array of its own")
        writable = [name for name in extras if not self.copies.get(name, "").startswith("overlaps")]
        integers = _are_whole(self.layouts, alpha, beta) and not more.keys() & SCALES
        for function in functions:
            signature = Signature(self.layouts, writable, scaled, integers and self._keeps_integers(function, more))
            if self._describe(options._replace(function=function), more, signature, given):
                break

        if isinstance(options.function, str) and self.problem.accumulator.kind == "c":
            raise TypeError(f"epilogue={options.function!r} is for real numbers, and x is complex; pass a function")
        if "offsets" in more and not _checked_offsets(self.on_host.get("offsets"), self.problem.m) and out is None:
            self.problem = replace(self.problem, zeroes_gaps=True)
        self.job = MatmulJob(self.problem, options.kernel, options.config)

        own = alpha, beta, factors.get("scale_out")
        passed = {
            name: epilogue_arguments.as_passed(name, more[name]) for name in more.keys() - given.keys() - factors.keys()
        }
        self.scalars = _scalars(*own, self.problem.accumulator, self.result.dtype) | passed
        self.cleared, self.may_fault = more.keys() & {"amax"}, isinstance(options.function, Snapshot)

    def _keeps_integers(self, function: Any, more: Mapping[str, Any]) -> bool:
        if not isinstance(function, Snapshot):
            return bool(function == "relu")
        number = dtypes.accumulator(self.views["a"].dtype, self.views["b"].dtype, dtypes.INT64, whole=True)
        traits = epilogue_arguments.traits(epilogue_arguments.spec(function, more, self.layouts, ()), number)
        return bool(traits and traits.whole)

    def _describe(
        self, options: Options, more: Mapping[str, Any], signature: Signature, given: Mapping[str, Any]
    ) -> bool:
        """Sets the Problem, and tells whether its epilogue can be compiled."""
        self.problem, self.result = signature.described(options, more)
        traits = isinstance(options.function, Snapshot) and epilogue_arguments.traits(
            self.problem.epilogue, self.problem.accumulator
        )
        if traits:
            extras = [each.name for each in self.problem.epilogue.extras]
            for name in (extras[place - 2] for place in traits.written):  # after `x` and `at`
                self.writes(name, given[name], beside=extras)
            faults.expect(traits.raises)
            self.awaits_fault = any(each.place for each in traits.raises)
        # A `c` that is never read has now been checked like any other, and written arrays may be laid out anew.
        self.signature = signature._replace(layouts={name: self.layouts[name] for name in self.views})
        if (traits and traits.written) or len(self.views) < len(self.layouts):
            self.problem, self.result = self.signature.described(options, more)
        return bool(traits)

    def admit(self) -> None:
        self.device.admit(self.problem)


def _are_whole(views: Mapping[str, View], *factors: Any) -> bool:
    """Whether an epilogue could be given integers. int8 is for quantized floats, so its epilogue always gets floats."""
    types = [views[name].dtype for name in ("a", "b", "c", "bias") if name in views]
    if not all(map(dtypes.is_whole, types)) or dtypes.promote(*types[:2]) == dtypes.INT8:
        return False
    if any(x.imag or x.real % 1 for x in factors):
        return False
    signed = any(x.real < 0 for x in factors) or any(dtype.kind == "i" for dtype in types)
    return not (signed and dtypes.UINT64 in types)  # no integer type holds both


def _leave_range_together(first: Any, second: float) -> bool:
    """Whether two factors make no normal float32, and so must reach the kernel apart."""
    limits = np.finfo(np.float32)
    return bool(first and second not in (0, 1) and not float(limits.tiny) <= abs(first * second) <= float(limits.max))


def _is_writable(array: Any) -> bool:
    return not isinstance(array, np.ndarray) or array.flags.writeable


def _checked_offsets(offsets: np.ndarray | None, rows: int) -> bool:
    """Check offsets on the host, and tell whether they cover all the rows.

    To check those on a device would mean waiting.
    """
    if offsets is None:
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
    """`alpha`, `beta` and `scale_out`, as the type that the kernel computes in."""
    scalars = {} if scale_out is None else {"scale_out": accumulator.type(scale_out)}
    for name, value in ("alpha", alpha), ("beta", beta):
        whole = dtypes.is_whole(accumulator)
        if accumulator.kind != "c" and (value.imag or (whole and value.real % 1 != 0)):
            kind = "complex" if value.imag else "float"
            raise ValueError(f"{name}={value} cannot scale a result of {result}; ask for a {kind} result")
        if whole:
            scalars[name] = np.uint64(int(value.real) % 2**64).astype(accumulator)
        else:
            scalars[name] = accumulator.type(value if accumulator.kind == "c" else value.real)
    return scalars
