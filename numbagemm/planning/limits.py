"""What a default choice may not do, however fast it would be. A caller who names the kernel is not held to this."""

import math

from ..collective.interface import Config
from ..core.chip import Chip
from ..core.cost import Steps, copied_bytes
from ..core.dtypes import FLOAT64
from ..core.problem import Operand, Problem
from ..lowering.conversion import with_one_type
from ..lowering.copies import MOST_GROWTH
from ..lowering.passes import lower
from ..lowering.residues import risks_little
from ..tiles.pieces import PRODUCTS
from .ranking import as_offered


def objection(problem: Problem, config: Config, lowered: Problem, steps: Steps, chip: Chip) -> str | None:
    """`steps` make the operands of `lowered`, for the Config."""
    in_float64 = lowered.a.dtype == FLOAT64
    rate = chip.rates.dmma if in_float64 else chip.rates.half
    if not rate and config.needs(with_one_type(problem), chip).operands.tensor_cores:
        return f"{chip.name} has no {'fast float64 ' * in_float64}tensor cores"
    if lowered.pieces and chip.rates.half <= len(PRODUCTS) * chip.rates.single:
        return f"the tensor cores of {chip.name} are too slow for float32 in full precision"
    if copied_bytes(steps) and not has_no_rival(problem) and copies_too_much(problem, steps):
        return f"it would need copies of more than {MOST_GROWTH} times the inputs"
    return None


def suits_residues(problem: Problem, chip: Chip) -> bool:
    """Whether float64 may run as residues: if the guard then rejects everything, little time has been lost."""
    if problem.gate or problem.reduction:
        return False
    if chip.rates.dmma and (problem.a.dtype.kind == "c") != (problem.b.dtype.kind == "c"):
        return False  # `sliced` takes these with half the work of the rejected tiles, whose operands are both complex
    return bool(chip.rates.int8 and risks_little(as_offered(problem), chip))


def has_no_rival(problem: Problem) -> bool:
    """Whether the product is 8-bit. Every tensor-core kernel then needs the same copies, and CUDA cores are slow."""
    return with_one_type(problem).in_bytes


def can_do_without_copies(problem: Problem) -> bool:
    """Whether the product has float32, complex or mixed types, which only CUDA cores take as they are."""
    return problem.is_wide or with_one_type(problem) is not problem


def costs_too_much(problem: Problem, config: Config, chip: Chip) -> bool:
    """Whether a Config that was planned or tuned breaks a default's limit on copies, or on residues."""
    if takes_residues(problem, config, chip):
        return not suits_residues(problem, chip)
    return copies_too_much(problem, lower(problem, config, chip, chunks=False))


def takes_residues(problem: Problem, config: Config, chip: Chip) -> bool:
    return config.needs(with_one_type(problem), chip).residues


def copies_too_much(problem: Problem, steps: Steps) -> bool:
    inputs = _size(problem, problem.a, problem.m, problem.k) + _size(problem, problem.b, problem.k, problem.n)
    return copied_bytes(steps) > MOST_GROWTH * inputs


def _size(problem: Problem, x: Operand, rows: int, cols: int) -> int:
    """The operand's bytes, to which a broadcast axis adds none."""
    axes = zip((*problem.batch, rows, cols), (*x.batch_strides, x.row_stride, x.col_stride), strict=True)
    return x.dtype.itemsize * math.prod(extent for extent, stride in axes if stride)
