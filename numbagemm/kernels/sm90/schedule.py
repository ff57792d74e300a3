"""How a Config deals the tiles of a launch out to the SMs. The launch and the estimate of its time both follow this."""

from typing import NamedTuple

from ...collective.occupancy import clusters
from ...core.chip import Chip
from ...core.tracing import least, most, where
from .config import HopperConfig


def slots(config: HopperConfig, sharers: int, chip: Chip) -> int:
    """The blocks that run at once, if so many share the K of a tile."""
    size = sharers * config.blocks
    return size * max(clusters(size, 1, chip), chip.sm_count // size if config.hybrid else 0)


class Schedule(NamedTuple):
    whole: int  # the tiles that a block has to itself
    shared: int  # the tiles of the last wave, whose K the blocks of a cluster split
    sharers: int  # the blocks of such a cluster
    slots: int
    width: int  # of a tile

    @classmethod
    def of(cls, config: HopperConfig, tiles: int, steps: int, chip: Chip) -> "Schedule":
        """With as many sharers as the last wave has room for, and as a tile has `steps` along K."""
        shared, sharers, places = 0, 1, slots(config, 1, chip)
        for count in (count for count in (2, 4, 8) if count <= config.split):
            room = slots(config, count, chip)
            last = tiles % room if config.persistent else tiles
            # Whole waves are not worth the SMs that large clusters leave over.
            fits = (last * count <= room) & (count * config.blocks == 2 or last == tiles)
            suits = (last > 0) & (count <= steps) & (not config.persistent or fits)
            shared, sharers = where(suits, last, shared), where(suits, count, sharers)
            places = where(suits, room, places)
        return cls(tiles - shared, shared, sharers, places, config.tile_n)

    def narrowed(self, config: HopperConfig, columns: int, tiles_in_column: int) -> "Schedule":
        """With the narrowest tiles that take no more waves. A column of cluster tiles has `tiles_in_column`."""
        room = where(self.shared, self.whole + self.slots // self.sharers, self.whole + -self.whole % self.slots)
        across, widths = config.cluster[1], config.widths
        width = -(-columns // most(room // most(tiles_in_column, 1) * across, 1))
        width = least(most(width + -width % widths.step, widths[0]), widths[-1])
        tiles = tiles_in_column * -(-columns // (width * across))
        whole = where(self.shared, self.whole, tiles)
        return self._replace(whole=whole, shared=tiles - whole, width=width)

    @property
    def jobs(self) -> int:
        """The tiles and the shares of tiles."""
        return self.whole + self.shared * self.sharers

    def __str__(self) -> str:
        work = []
        if self.whole:
            work.append(f"{self.whole} tile(s) in {-(-self.whole // self.slots)} wave(s)")
        if self.shared:
            work.append(f"{self.shared} tile(s) that {self.sharers} SMs each share")
        return " and ".join(work) or "no tile"
