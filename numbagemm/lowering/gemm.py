"""The step that multiplies, and the workspaces in which it can leave a result for a later step."""

from dataclasses import replace
from typing import NamedTuple

from ..collective.conditional import unless
from ..collective.interface import Config
from ..core.chip import Chip
from ..core.cost import Estimate
from ..core.dtypes import DType
from ..core.launch import Launch, Workspace
from ..core.problem import Operand, Problem
from ..core.views import dense
from ..kernels.sliced.fallback import with_fallback


class Gemm(NamedTuple):
    problem: Problem
    config: Config
    workspace: Workspace | None = None

    def estimate(self, chip: Chip) -> Estimate:
        return self.config.estimate(self.problem, chip)

    def launch(self, chip: Chip) -> Launch:
        launch = replace(self.config.launch(self.problem, chip), output=self.problem.out.name)
        if self.problem.unless:
            return unless(launch, self.problem.unless)
        return with_fallback(launch, self.problem, chip) if self.problem.pieces else launch


def into_workspace(problem: Problem, name: str, dtype: DType) -> tuple[Problem, Workspace]:
    """The bare product, stored row-major in a new workspace. Groups share one matrix there, as they do in `out`."""
    batch = (1,) * len(problem.batch) if problem.offsets else problem.batch
    bare = problem.without_epilogue(Operand.row_major(name, dtype, batch, *problem.out_shape))
    return replace(bare, accumulator=dtype), Workspace(name, dense((*batch, *problem.out_shape), dtype).span[1])
