"""The table of GPU designs: what an SM multiplies at its peak, which no driver says, and a typical card's memory.

The rates are NVIDIA's published dense peaks for the card that each row names, divided by its SMs and its boost clock.
docs/gpus.md has the sources, and says which are inferred.
"""

import functools
import re
from typing import NamedTuple


class Rates(NamedTuple):
    """An SM's peak of dense multiply-adds, or 0 if it has no such units. The first five are of tensor cores."""

    half: float  # 16 bits, with float32 accumulators
    int8: float
    fp8: float
    tf32: float
    dmma: float
    single: float
    double: float


class Memory(NamedTuple):
    shared_kibibytes: int  # the most that a block may have
    bandwidth: int  # peak bytes in a nanosecond
    l2_mebibytes: int = 0  # only on Hopper, whose kernel alone asks


class Design(NamedTuple):
    per_cycle: Rates
    gigahertz: float
    memory: Memory
    gpc_sms: int = 0  # in a whole GPC, within which a cluster must lie


DESIGNS = {
    (7, 5): Design(Rates(512, 1024, 0, 0, 0, 64, 2), 1.59, Memory(64, 320)),  # T4
    (8, 0): Design(Rates(1024, 2048, 0, 512, 64, 64, 32), 1.41, Memory(163, 1555)),  # A100
    (8, 6): Design(Rates(512, 1024, 0, 256, 0, 128, 2), 1.74, Memory(99, 696)),  # A40
    (8, 7): Design(Rates(1024, 2048, 0, 512, 0, 128, 2), 1.3, Memory(163, 205)),  # Jetson AGX Orin
    (8, 9): Design(Rates(512, 1024, 1024, 256, 0, 128, 2), 2.52, Memory(99, 864)),  # L40S
    (9, 0): Design(Rates(2048, 4096, 4096, 1024, 128, 128, 64), 1.83, Memory(227, 3352, 50), 18),  # H100 SXM
    (10, 0): Design(Rates(4096, 8192, 8192, 2048, 64, 128, 64), 1.86, Memory(227, 7672), 20),  # B200
    (10, 3): Design(Rates(4096, 256, 8192, 2048, 0, 128, 2), 1.86, Memory(227, 7672), 20),  # B300
    (11, 0): Design(Rates(4096, 8192, 8192, 2048, 0, 128, 2), 1.57, Memory(227, 273), 8),  # Jetson Thor
    (12, 0): Design(Rates(512, 1024, 1024, 256, 0, 128, 2), 2.6, Memory(99, 1792), 16),  # RTX PRO 6000
    (12, 1): Design(Rates(512, 1024, 1024, 256, 0, 128, 2), 2.5, Memory(99, 273), 12),  # GB10
}
HOPPER = (9, 0)

# Cards that have only a share of their design's rates, by a pattern in the driver's name. The first that matches holds.
CUT_DOWN: dict[str, dict[str, float]] = {
    r"GTX 16\d\d|MX[45]50|T[456]00|T550|T1[02]00|T2000": {"half": 0, "int8": 0},  # TU116 and TU117
    r"GeForce|RTX [2-5]0[5-9]0|A10G|L40": {"half": 1 / 2, "fp8": 1 / 2, "tf32": 1 / 2},
    r"H20": {"half": 1 / 4, "int8": 1 / 4, "fp8": 1 / 4, "tf32": 1 / 4, "dmma": 0, "double": 1 / 32},
    r"H800": {"dmma": 0, "double": 1 / 32},
}


@functools.cache
def design_of(capability: tuple[int, int]) -> Design:
    """A chip that the table lacks is taken for the one before it, and Numba's simulator for an H100."""
    return DESIGNS[max((known for known in DESIGNS if known <= capability), default=HOPPER)]


@functools.cache
def rates_of(name: str, capability: tuple[int, int]) -> Rates:
    """In a nanosecond."""
    shares = next((x for pattern, x in CUT_DOWN.items() if re.search(rf"\b({pattern})\b", name, re.IGNORECASE)), {})
    design = design_of(capability)
    return Rates(*(x * design.gigahertz * shares.get(unit, 1) for unit, x in design.per_cycle._asdict().items()))
