"""`einsum` and `tensordot`."""

from typing import Any

from ..dispatch.call import CALL_MAKERS, Call
from ..dispatch.einsum_call import EinsumCall, contract, operand_names
from ..planning.einsum.equations import checked_axes, dotted, from_sublists, parsed
from ..runtime.libraries.native import untraced


@untraced
def einsum(
    subscripts: Any,
    *operands: Any,
    out: Any = None,
    out_dtype: Any = None,
    precision: str = "full",
    optimize: Any = True,
    stream: Any = None,
) -> Any:
    """`numpy.einsum` on the GPU. The result is never a view of an operand.

    Args:
        subscripts: Such as "bij,bjk->bik"; or, as in NumPy, the first of operands and lists of integers in turn.
        operands: Numba, CuPy, PyTorch, JAX or NumPy arrays with any strides, or numbers.
        out: Where to store the result. By default it is a new array of the kind of the first. The axes of a new CuPy or
            PyTorch array may have any order in memory.
        out_dtype: The type of a new result. By default it is NumPy's.
        precision: "fast" lets float32 and complex64 be rounded to TF32, and leaves FP8's sums in the tensor cores.
        optimize: The order of the contractions: True, "greedy" or "optimal" to search for it, False for left to right,
            or a path from `numpy.einsum_path`.
        stream: By default, the current stream of the arrays' own library.
    """
    form, operands = _einsum_form(subscripts, operands, out_dtype, precision, optimize)
    return contract(form, operands, out, stream)


@untraced
def tensordot(
    a: Any,
    b: Any,
    axes: Any = 2,
    *,
    out: Any = None,
    out_dtype: Any = None,
    precision: str = "full",
    stream: Any = None,
) -> Any:
    """`numpy.tensordot` on the GPU. The keywords are those of `einsum`.

    Args:
        axes: How many of the last axes of `a` to sum with the first of `b`; or those of `a` and those of `b`.
    """
    return contract(_tensordot_form(axes, out_dtype, precision), (a, b), out, stream)


def _einsum_form(
    subscripts: Any, operands: Any, out_dtype: Any = None, precision: Any = "full", optimize: Any = True
) -> tuple[Any, Any]:
    if not isinstance(subscripts, str):
        subscripts, operands = from_sublists((subscripts, *operands))
    if type(optimize) is list:  # which could key no Route
        optimize = tuple([tuple(step) if type(step) is list else step for step in optimize])
    return (parsed, subscripts, operand_names(len(operands)), out_dtype, precision, optimize), operands


def _tensordot_form(axes: Any, out_dtype: Any = None, precision: Any = "full") -> tuple[Any, ...]:
    return dotted, checked_axes(axes), ("a", "b"), out_dtype, precision, True


def _einsum_call(subscripts: Any, *operands: Any, out: Any = None, stream: Any = None, **options: Any) -> Call:
    return EinsumCall(*_einsum_form(subscripts, operands, **options), out, stream)


def _tensordot_call(a: Any, b: Any, axes: Any = 2, *, out: Any = None, stream: Any = None, **options: Any) -> Call:
    return EinsumCall(_tensordot_form(axes, **options), (a, b), out, stream)


CALL_MAKERS.update({einsum: _einsum_call, tensordot: _tensordot_call})
