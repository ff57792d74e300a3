"""How a Config deals a product out to the SMs. The launch and the model of its time both follow this."""

from typing import NamedTuple

from .config import Config

# Clusters of more than two leave some SMs over, as each must fit in one GPC: 12 of an H100's 132.
IN_LARGE_CLUSTERS = 120 / 132


class Schedule(NamedTuple):
    parts: int  # of K, with partial sums in scratch memory
    whole: int  # tiles, or parts of tiles, that a block has to itself
    shared: int  # those of the last wave, which the blocks of a cluster share
    sharers: int
    places: int  # blocks that run at once

    @classmethod
    def of(cls, config: Config, tiles: int, steps: int, most_parts: int, sm_count: int) -> "Schedule":
        """With as many sharers as the last wave has room for, and K has steps."""
        sharers = config.split
        while True:
            cluster = sharers * config.cluster[0] * config.cluster[1]
            places = max(round(sm_count * (IN_LARGE_CLUSTERS if cluster > 2 else 1)) // cluster, 1) * cluster
            parts = (
                max(min(places // max(tiles * sharers, 1), steps // sharers, most_parts), 1) if config.partials else 1
            )
            if sharers == 1:
                return cls(parts, tiles * parts, 0, 1, places)
            shared = tiles * parts % places if config.persistent else tiles * parts
            # Whole waves are not worth the SMs that large clusters leave over.
            fits = shared * sharers <= places and (sharers == 2 or shared == tiles * parts)
            if shared and sharers <= steps and (fits or not config.persistent):
                return cls(parts, tiles * parts - shared, shared, sharers, places)
            sharers //= 2

    @property
    def jobs(self) -> int:
        """Tiles and shares of tiles."""
        return self.whole + self.shared * self.sharers
