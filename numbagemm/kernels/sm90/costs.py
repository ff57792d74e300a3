"""The constants of the Hopper kernel's estimate, in nanoseconds unless they are factors. `bench/fit.py` writes them."""

from typing import NamedTuple


class Costs(NamedTuple):
    # Within a step, which takes a soft maximum of these.
    product: float = 0.0151  # for each accumulator
    operand_read: float = 0.0935  # for each row of shared memory that the wgmmas read
    power: float = 0.0181  # for each accumulator again, as the power cap slows a chip whose SMs all work
    power_cap: float = 0.477  # the exponent of the share of the SMs that work, in that
    padding: float = 0.137  # the share of `power` that an accumulator outside the result saves
    row: float = 0.962  # from L2, while all the SMs load
    shared_port: float = 0.103  # as so many more of them, once over half do
    landed_row: float = 0.389  # into an SM
    zero_fill: float = 2.45  # a factor on that, for a row that TMA pads
    latency: float = 299  # of a load, which the stages share
    shortest_step: float = 82.7
    in_step: float = 5.03  # the sharpness of that maximum
    # More for a step.
    multicast_step: float = 4.73
    lone_promotion: float = 0.246  # for each column of FP8, if no other warpgroup multiplies meanwhile
    pieces: float = 0.849  # for each column of pieces that is promoted
    # Factors on a row.
    off_line: float = 0.402  # more, if it straddles lines of L2
    off_sector: float = 0.711  # and more again, if sectors
    multicast: float = 1.1  # the power of the count of sharers, by which it is divided
    beside: float = 1.32  # as so many more sharers, if the next block asks for it too
    unshared: float = 1.09  # under cluster split-K
    clustered: float = 0.912  # under multicast
    # For a tile.
    tile: float = 250  # between its last product and the next tile's first
    ping_pong_tile: float = 165
    converted: float = 0.00758  # for each accumulator
    activation: float = 0.0247  # more, with a function in the epilogue
    elastic: float = 0.014  # more, in an elastic tile
    stored: float = 0.00755  # for each byte that TMA stores
    transposed: float = 0.0108  # or that leaves in sectors
    copied: float = 0.0453  # or by elements
    chunk: float = 51.3  # for each chunk of the store
    promoted_store: float = 0.751  # the share of that which goes on under the next tile, with promotion
    # For a launch.
    launch: float = 1570
    last_store: float = 1.26  # a factor on a tile's store, for the last, which nothing hides
    cluster_launch: float = 76.7
    companion: float = 531  # of hybrid clusters
    pieces_launch: float = 36.5  # to read their flags, and to wait for three stages
    quick_reduction: float = 1630  # less for workspace split-K, whose reduction overlaps this kernel
    elastic_launch: float = 2.26  # for each column of an elastic tile at its widest
    split_launch: float = 396  # of cluster split-K
    sent_sum: float = 0.135  # and for each accumulator that a block sends
    added_sum: float = 0.0589  # and for each that it has, if more than two blocks share a tile
    # Factors on the time of a byte at memory's peak.
    read_byte: float = 1.13
    off_sector_byte: float = 0.0507  # more
    written_byte: float = 1.15
    written_alone: float = 0.0756  # more, without multicast
    reread: float = 0.0685  # for a byte that several tiles read
    reread_apart: float = 0.477  # more, under cluster split-K, as their blocks are not side by side
    reread_clustered: float = 0.332  # and under multicast
    outgrown: float = 0.359  # and more if each operand outgrows its half of L2
    idle_sms: float = 0.0505  # more, with all SMs idle
    uneven: float = 0.0445  # and for each idle SM over a busy one, if over half are busy
    overlap: float = 4.21  # the sharpness of the maximum of memory's time and the SMs'


FITTED = Costs()
