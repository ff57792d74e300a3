"""TMA's tensor maps without their addresses, and the limits on them."""

from dataclasses import dataclass

SWIZZLES = (32, 64, 128)  # bytes in a swizzled row
TMA_ALIGNMENT = 16
LARGE_TENSOR_BIT, LARGE_TENSOR_BYTES = 85, 128 * 1024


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


def needs_correction(layout: TensorMap, driver_version: int) -> bool:
    """Whether LARGE_TENSOR_BIT must be cleared in the driver's encoding, for a fault that Blackwell meets.

    Drivers up to CUDA 13.1 may set it for a tensor that spans less than 128 KiB, if that is broadcast or not dense.
    CUTLASS and Triton clear it in the same way (triton-lang/triton#9235).
    """
    strides = layout.itemsize, *layout.strides
    last_byte = sum((extent - 1) * stride for extent, stride in zip(layout.shape, strides, strict=True))
    return driver_version <= 13010 and last_byte + layout.itemsize < LARGE_TENSOR_BYTES
