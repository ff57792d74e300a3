"""Rounds pairs of results to a narrow type, with one instruction where the chip has one."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.dtypes import FLOAT16, FLOAT32, FP8, PTX_BYTES, PTX_TYPES, DType
from ..isa import conversions, fp8, moves
from ..jit import device, float32, int32, target_chip, uint32
from .codecs import Codec, codec


@device
def low_bytes(a: int, b: int, c: int, d: int) -> int:
    return moves.permute(moves.permute(a, b, 0x40), moves.permute(c, d, 0x40), 0x5410)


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

    @device
    def pack_bytes(self, x: Any) -> int:
        """Four results of 8 bits."""
        if self.dtype in FP8:
            return uint32(self.pack(x[0], x[1]) | self.pack(x[2], x[3]) << 16)
        else:
            return low_bytes(int32(x[0]), int32(x[1]), int32(x[2]), int32(x[3]))


@dataclass(frozen=True)
class HalfCodec:
    """A Codec between float32 and a 16-bit float, on the chip's own instructions."""

    dtype: DType

    storage = np.dtype(np.uint16)

    @property
    def plain(self) -> Codec:
        return codec(self.dtype)

    @device
    def decode(self, stored: Any) -> Any:
        return conversions.widen_half(stored) if self.dtype == FLOAT16 else self.plain.decode(stored)

    @device
    def encode(self, value: Any) -> Any:
        if target_chip() >= 80:
            return np.uint16(conversions.pack(value, float32(0), type=PTX_TYPES[self.dtype]))
        return self.plain.encode(value)


def quick_codec(dtype: DType, number: DType = FLOAT32) -> Codec | HalfCodec:
    """For a kernel that is built on PTX, and encodes values of the type `number`."""
    return HalfCodec(dtype) if dtype in PTX_TYPES and number == FLOAT32 else codec(dtype)
