"""How TMA and the tensor cores are told where a matrix is: tensor maps and descriptors."""

from dataclasses import dataclass

SWIZZLES = (32, 64, 128)  # bytes in a swizzled row
TMA_ALIGNMENT = 16
LARGE_TENSOR_BIT, LARGE_TENSOR_BYTES = 85, 128 * 1024
SHARED_ADDRESS_MASK = (1 << 18) - 1  # in a cluster, the bits above hold the block's rank


def _packed(**fields: tuple[int, int]) -> int:
    """Each field is its first bit and its value."""
    return sum(value << shift for shift, value in fields.values())


def matrix_descriptor(leading_bytes: int, stride_bytes: int, swizzle: int, cores: str) -> int:
    """For a matrix at shared address 0, as "wgmma" or "tcgen05" takes it. Add an address, over 16, to move it."""
    bits = _packed(
        leading=(16, leading_bytes >> 4),
        stride=(32, stride_bytes >> 4),
        version=(46, {"wgmma": 0, "tcgen05": 1}[cores]),
        swizzle=(62, {128: 1, 64: 2, 32: 3}[swizzle]),  # tcgen05's field has one more bit below, which stays 0
    )
    return bits - (bits >> 63 << 64)  # signed, as Numba turns a sum of mixed signs into a float


@dataclass(frozen=True)
class InstructionDescriptor:
    """The shape and types of a dense tcgen05 product with float32 sums. Types have their PTX names."""

    m: int
    n: int
    a_type: str
    b_type: str
    a_k_major: bool
    b_k_major: bool

    @property
    def kind(self) -> str:
        return "f16" if self.a_type in ("f16", "bf16") else "f8f6f4"

    @property
    def bits(self) -> int:
        codes = {"f16": 0, "bf16": 1, "e4m3": 0, "e5m2": 1}
        return _packed(
            sums_are_float32=(4, 1),
            a_type=(7, codes[self.a_type]),
            b_type=(10, codes[self.b_type]),
            a_transposed=(15, not self.a_k_major),
            b_transposed=(16, not self.b_k_major),
            n=(17, self.n // 8),
            m=(24, self.m // 16),
        )


@dataclass(frozen=True)
class TensorMap:
    """All of a tensor map but its address, checked against TMA's limits. Fastest axis first."""

    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes, of all axes but the first, which is contiguous
    box: tuple[int, ...]
    fetch: int = 128  # the bytes that a miss brings into L2: this or 256
    tf32: bool = False  # whether loads round float32 to TF32, to nearest even

    @property
    def swizzle(self) -> int:
        return self.box[0] * self.itemsize

    def __post_init__(self) -> None:
        if not (len(self.shape) == len(self.box) == len(self.strides) + 1 <= 5):
            raise ValueError(f"TMA takes up to 5 axes, with one stride fewer than axes, not {self}")
        if fault := addressing_fault(self.shape, self.strides):
            raise ValueError(fault)
        if self.swizzle not in SWIZZLES or not all(1 <= extent <= 256 for extent in self.box):
            raise ValueError(f"TMA takes boxes of up to 256 an axis, {SWIZZLES} bytes wide, not {self}")


def addressing_fault(shape: tuple[int, ...], strides: tuple[int, ...]) -> str | None:
    """Why TMA cannot address a tensor with this shape and these outer strides in bytes."""
    for extent in shape:
        if not 0 < extent <= 2**31 - 1024:  # a coordinate is an int32, even a tile past the edge
            return f"it has an axis of length {extent}, and TMA needs 1 to {2**31 - 1024}"
    for stride in strides:
        if stride % TMA_ALIGNMENT or not 0 <= stride < 2**40:
            return f"it has a stride of {stride} bytes, and TMA needs a multiple of 16 from 0 to 2**40"
    return None


def corrected(encoded: bytes, layout: TensorMap, driver_version: int) -> bytes:
    """A tensor map as the driver encoded it, less a fault of drivers up to CUDA 13.1 that Blackwell meets.

    They may set a bit that only a tensor which spans 128 KiB can have, if it is broadcast or not dense. CUTLASS and
    Triton clear it in the same way (triton-lang/triton#9235).
    """
    strides = layout.itemsize, *layout.strides
    last_byte = sum((extent - 1) * stride for extent, stride in zip(layout.shape, strides, strict=True))
    if driver_version > 13010 or last_byte + layout.itemsize >= LARGE_TENSOR_BYTES:
        return encoded
    return (int.from_bytes(encoded, "little") & ~(1 << LARGE_TENSOR_BIT)).to_bytes(len(encoded), "little")
