"""Warp specialisation: roles that share out a block's warps and registers, and the barriers among their warps."""

from collections.abc import Sequence
from dataclasses import dataclass

from numba import cuda

from ..core.checks import integer
from ..isa import barriers, wgmma
from ..jit import device, int32
from ..jit.generics import Declaration, Lowering, generic
from .kinds import WARP, WARPGROUP_THREADS, WARPGROUP_WARPS

REGISTER_FILE, REGISTER_STEP, ROLE_REGISTERS = 2**16, 8, range(24, 257, 8)
# A block has 15 named barriers: one for each warpgroup, one for its turn, and one for each role of several warpgroups.
MOST_WARPGROUPS = 6
OF_WARPGROUPS, OF_TURNS, OF_ROLES = (1 + i * MOST_WARPGROUPS for i in range(3))


@device
def warp_index() -> int:
    """This warp's place in its block, in a form that ptxas keeps in a uniform register."""
    return barriers.uniform(cuda.threadIdx.x >> 5)


@dataclass(frozen=True)
class Turns:
    """Ping-pong: each warpgroup waits at a named barrier, at which the one before it arrives as it ends its turn.

    `warp` counts from the first of the warps that take turns.
    """

    taken: bool
    warpgroups: int = 2
    barrier: int = 1  # that of the first warpgroup

    threads = 2 * WARPGROUP_THREADS

    @device
    def open(self, warp: int) -> None:
        if warp >= (self.warpgroups - 1) * WARPGROUP_WARPS:
            self.give(warp)

    @device
    def take(self, warp: int) -> None:
        if self.taken:
            barriers.bar_sync(self.barrier + (warp >> 2), self.threads)

    @device
    def give(self, warp: int) -> None:
        if self.taken and self.warpgroups == 2:
            barriers.bar_arrive(self.barrier + 1 - (warp >> 2), self.threads)
        elif self.taken:
            is_last = warp >= (self.warpgroups - 1) * WARPGROUP_WARPS
            barriers.bar_arrive(self.barrier + (0 if is_last else (warp >> 2) + 1), self.threads)

    @device
    def close(self, warp: int) -> None:
        if warp < WARPGROUP_WARPS:
            self.take(warp)


@dataclass(frozen=True)
class Role(Declaration):
    """Some of a block's warps, from `tiles.roles`."""

    first: int
    warps: int
    registers: int | None
    block: tuple[int, ...]  # the warps of each role

    @property
    def warpgroups(self) -> int:
        return _warpgroups(self.warps)

    @property
    def block_threads(self) -> int:
        return WARPGROUP_THREADS * sum(map(_warpgroups, self.block))

    @property
    def _gain(self) -> int:
        return self.registers - launched_registers(self.block_threads) if self.registers else 0

    @property
    def _turns(self) -> Turns:
        return Turns(self.warpgroups > 1, self.warpgroups, OF_TURNS + self.first // WARPGROUP_WARPS)

    @property
    def _barrier(self) -> int:
        warpgroup = self.first // WARPGROUP_WARPS
        return OF_ROLES + warpgroup // 2 if self.warpgroups > 1 else OF_WARPGROUPS + warpgroup

    @device
    def trade_registers(self) -> None:
        """Every warp of the role's warpgroups calls this, once."""
        if self._gain < 0:
            wgmma.setmaxnreg_dec(self.registers)
        elif self._gain > 0:
            wgmma.setmaxnreg_inc(self.registers)

    @device
    def enter(self) -> bool:
        """Whether this warp has the role, whose registers it then takes. The idle warps of its warpgroup end here."""
        warp = int32(warp_index() - self.first)
        if warp < 0 or warp >= self.warpgroups * WARPGROUP_WARPS:
            return False
        self.trade_registers()
        if self.warps < WARPGROUP_WARPS:
            barriers.exit_unless(warp < self.warps)
        self._turns.open(warp)
        return True

    @device
    def warpgroup(self) -> int:
        """This warpgroup's place among the role's, from 0."""
        return int32(warp_index() - self.first >> 2)

    @device
    def sync(self) -> None:
        """Wait for all the role's warps."""
        barriers.bar_sync(self._barrier, WARP * self.warps)

    @device
    def take_turn(self) -> None:
        """Wait until the warpgroup before this one has passed its turn on. The first has the first turn."""
        self._turns.take(int32(warp_index() - self.first))

    @device
    def pass_turn(self) -> None:
        self._turns.give(int32(warp_index() - self.first))


def _warpgroups(warps: int) -> int:
    return -(-warps // WARPGROUP_WARPS)


def launched_registers(threads: int) -> int:
    """The registers with which each thread starts, in a block that has an SM to itself."""
    return min(REGISTER_FILE // threads, 255) // REGISTER_STEP * REGISTER_STEP


def roles(warps: Sequence[int], registers: Sequence[int] | None = None) -> tuple[Role, ...]:
    """Share out a block among roles, in order. Each role has whole warpgroups of four warps.

    Args:
        warps: For each role: 1 to 3, which leaves the rest of a warpgroup idle, or a multiple of 4.
        registers: For each thread of each role: a multiple of 8 from 24 to 256. By default all have as many.
    """
    for name, given in ("warps", warps), ("registers", warps if registers is None else registers):
        if not isinstance(given, tuple | list) or not given or len(given) != len(warps):
            raise TypeError(f"{name}={given!r} does not list the roles; pass a tuple with one number for each role")
    allowed = {1, 2, 3, *range(WARPGROUP_WARPS, 33, WARPGROUP_WARPS)}
    block = tuple(integer(f"warps[{i}]", x, allowed, "1 to 3, or a multiple of 4") for i, x in enumerate(warps))
    if sum(groups := [*map(_warpgroups, block)]) > MOST_WARPGROUPS:
        raise ValueError(f"warps={warps!r} make {sum(groups)} warpgroups; use up to {MOST_WARPGROUPS}")
    counts = _checked_registers(registers, groups) if registers else [None] * len(block)
    return tuple(Role(WARPGROUP_WARPS * sum(groups[:i]), block[i], count, block) for i, count in enumerate(counts))


def _checked_registers(registers: Sequence[int], groups: list[int]) -> Sequence[int | None]:
    wanted = "a multiple of 8 from 24 to 256"
    counts = [integer(f"registers[{i}]", x, ROLE_REGISTERS, wanted) for i, x in enumerate(registers)]
    asked = sum(count * group for count, group in zip(counts, groups, strict=True))
    if asked > (room := sum(groups) * launched_registers(sum(groups) * WARPGROUP_THREADS)):
        raise ValueError(
            f"registers={registers!r} add up to {asked} over the block's {sum(groups)} warpgroups, which have {room}, "
            "so one would wait for ever; ask for fewer"
        )
    return counts


@device
def warpgroup_barrier() -> None:
    barriers.bar_sync(OF_WARPGROUPS + (warp_index() >> 2), WARPGROUP_THREADS)


@generic
def sync_warpgroup() -> Lowering:
    """Wait for the four warps of this warpgroup."""
    return Lowering(warpgroup_barrier)
