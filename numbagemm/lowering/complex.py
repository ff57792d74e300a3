"""Complex as real: each row of `a`, and each column of `b`, becomes two, its real parts and then its imaginary ones.

A 2 x 2 square of the real product then holds the four sums of one complex element, which the epilogue combines. No
number is stored twice, and no mainloop knows of it.
"""

from dataclasses import replace

from ..collective.interface import OperandNeeds
from ..core import dtypes
from ..core.cost import Steps
from ..core.problem import Operand, Problem


def complex_as_real(problem: Problem, needs: OperandNeeds) -> tuple[Problem, Steps]:
    """It copies nothing. A later pass copies each operand that it leaves interleaved, as no kernel can read those."""
    if not (needs.tensor_cores and problem.is_complex):
        return problem, ()
    a, b = _real_rows(problem.a, problem.m), _real_rows(problem.b.transposed, problem.n).transposed
    return replace(problem, a=a, b=b, m=2 * problem.m, n=2 * problem.n, complex_as_real=True), ()


def _real_rows(x: Operand, rows: int) -> Operand:
    *batch, row_stride, col_stride = (2 * stride for stride in (*x.batch_strides, x.row_stride, x.col_stride))
    real = replace(x, dtype=dtypes.real(x.dtype), batch_strides=tuple(batch), col_stride=col_stride)
    if x.dtype == dtypes.COMPLEX128 and (x.row_stride == 1 or rows == 1):  # float32 must be copied to be K-major anyway
        return replace(real, row_stride=1)
    return replace(real, row_stride=row_stride, interleaved=True)
