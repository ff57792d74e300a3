"""One kernel's ways to compute a Problem: whether it serves it, its Configs, and their estimates."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..collective.interface import Config, Kernel
from ..core.chip import Chip
from ..core.cost import nanoseconds
from ..core.problem import Problem
from ..core.tracing import bit_floor, least, most
from ..lowering.conversion import with_one_type
from ..lowering.folding import folded
from ..lowering.gemm import stored_in_workspace
from ..lowering.orientation import stores_transposed
from ..lowering.passes import lower

ROWS_IN_OCTAVE, COARSEST_ROWS = 8, 64  # the second divides the height of every large tile
MOST_STORED = 2**30  # bytes, for `gemv` and `stack`. More could need panels, whose shapes they may not serve.


class Option(NamedTuple):
    config: Config
    nanoseconds: float


def as_offered(problem: Problem) -> Problem:
    """The problem as a Kernel's functions take it."""
    return folded(with_one_type(problem))


def refusal(kernel: Kernel, problem: Problem, chip: Chip) -> str | None:
    """Why the kernel cannot serve the problem, whichever passes come first."""
    if (problem.gate or problem.reduction) and not kernel.suits_any_size:
        stored, (workspace,) = stored_in_workspace(replace(problem, gate=None, reduction=None), "product")
        if workspace.size > MOST_STORED:
            return f"it would first store the product, which takes more than {MOST_STORED // 2**30} GiB"
        if reason := kernel.refusal(as_offered(stored), chip):
            return reason
    return kernel.refusal(as_offered(problem), chip)


def small_batch_config(kernel: Kernel, problem: Problem, chip: Chip) -> Config | None:
    """The kernel's Config for a long batch of small matrices, unless folding leaves no such batch."""
    if problem.batch_count == 1:
        return None
    whole = folded(problem)
    return kernel.small_batch_config(whole.transposed if stores_transposed(whole, "rows") else whole, chip)


def candidates(kernel: Kernel, problem: Problem, chip: Chip) -> Sequence[Config]:
    """The kernel's Configs that fit the problem."""
    return [config for config in kernel.candidates(problem, chip) if not config.misfit(problem, chip)]


def with_rounded_rows(problem: Problem) -> Problem:
    """The problem whose estimates choose for this one. Near numbers of rows share it, so a choice can be looked up.

    Where the rows set a stride, they stay as they are.
    """
    if problem.batch_count != 1 or problem.a.col_stride != 1 or problem.out.col_stride != 1:
        return problem
    unit = least(most(bit_floor(problem.m) // ROWS_IN_OCTAVE, 1), COARSEST_ROWS)
    return replace(problem, m=problem.m + -problem.m % unit)


def estimate(problem: Problem, config: Config, chip: Chip) -> float:
    return nanoseconds(lower(problem, config, chip, chunks=False), chip)


def ranked(problem: Problem, configs: Iterable[Config], chip: Chip) -> list[Option]:
    """The fastest first, and of equals the earlier."""
    return sorted((Option(x, estimate(problem, x, chip)) for x in configs), key=lambda option: option.nanoseconds)
