"""The arguments of `matmul`, checked and sorted into options, arrays and the values of the epilogue."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..core import dtypes
from ..core.checks import flag
from ..planning.reductions import Reducing
from ..planning.selection import requested
from . import epilogue_arguments
from .epilogue_arguments import EXTRA, PASSED, is_number

SCALES = ("scale_a", "scale_b", "scale_gate", "scale_out")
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
    conjugates: tuple[bool, bool] = (False, False)
    reducing: Reducing | None = None


def checked_options(
    transpose_a: Any,
    transpose_b: Any,
    out_dtype: Any,
    kernel: Any,
    config: Any,
    precision: Any = "full",
    conj_a: Any = False,
    conj_b: Any = False,
) -> Options:
    transposes = flag("transpose_a", transpose_a), flag("transpose_b", transpose_b)
    conjugates = flag("conj_a", conj_a), flag("conj_b", conj_b)
    dtype = None if out_dtype is None else dtypes.checked("out_dtype", out_dtype)
    if not isinstance(precision, str) or precision not in PRECISIONS:
        raise ValueError(f"precision={precision!r} is unknown; use 'full' or 'fast'")
    return Options(
        transposes, dtype, requested(kernel, config), config, None, precision == "fast", conjugates=conjugates
    )


def fused_values(
    bias: Any, scale_a: Any, scale_b: Any, scale_out: Any, amax: Any, epilogue_args: Any, gate: Any, scale_gate: Any
) -> dict[str, Any]:
    """The biases, scales and other values of the epilogue that were given, by name."""
    values = {}
    for name, value in (
        ("bias", bias),
        ("scale_a", scale_a),
        ("scale_b", scale_b),
        ("scale_out", scale_out),
        ("amax", amax),
        ("gate", gate),
        ("scale_gate", scale_gate),
    ):
        if value is not None:
            values[name] = value
    return (
        values
        if type(epilogue_args) is tuple and not epilogue_args
        else values | epilogue_arguments.named(epilogue_args)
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


def checked_offsets(offsets: Sequence[int], rows: int) -> bool:
    """Check the offsets, and tell whether they cover all the rows."""
    bounds = [0, *offsets, rows]
    for i, (before, offset) in enumerate(itertools.pairwise(bounds[:-1])):
        if not before <= offset <= rows:
            raise ValueError(
                f"offsets[{i}] is {offset}; pass offsets that never decrease, from 0 up to the {rows} rows of a"
            )
    return bounds[1] == 0 and bounds[-2] == rows
