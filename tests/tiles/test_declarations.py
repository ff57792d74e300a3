"""What `numbagemm.tiles` refuses, and what its code costs. None of it needs a GPU."""

import re
from dataclasses import replace

import numpy as np
import pytest
from numba import cuda
from numba.cuda.core.errors import TypingError
from support import BF16, E4M3, F16, F32, F64

from numbagemm import tiles
from numbagemm.tiles import RegisterTile, SharedTile, Warps
from numbagemm.tiles.copies import Vectors
from numbagemm.tiles.memory import Corner

WARPS = Warps(2, 2)
A = RegisterTile(F16, (32, 16), WARPS, reuse="row")
B = RegisterTile(F16, (16, 32), WARPS, reuse="column", order="F")
C = RegisterTile(F32, (32, 32), WARPS)
SHARED = SharedTile(F16, (32, 32), WARPS)
ROW_MAJOR_B = RegisterTile(F16, (16, 32), WARPS, reuse="column")
SPLIT_A, SPLIT_B = RegisterTile(F16, (32, 16), WARPS), RegisterTile(F16, (16, 32), WARPS, order="F")
SHORT_A, BRAIN_A = RegisterTile(F16, (16, 16), WARPS, reuse="row"), RegisterTile(BF16, (32, 16), WARPS, reuse="row")
WHOLE_A, WHOLE_B = replace(A, dtype=np.int32), replace(B, dtype=np.int32)
FP8_A, FP8_B = replace(A, dtype=E4M3), replace(B, dtype=E4M3)
LABELS = RegisterTile(np.int32, (32, 1), WARPS)
LONE_B = RegisterTile(F16, (16, 32), Warps(1, 1), order="F")
HUGE = SharedTile(F32, (128, 128), WARPS)
MATRIX, READ_ONLY = cuda.types.float16[:, :], cuda.types.Array(cuda.float32, 2, "C", readonly=True)


def compiled(kernel, array=MATRIX, cc=(8, 0), device=False):
    return cuda.compile_ptx(kernel, (array,), cc=cc, device=device)[0]


