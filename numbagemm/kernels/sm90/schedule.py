"""How a Config deals the tiles of a launch out to the SMs. The launch and the estimate of its time both follow this."""

from typing import NamedTuple

from ...core.tracing import where
from .config import HopperConfig

# Clusters of more than two leave some SMs over, as each must fit in one GPC: 12 of an H100's 132.
IN_LARGE_CLUSTERS = 120 / 132


def slots(config: HopperConfig, sharers: int, sm_count: int) -> int:
    """The blocks that run at once, if so many share the K of a tile."""
    cluster = sharers * config.cluster[0] * config.cluster[1]
    return max(round(sm_count * (IN_LARGE_CLUSTERS if cluster > 2 else 1)) // cluster, 1) * cluster


class Schedule(NamedTuple):
    whole: int  # the tiles that a block has to itself
    shared: int  # the tiles of the last wave, whose K the blocks of a cluster split
    sharers: int  # the blocks of such a cluster
    slots: int

    @classmethod
    def of(cls, config: HopperConfig, tiles: int, steps: int, sm_count: int) -> "Schedule":
        """With as many sharers as the last wave has room for, and as a tile has `steps` along K."""
        shared, sharers, places = 0, 1, slots(config, 1, sm_count)
        for count in (count for count in (2, 4, 8) if count <= config.split):
            room = slots(config, count, sm_count)
            last = tiles % room if config.persistent else tiles
            # Whole waves are not worth the SMs that large clusters leave over.
            fits = (last * count <= room) & (count == 2 or last == tiles)
            suits = (last > 0) & (count <= steps) & (not config.persistent or fits)
            shared, sharers = where(suits, last, shared), where(suits, count, sharers)
            places = where(suits, room, places)
        return cls(tiles - shared, shared, sharers, places)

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
