"""What Configs must be, and what every tensor-core kernel asks of a product."""

from typing import Any

from ..dtypes import FLOAT32, PTX_TYPES
from ..problem import STACK_AXES, Chip, Problem


def require(config: Any, field: str, allowed: Any, wanted: str) -> None:
    if (value := getattr(config, field)) not in allowed:
        kernel = type(config).__module__.rpartition(".")[2]
        raise ValueError(f"{field}={value!r} does not suit the {kernel} kernel; use {wanted}")


def tensor_core_refusal(problem: Problem, chip: Chip) -> str | None:
    """For the 16-bit kernels."""
    a, b, out = problem.a, problem.b, problem.out
    if chip.runs_ptx and (a.dtype != b.dtype or a.dtype not in PTX_TYPES):
        return f"it multiplies two float16 or two bfloat16 arrays, not {a.dtype} and {b.dtype}"
    if chip.runs_ptx and out.dtype not in (*PTX_TYPES, FLOAT32):
        return f"it stores float16, bfloat16 or float32, not {out.dtype}"
    return tiling_refusal(problem, chip)


def tiling_refusal(problem: Problem, chip: Chip) -> str | None:
    """For any kernel that is built on PTX and the scheduler."""
    stack = problem.stack
    if not chip.runs_ptx:
        return f"it is built on PTX, which {chip.name} cannot run"
    if len(stack) > STACK_AXES:
        return f"it takes up to {STACK_AXES} stack axes that cannot be merged, not {len(stack)}"
    if problem.batches * -(-problem.m // 16) * -(-problem.n // 16) >= 2**30:
        return f"it counts tiles in 32 bits, and a result of {(*stack, problem.m, problem.n)} has too many"
    return None
