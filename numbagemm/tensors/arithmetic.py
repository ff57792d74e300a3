"""Multiply-adds on CUDA cores, of the elements of two operands of any types."""

from dataclasses import dataclass
from typing import Any, Self

from ..core.dtypes import DType, is_whole, real
from ..core.problem import Operand
from ..isa import moves
from ..jit import device, int32, uint32
from .codecs import Codec
from .packing import HalfCodec, quick_codec


@dataclass(frozen=True)
class Widening:
    """Makes an operand's stored elements the numbers that are multiplied. A real one stays real."""

    codec: Codec | HalfCodec
    number: DType
    conjugated: bool

    @classmethod
    def of(cls, x: Operand, number: DType) -> Self:
        return cls(quick_codec(x.dtype), number if x.dtype.kind == "c" else real(number), x.conjugated)

    @property
    def is_short_integer(self) -> bool:
        return is_whole(self.number) and self.codec.storage.itemsize <= 2

    @device
    def value(self, stored: Any) -> Any:
        x = self.number.type(self.codec.decode(stored))
        if self.is_short_integer:  # NVVM would pair products as `dp2a`, and may take two bytes for a 16-bit number
            x = self.number.type(int32(moves.funnel_shift(uint32(x), 0, 0)))
        return x.conjugate() if self.conjugated else x


@dataclass(frozen=True)
class Arithmetic:
    a: Widening
    b: Widening
    number: DType  # of the sums

    @classmethod
    def of(cls, a: Operand, b: Operand, number: DType) -> Self:
        return cls(Widening.of(a, number), Widening.of(b, number), number)

    @device
    def multiply_add(self, x: Any, y: Any, acc: Any) -> Any:
        """Complex numbers are taken apart, so that every product is fused with an addition."""
        if self.a.number.kind == self.b.number.kind == "c":
            return complex(acc.real + x.real * y.real - x.imag * y.imag, acc.imag + x.real * y.imag + x.imag * y.real)
        elif self.a.number.kind == "c":
            return complex(acc.real + x.real * y, acc.imag + x.imag * y)
        elif self.b.number.kind == "c":
            return complex(acc.real + x * y.real, acc.imag + x * y.imag)
        else:
            return self.number.type(acc + x * y)


@device
def two_sum(x: Any, y: Any) -> tuple[Any, Any]:
    """The rounded sum, and exactly what the rounding lost."""
    total = x + y
    of_y = total - x
    return total, (x - (total - of_y)) + (y - of_y)
