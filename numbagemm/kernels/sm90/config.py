"""The fields of the Hopper kernel's Config, and the limits on them."""

from dataclasses import dataclass

from ...collective.cluster_split_k import ClusterSplitK
from ...collective.requirements import require
from ...collective.tma_operands import DEPTH_BYTES
from ...core.designs import DESIGNS, HOPPER
from ...core.problem import Problem
from ...core.tensor_map import SWIZZLES
from ...core.tracing import least
from ...tiles.pipeline import BARRIER_BYTES
from ...tiles.strips import STRIP_ROWS

SHARED_BYTES = DESIGNS[HOPPER].memory.shared_kibibytes * 1024
CLUSTERS = tuple((down, across) for down in (1, 2, 4, 8) for across in (1, 2, 4, 8) if down * across <= 8)


def can_narrow(problem: Problem) -> bool:
    """Whether tiles may be elastic. Groups, triangles, promotion, gates and reductions have theirs compiled in."""
    is_fused = problem.gate or problem.reduction
    return not (problem.groups or problem.triangle or problem.pieces or problem.promotes or is_fused)


@dataclass(frozen=True)
class HopperConfig:
    tile_m: int
    tile_n: int
    stages: int
    cluster: tuple[int, int] = (1, 1)  # blocks down and across, which multicast the operand they share
    persistent: bool = True  # else there is a block for each tile, or for each share of one
    split: int = 1  # cluster split-K: the most blocks that share the K of a tile in the last wave
    partials: bool = False  # workspace split-K: whether to split K further until the GPU is full
    swap: bool = False  # whether to compute the transpose, so that few rows become a narrow tile's columns
    elastic: bool = False  # whether a launch narrows its tiles, by less than half, so that they fill their waves
    ping_pong: bool = False  # whether two warpgroups each take whole tiles, so that one stores while the other works
    hybrid: bool = False  # whether a second launch puts pairs of blocks on the SMs that large clusters leave over

    def __post_init__(self) -> None:
        require(self, "tile_m", (64, 128, 192), "64, 128 or 192")
        widest = 192 if self.tile_m == 192 else 256
        require(self, "tile_n", range(16, widest + 1, 16), f"a multiple of 16 up to {widest}")
        require(self, "cluster", CLUSTERS, "a pair of powers of two whose product is at most 8")
        step = self.width_step
        require(self, "tile_n", range(step, widest + 1, step), f"a multiple of {step}, for such a cluster")
        if self.hybrid:
            require(self, "cluster", [x for x in CLUSTERS if x[0] * x[1] > 2], "one of 4 or 8 blocks, with hybrid")
            require(self, "persistent", (True,), "True, with hybrid")
            require(self, "split", (1,), "1, with hybrid")
        if self.ping_pong:
            require(self, "tile_m", (64, 128), "64 or 128, for one warpgroup")
            if self.tile_m == 128:
                require(self, "tile_n", range(193), "up to 192, for one warpgroup")
            require(self, "split", (1,), "1, with ping_pong")
            require(self, "partials", (False,), "False, with ping_pong")
            require(self, "elastic", (False,), "False, with ping_pong")
        require(self, "split", (1, 2, 4, 8), "1, 2, 4 or 8")
        require(self, "split", range(8 // self.blocks + 1), f"at most {8 // self.blocks}, for such a cluster")
        landing = ClusterSplitK.landing_bytes(self.warps, self.tile_n // 2, self.split)
        fewest, most = max(1 + self.ping_pong, -(-landing // self.stage_bytes)), self.most_stages(self.stage_bytes)
        require(self, "stages", range(fewest, most + 1), f"{fewest} to {most}, which fit shared memory with this tile")

    def most_stages(self, stage_bytes: int) -> int:
        """That leave each warp one store buffer."""
        room = SHARED_BYTES - self.warps * STRIP_ROWS * max(SWIZZLES) - self.split_k_bytes
        return room // (stage_bytes + 2 * BARRIER_BYTES)

    def stages_of(self, stage_bytes: int) -> int:
        """A narrower tile has more stages, in about the same memory."""
        return least(-(-self.stages * self.stage_bytes // stage_bytes), self.most_stages(stage_bytes))

    @property
    def blocks(self) -> int:
        """In a cluster that multicasts."""
        return self.cluster[0] * self.cluster[1]

    @property
    def splits(self) -> bool:
        return self.split > 1 or self.partials

    @property
    def multicasts(self) -> bool:
        return self.cluster != (1, 1)

    @property
    def warps(self) -> int:
        """The consumer warps."""
        return 8 if self.ping_pong else self.tile_m // STRIP_ROWS

    @property
    def width_step(self) -> int:
        """Each block that shares a tile of `b` loads whole groups of 8 rows."""
        return max(16, 8 * self.cluster[0])

    @property
    def widths(self) -> range:
        """Those that a launch may give its tiles."""
        return range(self.tile_n, self.tile_n // 2 if self.elastic else self.tile_n - 1, -self.width_step)[::-1]

    @property
    def stage_bytes(self) -> int:
        return (self.tile_m + self.tile_n) * DEPTH_BYTES

    @property
    def split_k_bytes(self) -> int:
        return ClusterSplitK.barrier_bytes(self.warps) * (self.split > 1)


DOWN, ACROSS = (2, 1), (1, 2)
