"""What Configs must be, and what every tensor-core kernel asks of a product."""

from typing import Any

from ..core import dtypes
from ..core.chip import Chip
from ..core.dtypes import COMPLEX64, FLOAT32, FP8, INT8, INT32, PTX_BYTES, PTX_TYPES, SINGLES
from ..core.problem import BATCH_AXES, Problem

DEEPEST_INT8 = 2**17 - 1


def require(config: Any, field: str, allowed: Any, wanted: str) -> None:
    if (value := getattr(config, field)) not in allowed:
        raise ValueError(f"{field}={value!r} does not suit this {type(config).__name__}; use {wanted}")


def sums_fit_int32(problem: Problem) -> bool:
    return problem.a.dtype == problem.b.dtype == INT8 and problem.k <= DEEPEST_INT8


def stored_bytes(problem: Problem) -> int:
    """Of each element that a kernel with 32-bit accumulators stores. For float64, that is a residue."""
    return 1 if problem.in_doubles else problem.out.dtype.itemsize


def summed_as(problem: Problem) -> dtypes.DType:
    """The type in which CUDA cores sum. Short integers stay exact and real numbers real, whatever the epilogue."""
    short = all(dtypes.is_whole(x.dtype) and x.dtype.itemsize <= 2 for x in (problem.a, problem.b))
    if not short or dtypes.is_whole(problem.accumulator) or problem.blocked:
        real = "c" not in (problem.a.dtype.kind, problem.b.dtype.kind)
        return dtypes.real(problem.accumulator) if real else problem.accumulator
    return INT32 if sums_fit_int32(problem) else dtypes.INT64


def specialist_refusal(problem: Problem, chip: Chip) -> str | None:
    """What `gemv`, `stack`, `sliced` and products by residues all leave to other kernels."""
    if problem.groups or problem.blocked:
        return "it takes neither groups nor block scales"
    if problem.a.dtype.kind == problem.b.dtype.kind == "b":
        return "it takes no product of two bool arrays"
    if 0 in (*problem.batch, problem.m, problem.n, problem.k):
        return f"it takes no axis of length 0, and the product is {problem}"
    return size_refusal(problem) or tiling_refusal(problem, chip)


def tensor_core_refusal(problem: Problem, chip: Chip) -> str | None:
    """Why no kernel with 32-bit accumulators can serve the problem."""
    a, b, out = problem.a.dtype, problem.b.dtype, problem.out.dtype
    if problem.in_doubles:
        if problem.gate or problem.reduction:
            return "it takes float64 as residues, which have no gate or reduction"
        return specialist_refusal(problem, chip)
    if chip.runs_ptx and not ((a == b and a in (*PTX_TYPES, INT8, *SINGLES)) or (a in FP8 and b in FP8)):
        return f"it multiplies two arrays of floats, complex numbers or int8, not {a} and {b}"
    if problem.k_offsets and not problem.in_halves:  # the other types must be K-major, where a group starts unaligned
        return f"it takes groups along K of float16 and bfloat16, not {a}"
    if problem.is_complex and (out != COMPLEX64 or problem.offsets):
        return "it takes no groups of complex64, and stores no other type for it"
    if chip.runs_ptx and not problem.is_complex and out not in (*PTX_TYPES, *PTX_BYTES, FLOAT32, INT32):
        return f"it stores float16, bfloat16, float32, FP8, int8 or int32, not {out}"
    if a == INT8 and problem.accumulator != INT32 and problem.k > DEEPEST_INT8:
        return f"it sums int8 in int32, which a K above {DEEPEST_INT8} could overflow"
    if problem.blocked and (not problem.in_bytes or problem.accumulator != FLOAT32):
        return f"it takes block scales for 8-bit types that it sums in float32, not {a} in {problem.accumulator}"
    return size_refusal(problem) or tiling_refusal(problem, chip)


def size_refusal(problem: Problem) -> str | None:
    growth = 4 if problem.is_wide else 1  # at most, as they are repacked
    if any(growth * size > 2**31 - 1024 for size in (problem.m, problem.n, problem.k)):
        return f"it counts rows and columns in 32 bits, and {problem} has too many"
    return None


def tiling_refusal(problem: Problem, chip: Chip) -> str | None:
    """Why no kernel that is built on PTX and the tile scheduler can serve the problem."""
    batch = problem.batch
    if not chip.runs_ptx:
        return f"it is built on PTX, which {chip.name} cannot run"
    if len(batch) > BATCH_AXES:
        return f"it takes up to {BATCH_AXES} stack axes that cannot be merged, not {len(batch)}"
    if not problem.reduction and problem.tiles(16, 16) >= 2**30:  # a reduction counts only its runs
        return f"it counts tiles in 32 bits, and a result of {(*batch, problem.m, problem.n)} has too many"
    return None
