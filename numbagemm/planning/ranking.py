"""One kernel's ways to compute a Problem: whether it serves it, and its Configs in the order of their estimates."""

from collections.abc import Iterable
from typing import NamedTuple

from ..collective.interface import Config, Kernel
from ..core.chip import Chip
from ..core.cost import Steps, copied_bytes, nanoseconds
from ..core.problem import Problem
from ..lowering.conversion import with_one_type
from ..lowering.folding import folded
from ..lowering.orientation import stores_transposed
from ..lowering.passes import lower
from .shortlist import shortlist


class Option(NamedTuple):
    config: Config
    steps: Steps
    nanoseconds: float


def refusal(kernel: Kernel, problem: Problem, chip: Chip, config: Config | None = None) -> str | None:
    """Why the kernel cannot serve the problem, whichever passes come first."""
    offered = with_one_type(problem)
    config = config or small_batch_config(kernel, offered, chip)
    folds = config is None or config.needs(offered, chip).operands.folds
    whole = folded(offered) if folds else offered
    reason = kernel.refusal(whole, chip)
    return kernel.refusal(offered, chip) if reason and whole.fold else reason


def small_batch_config(kernel: Kernel, problem: Problem, chip: Chip) -> Config | None:
    """The kernel's Config for a long batch of small matrices, unless folding leaves no such batch."""

    def config_for(problem: Problem) -> Config | None:
        return kernel.small_batch_config(problem.transposed if stores_transposed(problem, "rows") else problem, chip)

    if problem.batch_count == 1 or not (config := config_for(problem)):
        return None
    return config_for(folded(problem)) if config.needs(problem, chip).operands.folds else config


def options_of(kernel: Kernel, problem: Problem, chip: Chip, copying: bool = True) -> list[Option]:
    """The kernel's ways to compute the problem, the fastest first. Unless `copying`, only those with no copies."""
    offered = with_one_type(problem)
    small = small_batch_config(kernel, offered, chip)
    return ranked(problem, [small] if small else shortlist(kernel, folded(offered), chip), chip, copying)


def ranked(problem: Problem, configs: Iterable[Config], chip: Chip, copying: bool = True) -> list[Option]:
    lowered = ((config, lower(problem, config, chip, chunks=False)) for config in configs)
    options = [Option(x, steps, nanoseconds(steps, chip)) for x, steps in lowered if copying or not copied_bytes(steps)]
    return sorted(options, key=lambda option: option.nanoseconds)
