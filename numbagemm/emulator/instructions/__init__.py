"""The semantics of PTX, one family of instructions to a module. Importing one enters its opcodes in the table."""

from . import barriers, control, conversions, floats, integers, mbarriers, moves, stmatrix, tma, warp, wgmma
from .table import decode

__all__ = [
    "barriers",
    "control",
    "conversions",
    "decode",
    "floats",
    "integers",
    "mbarriers",
    "moves",
    "stmatrix",
    "tma",
    "warp",
    "wgmma",
]