@pytest.mark.parametrize(
    ("kernel", "complaint"),
    [
        (lambda x: tiles.gemm(A.full(0), A.full(0)), "a's 16 columns must match b's 32 rows"),
        (lambda x: tiles.gemm(A.full(0), ROW_MAJOR_B.full(0)), 'b must be column-major; declare it with order="F"'),
        (lambda x: tiles.gemm(ROW_MAJOR_B.full(0).T, B.full(0)), "a must be row-major"),
        (lambda x: tiles.gemm(SPLIT_A.full(0), B.full(0)), 'whole rows of a; declare it with reuse="row"'),
        (lambda x: tiles.gemm(A.full(0), SPLIT_B.full(0)), 'whole columns of b; declare it with reuse="column"'),
        (lambda x: tiles.gemm(A.full(0), LONE_B.full(0)), "give both one `Warps`"),
        (lambda x: tiles.gemm(A.full(0), A.full(0).T), "give both one `Warps`"),
        (lambda x: tiles.gemm(SHORT_A.full(0), B.full(0)), "each warp has 8 rows of a; give it a multiple of 16"),
        (lambda x: tiles.gemm(BRAIN_A.full(0), B.full(0)), "must be of one type, or both FP8"),
        (lambda x: tiles.gemm(WHOLE_A.full(0), WHOLE_B.full(0)), "the only integers that tensor cores take are int8"),
        (lambda x: tiles.gemm(FP8_A.full(0), FP8_B.full(0)), "in FP8, a must have a multiple of 32 columns"),
        (lambda x: FP8_A.full(0) * 2, "float8_e4m3fn row-major register tile .*; widen it with `tiles.cast`"),
        (lambda x: tiles.cast(tiles.sum(C.full(0), 1), np.int8), "for int8, .* use a multiple of 16 columns"),
        (lambda x: tiles.sum(C.full(0), 1, np.float16), "dtype is the type float16; reduce in"),
        (lambda x: LABELS.map(abs, C.full(0)), r"broadcast to \(32, 32\), and the result is a 32 x 1 int32"),
        (lambda x: tiles.split(x, 16, 16, np.int8), "only uint8 is read as another 8-bit type"),
        (lambda x: tiles.split(C.full(0), 32, 16), "cols is 16, and warps share out those of"),
        (lambda x: tiles.split(A.full(0), 32, 8)[0, len(x)], "not two literals"),
        (lambda x: tiles.split(A.full(0), 32, 8)[0, 2], "is 2; use 0 to 1"),
        (lambda x: tiles.gemm(A.full(0), B.full(0), precision="tf32"), "precision is 'tf32'; pass the literal"),
        (lambda x: tiles.gemm(A.full(0), B.full(0), A.full(0)), "c is a 32 x 16 float16 .* the product is a 32 x 32"),
        (lambda x: tiles.gemm(A, B.full(0)), r"a is the declaration RegisterTile\(.*; pass a register tile"),
        (lambda x: tiles.gemm(A.full(0)), r"gemm takes \(a, b, c, precision\): missing"),
        (lambda x: A.load(x), "source is a 2-D array of float16; pass a global or shared tile"),
        (lambda x: A.load(tiles.split(x, 32, 16)), "source is an iterator"),
        (lambda x: A.load(tiles.split(x, 16, 32)[0, 0]), "a 16 x 32 float16 global tile does not fit a 32 x 16"),
        (lambda x: tiles.store(C.full(0), SHARED.allocate()), "give both one type, and use `tiles.cast`"),
        (lambda x: tiles.store(SHARED.allocate(), SHARED.allocate()), "pass a register tile, or use `tiles.copy`"),
        (lambda x: tiles.copy(tiles.split(x, 8, 8)[0, 0], tiles.split(x, 8, 8)[0, 1]), "both global"),
        (lambda x: tiles.copy_async(SHARED.allocate(), SHARED.allocate()), "pass a global tile"),
        (lambda x: tiles.split(x, len(x), 8), "rows is a run-time int64; pass an integer made of literals"),
        (lambda x: tiles.split(x, 8, 12), "cols is 12; pass a multiple of 8, or 1"),
        (lambda x: tiles.split(x[None], 8, 8), "source is a 3-D array"),
        (lambda x: tiles.split(SHARED.allocate(), 24, 8), "rows is 24, which does not divide"),
        (lambda x: tiles.split(x, 8, 8)[0], "use two integers"),
        (lambda x: tiles.split(x, 8, 8)[-1, 0], "is -1; use 0 or more"),
        (lambda x: tiles.split(SHARED.allocate(), 16, 16)[0, 2], "is 2; use 0 to 1"),
        (lambda x: C.full(0)[0, 0], "the value is a 32 x 32 float32 row-major register tile"),
        (lambda x: C.full(0) + A.full(0), "does not broadcast"),
        (lambda x: C.full(0) * C.full(0).T, "is laid out unlike"),
        (lambda x: A.full(0) - SPLIT_A.full(0), "is laid out unlike"),
        (lambda x: C.full(0) + x, "an operand is a 2-D array of float16; pass a register tile or a real number"),
        (lambda x: C.full(1j), "value is a run-time complex128; pass a real number"),
        (lambda x: tiles.map(C.full(0), abs), "function is a 32 x 32"),
        (lambda x: tiles.map(abs, SHARED.allocate()), "an operand is a 32 x 32 float16 row-major shared tile"),
        (lambda x: tiles.map(abs, 1), "no operand is a register tile"),
        (lambda x: tiles.cast(C.full(0), np.int16), "dtype is the type int16; tiles hold"),
        (lambda x: tiles.sum(C.full(0), 2), "axis is 2; pass 0 or 1"),
        (lambda x: tiles.map(abs, C.full(0), (1, (C.full(0),))), "an operand is a tuple of tiles"),
        (lambda x: tiles.split(x[0], 16, 16), "source is a 1-D array of float16, for tiles of 16 x 16"),
        (lambda x: A.full(0) @ B.full(0), "use `tiles.gemm"),
        (lambda x: C.full(0) ** 2, "use `tiles.map"),
        (lambda x: C.full(0) > 0, "use `tiles.map"),
        (lambda x: max(C.full(0), 0), "use `tiles.map"),
        (lambda x: tiles.wait(WARPS.rows - 3), "pending is -1"),
        (lambda x: SHARED.at(SHARED.nbytes + 8), "offset is 2056"),
        (lambda x: tiles.wait(-1), "pending is -1"),
        (lambda x: HUGE.allocate(), "takes 65536 bytes"),
        (lambda x: SHARED.at(64), "offset is 64; pass a number of bytes that is a multiple of 128"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mismatch_is_a_compile_time_error_at_the_kernels_line(kernel, complaint):
    with pytest.raises((TypeError, TypingError), match=complaint) as caught:
        compiled(kernel, device=True)
    assert "candidate" not in str(caught.value)
    assert f'test_declarations.py", line {kernel.__code__.co_firstlineno}:' in str(caught.value)


def test_an_index_that_only_starts_negative_is_no_mistake():
    def kernel(x):
        previous = -1
        for i in range(len(x)):
            if i:
                tiles.store(A.full(0), tiles.split(x, 32, 16)[previous, 0])
            previous = i

    assert "st.global" in compiled(kernel)


def test_assigning_to_a_tile_points_to_store():
    def kernel(x):
        tiles.split(x, 32, 16)[0, 0] = A.full(0)

    with pytest.raises(TypeError, match=r"use `tiles\.store"):
        compiled(kernel)


def test_a_size_that_a_loop_changes_is_no_constant():
    def kernel(x):
        rows = WARPS.rows * 8
        for _ in range(len(x)):
            tiles.split(x, rows + 8, 8)
            rows += 8

    with pytest.raises(TypeError, match="rows is a run-time int64"):
        compiled(kernel)


def test_an_array_of_another_type_and_a_read_only_one():
    with pytest.raises(TypeError, match="source is a 2-D array of int16; tiles hold"):
        compiled(lambda x: tiles.split(x, 8, 8), cuda.int16[:, :])
    with pytest.raises(TypeError, match="read-only"):
        compiled(lambda x: tiles.store(C.full(0), tiles.split(x, 32, 32)[0, 0]), READ_ONLY)


@pytest.mark.parametrize(
    ("declare", "complaint"),
    [
        (lambda: Warps(0, 2), "rows=0"),
        (lambda: Warps(8, 8), "too many warps"),
        (lambda: RegisterTile(np.int16, (8, 8), WARPS), "dtype=int16"),
        (lambda: RegisterTile(np.int8, (16, 16), WARPS), "use a multiple of 32 columns"),
        (lambda: SharedTile(np.int8, (8, 16), WARPS, order="F"), "blocks of 16 x 8"),
        (lambda: RegisterTile(F16, 16, WARPS), "shape=16"),
        (lambda: RegisterTile(F16, (16, 16), (2, 2)), r"warps=\(2, 2\)"),
        (lambda: RegisterTile(F16, (16, 16), WARPS, order="row"), "order='row'"),
        (lambda: RegisterTile(F16, (16, 16), WARPS, reuse="rows"), "reuse='rows'"),
        (lambda: RegisterTile(F16, (16, 24), WARPS), "use a multiple of 16 columns"),
        (lambda: RegisterTile(F32, (256, 256), WARPS), "needs 512 registers"),
        (lambda: SharedTile(F16, (16, 12), WARPS), r"shape=\(16, 12\)"),
        (lambda: A.full(0), "only inside a compiled"),
    ],
)
def test_a_bad_declaration_is_refused_at_once(declare, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        declare()


@pytest.mark.parametrize(("cc", "present", "absent"), [((7, 5), "k8", "k16|cp.async"), ((8, 0), "cp.async", "m16n8k8")])
def test_one_source_compiles_to_each_chips_instructions_with_no_call_or_local_memory(cc, present, absent):
    def kernel(x):
        shared, tile = SHARED.allocate(), tiles.split(x, 32, 32)[0, 0]
        tiles.copy_async(tile, shared)
        tiles.commit()
        tiles.wait(0)
        cuda.syncthreads()
        sums = tiles.gemm(A.load(tiles.split(shared, 32, 16)[0, 1]), B.load(tiles.split(shared, 16, 32)[1, 0]))
        tiles.store(tiles.cast(sums - tiles.reduce(max, sums, 0), np.float16), tile)

    ptx = compiled(kernel, cc=cc)
    assert present in ptx and not re.search(rf"{absent}|\bcall\b|\.local", ptx)


@pytest.mark.parametrize("dtype", [F16, F32], ids=str)
@pytest.mark.parametrize("cols", [8, 16, 24, 32, 48, 64, 96, 128, 256])
def test_the_swizzle_is_a_permutation_that_spreads_each_block_over_the_banks(cols, dtype):
    kind = SharedTile(dtype, (64, cols), WARPS)._kind
    rows, columns = np.ogrid[:64, :cols]
    addresses = kind.address(Corner(0, 0), rows, columns, True)
    assert sorted(addresses.flat) == list(range(0, 64 * cols * dtype.itemsize, dtype.itemsize))
    # Shared memory serves 128 bytes at once: a block, half a block of float32, or 8 threads' vectors.
    height = 16 // dtype.itemsize
    blocks = addresses.reshape(-1, height, cols // 8, 8).swapaxes(1, 2).reshape(-1, 8 * height)
    assert all(len(set(block % 128)) == block.size for block in blocks)
    if (vectors := Vectors.of(kind)).across * vectors.run_length == cols:
        assert all(len(set(run % 128)) == run.size for run in addresses.reshape(-1, 8 * height))


@pytest.mark.parametrize("cols", [16, 32, 128])
def test_half_a_warp_reads_float64_in_either_direction_with_no_conflict(cols):
    addresses = SharedTile(F64, (8, cols), WARPS)._kind.address(Corner(0, 0), *np.ogrid[:8, :cols], True)
    assert sorted(addresses.flat) == list(range(0, 64 * cols, 8))
    for part in addresses[:2, 8:16], addresses[4:, 4:8], addresses[1::2, :4]:
        assert len(set(part.ravel() % 128)) == 16
