"""The semantics of PTX, one family of instructions to a module. Importing a module adds its opcodes to the table."""

from . import (
    barriers,
    control,
    conversions,
    cp_async,
    floats,
    integers,
    matrices,
    mbarriers,
    mma,
    moves,
    tcgen05,
    tensor_memory,
    tma,
    warp,
    wgmma,
)
from .table import decode

__all__ = [
    "barriers",
    "control",
    "conversions",
    "cp_async",
    "decode",
    "floats",
    "integers",
    "matrices",
    "mbarriers",
    "mma",
    "moves",
    "tcgen05",
    "tensor_memory",
    "tma",
    "warp",
    "wgmma",
]
