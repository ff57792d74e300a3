import pytest
from recording import encoded

from numbagemm.collective.tma_operands import OperandTile
from numbagemm.core.tensor_map import TensorMap
from numbagemm.isa.descriptors import InstructionDescriptor


@pytest.mark.parametrize(
    ("k_major", "known", "step_bytes"), [(True, 0x4000004000010000, 32), (False, 0x4000004002000000, 2048)]
)
def test_descriptors_equal_those_from_cutlass(k_major, known, step_bytes):
    tile = OperandTile(128, 2, k_major, 1)
    assert tile.describe(0, 0) == known
    assert tile.slice_step * 16 == step_bytes


@pytest.mark.parametrize(
    ("extent", "k_major", "known"),
    [
        (128, True, 0x4000404000010000),
        (128, False, 0x4000404002000000),
        (96, False, 0x8000402001000000),
        (48, False, 0xC000401000800000),
    ],
)
def test_tcgen05s_matrix_descriptors_equal_those_from_cutlass(extent, k_major, known):
    assert OperandTile(extent, 2, k_major, cores="tcgen05").describe(0, 0) % 2**64 == known


@pytest.mark.parametrize(
    ("fields", "known"),
    [
        ((128, 256, "bf16", "bf16", True, True), 0x08400490),
        ((128, 256, "bf16", "bf16", True, False), 0x08410490),
        ((128, 256, "e4m3", "e4m3", True, True), 0x08400010),
        ((256, 256, "f16", "f16", False, True), 0x10408010),
        ((256, 128, "bf16", "bf16", False, False), 0x10218490),
        ((128, 64, "e4m3", "e5m2", True, True), 0x08100410),
        ((256, 96, "e5m2", "e4m3", True, True), 0x10180090),
        ((128, 16, "bf16", "bf16", False, False), 0x08058490),
        ((128, 48, "f16", "f16", True, True), 0x080C0010),
        ((128, 256, "s8", "s8", True, True), 0x084004A0),
        ((256, 96, "s8", "s8", True, True), 0x101804A0),
        ((128, 16, "s8", "s8", True, True), 0x080404A0),
        ((128, 256, "tf32", "tf32", True, True), 0x08400910),
        ((256, 64, "tf32", "tf32", True, True), 0x10100910),
    ],
)
def test_instruction_descriptors_equal_those_from_cutlass(fields, known):
    assert InstructionDescriptor(*fields).bits == known


def test_a_descriptor_holds_the_address_without_the_blocks_rank():
    assert OperandTile(128, 2, True, 1).describe(1 << 24 | 0x20400, 64) == 0x4000004000010000 | (0x22400 >> 4)


@pytest.mark.parametrize(("extent", "swizzle", "mode"), [(192, 128, 1), (224, 64, 2), (176, 32, 3)])
def test_a_transposed_tile_takes_the_widest_swizzle_that_divides_it(extent, swizzle, mode):
    bits = OperandTile(extent, 2, False, 1).described.descriptor % 2**64
    assert (bits >> 62, (bits >> 32 & 0x3FFF) * 16, (bits >> 16 & 0x3FFF) * 16) == (mode, 8 * swizzle, 64 * swizzle)


@pytest.mark.parametrize(
    ("shape", "strides", "box", "complaint"),
    [
        ((64, 0), (128,), (64, 8), "axis of length 0"),
        ((2**31, 8), (2**32,), (64, 8), "axis of length 2147483648"),
        ((60, 8), (120,), (64, 8), "stride of 120 bytes"),
        ((64, 8), (-128,), (64, 8), "stride of -128 bytes"),
        ((64, 8), (2**40,), (64, 8), f"stride of {2**40} bytes"),
        ((64, 8), (128,), (128, 8), "boxes"),
        ((64, 8), (128,), (64, 257), "boxes"),
        ((64,) * 6, (128,) * 5, (64,) * 6, "up to 5 axes"),
    ],
)
def test_a_tensor_map_past_tmas_limits_is_refused(shape, strides, box, complaint):
    with pytest.raises(ValueError, match=complaint):
        TensorMap(2, shape, strides, box)


@pytest.mark.parametrize(
    ("rows", "stride", "driver", "cleared"),
    [
        (4096, 0, 13000, True),
        (1023, 128, 13010, True),
        (8, 4096, 13000, True),
        (1024, 128, 13000, False),
        (8, 128, 13020, False),
    ],
)
def test_an_old_drivers_map_of_a_small_tensor_is_corrected(rows, stride, driver, cleared):
    """Bit 21 of its second 64-bit word."""
    word = encoded(TensorMap(2, (64, rows), (stride,), (64, 8)), 256, version=driver)[8:16]
    assert int.from_bytes(word, "little") == 2**64 - 1 - cleared * 2**21
