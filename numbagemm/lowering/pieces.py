"""float32 as pieces: each operand becomes a K-major bfloat16 copy that is three times as long.

`collective.pieces` has the arithmetic.
"""

from dataclasses import replace

from ..collective.interface import OperandNeeds
from ..core.cost import Steps
from ..core.dtypes import BFLOAT16
from ..core.problem import Originals, Problem
from ..kernels.auxiliary.repack import Copy, Pieces
from ..tensors.strided import Rows
from ..tiles.pieces import PIECES, SLICE
from .copies import Lines, copied


def float32_as_pieces(problem: Problem, needs: OperandNeeds) -> tuple[Problem, Steps]:
    if not (needs.tensor_cores and problem.needs_pieces):
        return problem, ()
    originals, k = (problem.a, problem.b.transposed), PIECES * (problem.k + -problem.k % SLICE)
    (a, first), (b, second) = (
        copied(
            Lines(x, problem.batch, rows, problem.k),
            Pieces(x.dtype, Rows(x.interleaved)),
            needs,
            "in bfloat16 pieces",
            BFLOAT16,
            k,
        )
        for x, rows in zip(originals, (problem.m, problem.n), strict=True)
    )
    pieces = Originals(*originals, problem.k, (first.flags, second.flags))
    return replace(problem, a=a, b=b.transposed, k=k, pieces=pieces), (_with_flags(first), _with_flags(second))


def _with_flags(copy: Copy) -> Copy:
    return copy._replace(workspace=copy.workspace._replace(size=copy.flags.offset + copy.flags.size))
