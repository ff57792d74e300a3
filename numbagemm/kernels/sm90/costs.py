"""The constants of the Hopper kernel's estimate, in nanoseconds unless they are factors. `bench/fit.py` writes them."""

from typing import NamedTuple


class Costs(NamedTuple):
    # Within a step, which takes a soft maximum of these.
    product: float = 0.0163  # for each accumulator
    operand_read: float = 0.0955  # for each row of shared memory that the wgmmas read
    power: float = 0.0179  # for each accumulator again, as the power cap slows a chip whose SMs all work
    padding: float = 0.165  # the share of `power` that an accumulator outside the result saves
    row: float = 1.2  # from L2, while all the SMs load
    landed_row: float = 0.401  # into an SM
    zero_fill: float = 3.33  # a factor on that, for a row that TMA pads
    latency: float = 217  # of a load, which the stages share
    shortest_step: float = 83.5
    in_step: float = 5.74  # the sharpness of that maximum
    # More for a step.
    multicast_step: float = 6.76
    lone_promotion: float = 0.205  # for each column of FP8, if no other warpgroup multiplies meanwhile
    pieces: float = 1.03  # for each column of pieces that is promoted
    # Factors on a row.
    off_line: float = 0.455  # more, if it straddles lines of L2
    off_sector: float = 0.599  # and more again, if sectors
    multicast: float = 1.04  # the power of the count of sharers, by which it is divided
    beside: float = 1.15  # as so many more sharers, if the next block asks for it too
    unshared: float = 1.07  # under cluster split-K
    clustered: float = 0.88  # under multicast
    # For a tile.
    tile: float = 142  # between its last product and the next tile's first
    ping_pong_tile: float = 35.3
    converted: float = 0.00174  # for each accumulator
    activation: float = 0.0331  # more, with a function in the epilogue
    elastic: float = 0.0272  # more, in an elastic tile
    stored: float = 0.00732  # for each byte that TMA stores
    transposed: float = 0.0143  # or that leaves in sectors
    copied: float = 0.0437  # or by elements
    chunk: float = 83.5  # for each chunk of the store
    promoted_store: float = 0.567  # the share of that which goes on under the next tile, with promotion
    # For a launch.
    launch: float = 1600
    last_store: float = 1.53  # a factor on a tile's store, for the last, which nothing hides
    cluster_launch: float = 75.6
    companion: float = 674  # of hybrid clusters
    pieces_launch: float = 58.1  # to read their flags, and to wait for three stages
    quick_reduction: float = 1590  # less for workspace split-K, whose reduction overlaps this kernel
    exchange: float = 337  # of cluster split-K
    sent_sum: float = 0.194  # and for each accumulator that a block sends
    # Factors on the time of a byte at memory's peak.
    read_byte: float = 1.14
    off_sector_byte: float = 0.137  # more
    written_byte: float = 1.19
    written_alone: float = 0.0845  # more, without multicast
    reread: float = 0.0427  # for a byte that several tiles read
    reread_apart: float = 0.403  # more, if their blocks are not side by side
    outgrown: float = 0.397  # and more if each operand outgrows its half of L2
    idle_sms: float = 0.0379  # more, with all SMs idle
    overlap: float = 3.98  # the sharpness of the maximum of memory's time and the SMs'


FITTED = Costs()
