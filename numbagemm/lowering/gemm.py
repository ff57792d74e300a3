"""The step that multiplies, and the workspaces in which it can leave a result for a later step."""

from dataclasses import replace
from typing import NamedTuple, cast

from ..collective.conditional import unless
from ..collective.interface import Config
from ..core.chip import Chip
from ..core.cost import Estimate
from ..core.dtypes import DType
from ..core.launch import Launch, Program, Workspace
from ..core.problem import Operand, Problem
from ..core.views import dense
from ..kernels.sliced.fallback import with_fallback


class Gemm(NamedTuple):
    problem: Problem
    config: Config
    workspace: Workspace | None = None
    reducing: float = 0  # the nanoseconds of a reduction in the kernel, which the Config's estimate leaves out

    def estimate(self, chip: Chip) -> Estimate:
        problem = self.problem  # a gate is as much work as that many more columns
        estimate = self.config.estimate(replace(problem, gate=None, n=2 * problem.n) if problem.gate else problem, chip)
        return estimate._replace(nanoseconds=estimate.nanoseconds + self.reducing) if problem.reduction else estimate

    def launch(self, chip: Chip) -> Launch:
        launch = replace(self.config.launch(self.problem, chip), output=self.problem.out.name)
        if self.problem.unless:
            return unless(launch, self.problem.unless)
        return with_fallback(launch, self.problem, chip) if self.problem.pieces else launch


class Reserve(NamedTuple):
    """A Step with no launch. It names a workspace that the steps of a whole product will write."""

    workspace: Workspace

    def estimate(self, chip: Chip) -> Estimate:
        return Estimate(0)

    def launch(self, chip: Chip) -> Launch:
        return Launch(cast(Program, None), (), blocks=0)


def stored_in_workspace(problem: Problem, name: str) -> tuple[Problem, Reserve]:
    """The product with its epilogue, stored in a new workspace in the type that the epilogue computes in."""
    bare, workspace = into_workspace(problem, name, problem.accumulator)
    return replace(problem, out=bare.out, zeroes_gaps=False), Reserve(workspace)


def into_workspace(problem: Problem, name: str, dtype: DType) -> tuple[Problem, Workspace]:
    """The bare product, stored row-major in a new workspace. Groups share one matrix there, as they do in `out`."""
    batch = (1,) * len(problem.batch) if problem.offsets else problem.batch
    bare = problem.without_epilogue(Operand.row_major(name, dtype, batch, *problem.out_shape))
    return replace(bare, accumulator=dtype), Workspace(name, dense((*batch, *problem.out_shape), dtype).span[1])
