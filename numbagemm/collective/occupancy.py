"""How shared memory limits the blocks on an SM, and the GPCs the clusters on a chip."""

from ..core.chip import Chip, Gpcs
from ..core.designs import HOPPER
from ..core.tracing import most, where

RESERVED, GRANULE = 1024, 128  # the shared memory that a block has besides what it asks for, and its unit
# A cluster of more than two must fit in one GPC. These are an H200's, which leave out 8 of its SMs. A Hopper whose
# driver has not been asked is taken to be in proportion.
HOPPER_GPCS, HOPPER_SMS = ((2, 18), (5, 16), (1, 8)), 132


def in_shared(size: int, chip: Chip) -> int:
    """The blocks of `size` bytes for which an SM has room."""
    return (chip.shared_bytes + RESERVED) // (size + RESERVED)


def padded_bytes(blocks: int, chip: Chip) -> int:
    """The least shared memory to ask for, with which an SM takes no more than so many blocks."""
    return most((chip.shared_bytes + RESERVED) // (blocks + 1) - RESERVED + GRANULE, 0)


def gpcs_of(chip: Chip) -> tuple[Gpcs, int]:
    """Counts and SMs, and the SMs of a chip that has those. A later chip's pairs of SMs are taken to lie evenly."""
    if chip.gpcs:
        return chip.gpcs, chip.sm_count
    if chip.capability <= HOPPER:
        return HOPPER_GPCS, HOPPER_SMS
    count = -(-chip.sm_count // chip.design.gpc_sms)
    pairs, larger = divmod(chip.sm_count // 2, count)
    return ((larger, 2 * pairs + 2), (count - larger, 2 * pairs)), chip.sm_count


def clusters(size: int, blocks: int, chip: Chip) -> int:
    """The clusters of `size` blocks that run at once, with so many blocks on an SM."""
    gpcs, all_sms = gpcs_of(chip)
    in_gpcs = sum([count * (sms * blocks // size) for count, sms in gpcs]) * chip.sm_count // all_sms
    return most(where(size > 2, in_gpcs, chip.sm_count * blocks // size), 1)
