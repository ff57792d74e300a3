"""The order of the passes."""

from ..collective.interface import Config, OperandNeeds
from ..core.chip import Chip
from ..core.cost import Steps
from ..core.problem import Problem
from ..core.tracing import cached
from .chunks import chunk_k
from .complex import complex_as_real
from .conversion import convert, with_one_type
from .folding import fold
from .gaps import zero_gaps
from .gate import in_two_products, lie_alike, on_both_weights
from .gemm import Gemm
from .last_wave import split_last_wave
from .orientation import orient
from .pieces import float32_as_pieces
from .reduction import reduced_from_workspace, reduced_in_kernel
from .repacking import repack
from .residues import by_residues
from .symmetry import each_copy_once, one_operand, whole_or_triangle

# Each of these gives a simpler Problem, and the steps that must run before it.
OPERAND_PASSES = (
    zero_gaps,
    one_operand,
    on_both_weights(convert),
    fold,
    orient,
    complex_as_real,
    float32_as_pieces,
    on_both_weights(repack),
)


def lower(problem: Problem, config: Config, chip: Chip, chunks: bool = True) -> Steps:
    """The steps that compute `problem` with `config`, whose kernel must serve it and which must fit it.

    After the OPERAND_PASSES, `whole_or_triangle`, `split_last_wave` and `chunk_k` may each replace the one Gemm by
    several steps. Planning ranks Configs without `chunks`, which add little to the time and may number thousands.
    `by_residues` takes the place of all three, and so does a reduction or a gate in the kernel.
    """
    needs = config.needs(with_one_type(problem), chip)
    whole, (problem, before) = problem, prepared(problem, needs.operands)
    if whole.reduction:
        if needs.reduces and whole.fuses_reduction:
            return before + reduced_in_kernel(problem, whole, config, needs.reduces, chip)
        return reduced_from_workspace(whole, lambda x: lower(x, config, chip, chunks), chip)
    if whole.gate:
        if needs.gates and whole.fuses_gate and lie_alike(problem):
            return *before, Gemm(problem, config)
        return in_two_products(whole, lambda x: lower(x, config, chip, chunks))
    if needs.residues:
        return before + by_residues(problem, config, chip, whole.b.dtype.kind != "c")
    steps = (whole_or_triangle if problem.symmetric else split_last_wave)(Gemm(problem, config), needs, chip)
    if chunks:
        steps = tuple(x for step in steps for x in (chunk_k(step, needs, chip) if type(step) is Gemm else [step]))
    return before + steps


@cached(64)
def prepared(problem: Problem, needs: OperandNeeds) -> tuple[Problem, Steps]:
    """Most of a kernel's Configs need the same of the operands, and so share this."""
    before: Steps = ()
    for rewrite in OPERAND_PASSES:
        problem, steps = rewrite(problem, needs)
        before += steps
    return problem, each_copy_once(before) if problem.symmetric else before
