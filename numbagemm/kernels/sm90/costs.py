"""The constants of the Hopper kernel's estimate, in nanoseconds unless they are factors. `bench/fit.py` writes them."""

from typing import NamedTuple


class Costs(NamedTuple):
    # Within a step, which takes a soft maximum of these.
    product: float = 0.0169  # for each accumulator
    operand_read: float = 0.15  # for each row of shared memory that the wgmmas read
    power: float = 0.0184  # for each accumulator again, as the power cap slows a chip whose SMs all work
    row_power: float = 0.0287  # and for each row that is fetched
    read_power: float = 0.0186
    row: float = 0.894  # from L2, while all the SMs load
    landed_row: float = 0.525  # into an SM
    latency: float = 888  # of a load, which the stages share
    shortest_step: float = 80.9
    in_step: float = 6.54  # the sharpness of that maximum
    # More for a step.
    multicast_step: float = 7.87
    large_cluster_step: float = 5.39
    promotion: float = 23  # for each set of FP8's partial products
    lone_promotion: float = 0.3  # for each column, if no other warpgroup multiplies meanwhile
    pieces: float = 1.4  # for each column of pieces that is promoted
    # Factors on a row.
    off_line: float = 0.401  # more, if it straddles lines of L2
    off_sector: float = 0.851  # and more again, if sectors
    multicast: float = 1  # what is saved of the share that peers fetch
    beside: float = 1.5  # what is saved if the next block asks for it too
    unshared: float = 1.01  # under cluster split-K
    clustered: float = 0.898
    # For a tile.
    tile: float = 143
    ping_pong_tile: float = 49.2
    converted: float = 0.00199  # for each accumulator
    activation: float = 0.06  # more, with a function in the epilogue
    alone: float = 1.27  # a factor on both, for one warpgroup
    elastic: float = 0.008  # more, to copy it from the registers of its width
    stored: float = 0.00576  # for each byte that TMA stores
    transposed: float = 0.0243  # or that leaves in sectors
    copied: float = 0.075  # or by elements
    chunk: float = 208
    promoted_store: float = 0.1
    # For a launch.
    launch: float = 1720
    last_store: float = 0.752  # the share of a tile's store that is left at the end
    cluster_launch: float = 149
    companion: float = 1500  # of hybrid clusters
    pieces_launch: float = 520  # to read their flags, and to wait for three stages
    exchange: float = 537  # of cluster split-K
    sent_sum: float = 0.135  # and for each accumulator that a block sends
    # Factors on the time of a byte at memory's peak.
    read_byte: float = 1.15
    off_sector_byte: float = 0.0509  # more
    written_byte: float = 1.4
    written_alone: float = 0.093  # more, without multicast
    idle_sms: float = 0.183  # more, with all SMs idle
    overlap: float = 4.15  # the sharpness of the maximum of memory's time and the SMs'


FITTED = Costs()
