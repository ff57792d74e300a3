"""The schedules of `mma` and `mma_turing`: narrow tiles with swapped operands, split-K, the last wave and PDL."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, TypeVar

from ...core.chip import Chip
from ...core.cost import Estimate
from ...core.launch import Launch
from ...core.problem import Problem
from ...core.tracing import least, most
from ...tiles.kinds import WARP
from ..interface import BY_RESIDUES, Grid, Needs
from ..occupancy import padded_bytes
from ..pdl import with_pdl
from ..requirements import require
from .config import Blocking
from .cost import MOST_RESIDENT, Buffering, Costs, estimate


@dataclass(frozen=True)
class Scheduled(Blocking):
    swap: bool = field(default=False, kw_only=True)  # whether to compute the transpose, so that few rows become columns

    depths: ClassVar[tuple[int, ...]] = (32, 64, 128)
    costs: ClassVar[Costs]

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, "swap", (False, True), "True or False")

    def misfit(self, problem: Problem, chip: Chip) -> str | None:
        if self.swap and problem.groups:
            return "takes no groups; leave out swap"
        return super().misfit(problem, chip)

    def needs(self, problem: Problem, chip: Chip) -> Needs:
        if problem.in_doubles:
            return BY_RESIDUES
        needs = super().needs(problem, chip)
        operands = needs.operands._replace(swap=self.swap, pdl=chip.has_clusters)
        needs = needs._replace(operands=operands, last_wave=(self.tile_m, self.tile_n))
        return needs._replace(reduces=None, gates=False) if self.swap else needs

    def grid(self, problem: Problem, chip: Chip) -> Grid:
        slots = tuple(chip.sm_count * blocks for blocks in range(1, MOST_RESIDENT + 1))
        return Grid(problem.tiles(self.tile_m, self.tile_n), slots, one_order=True)

    def estimate(self, problem: Problem, chip: Chip) -> Estimate:
        return estimate(problem, self, self.costs, self.buffering(problem), chip)

    def buffering(self, problem: Problem) -> Buffering:
        raise NotImplementedError

    def slice_registers(self, depth: int) -> int:
        """Those in which a thread has both operands for a slice of `depth`."""
        return (self.tile_m // self.warps[0] + self.tile_n // self.warps[1]) * depth // (2 * WARP)

    def placed(self, launch: Launch, chip: Chip) -> Launch:
        """With PDL if the chip has it. The blocks would then crowd onto the SMs that come free first, unless padded."""
        if not chip.has_clusters:
            return launch
        share = most(-(-launch.blocks // chip.sm_count), 1)
        return replace(with_pdl(launch), shared_bytes=most(launch.shared_bytes, padded_bytes(share, chip)))


Config = TypeVar("Config", bound=Scheduled)


def with_narrow(
    configs: Sequence[Config],
    narrow: Mapping[int, Sequence[Config]],
    problem: Problem,
    fitted: Callable[[Config], Config] = lambda config: config,
) -> list[Config]:
    """For few rows or columns, the narrowest of the `narrow` Configs that cover them join the smallest general one.

    An instruction takes 16 rows but only 8 columns, so narrow tiles are tall, and few rows are swapped.
    """
    width = next((width for width in narrow if least(problem.m, problem.n) <= width), None)
    if not width or problem.groups or problem.in_doubles or problem.fuses_gate:
        return list(configs)
    swap = bool(problem.m > problem.n if problem.out.by_columns else problem.m < problem.n)
    return [configs[-1], *(replace(fitted(config), swap=swap) for config in narrow[width])]
