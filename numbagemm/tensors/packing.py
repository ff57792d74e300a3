"""Rounds pairs of results to a narrow type, with one instruction where the chip has one."""

from dataclasses import dataclass
from typing import Any

from ..core.dtypes import FP8, PTX_BYTES, PTX_TYPES, DType
from ..isa import conversions, fp8
from ..jit import device, target_chip, uint32
from .codecs import Codec, codec


@dataclass(frozen=True)
class Packer:
    dtype: DType  # of 8 or 16 bits

    @property
    def codec(self) -> Codec:
        return codec(self.dtype)

    @device
    def pack(self, first: Any, second: Any) -> int:
        """The two results in memory order, from the low end of a word."""
        if self.dtype in PTX_TYPES:
            return conversions.pack(first, second, type=PTX_TYPES[self.dtype])
        if self.dtype in FP8:  # noqa: SIM102  (the outer one is folded)
            if target_chip() >= 89:
                return uint32(fp8.pack(first, second, PTX_BYTES[self.dtype]))
        return uint32(self.codec.encode(first) & 0xFF | (self.codec.encode(second) & 0xFF) << 8)
