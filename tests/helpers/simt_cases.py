"""What the plain kernel must get right. Compiled code and Numba's simulator each supply `run`."""

import numpy as np
import pytest
from support import BF16, F16, F32, check, fenced, integers, operands, poison, some

from numbagemm.core import dtypes
from numbagemm.kernels import simt
from numbagemm.kernels.simt import Config

E4M3, E5M2 = dtypes.FP8


class SimtCases:
    @pytest.mark.parametrize("dtype", some(dtypes.SUPPORTED.values(), 0, 2, 8, 10, 13, 16), ids=str)
    def test_every_type(self, run, dtype):
        check(*operands(5, 7, 19, dtype), run)

    @pytest.mark.parametrize("block", some(simt.COSTS, 2, 3), ids=str)
    def test_edges_of_several_tiles(self, run, block, monkeypatch):
        monkeypatch.setattr(simt, "COSTS", {block: simt.COSTS[block]})
        arrays = operands(block.tile + 1, block.tile + 3, block.depth + 1, F32)
        check(*arrays, run, config=Config(block.tile))

    def test_more_tiles_than_blocks_and_offsets_of_64_bits(self, run, monkeypatch):
        monkeypatch.setattr(simt, "MAX_BLOCKS", 2)
        monkeypatch.setattr(simt, "LONGEST_NARROW", 0)
        check(*operands(41, 23, 3, F32), run, config=Config(16))

    @pytest.mark.parametrize("layout", ["NTT", "TNN", "RSR", "SRS"])
    def test_strides(self, run, layout):
        check(*operands(9, 11, 18, F16, layout=layout), run)

    @pytest.mark.parametrize(
        ("a", "b", "out"),
        some(
            [
                (BF16, F16, F32),
                (E4M3, E5M2, BF16),
                (np.int8, np.int8, np.int32),
                (np.int8, np.uint8, np.int16),
                (np.int32, F32, np.float64),
                (F32, np.complex64, np.complex128),
                (bool, bool, np.int32),
                (bool, F16, F16),
                (np.float64, np.float64, BF16),
            ],
            0,
            3,
            5,
        ),
        ids=lambda dtype: np.dtype(dtype).name,
    )
    def test_mixed_types(self, run, a, b, out):
        check(fenced(integers((4, 40), a)), fenced(integers((40, 6), b)), fenced(poison((4, 6), out)), run)

    @pytest.mark.parametrize(
        ("a", "b"),
        [
            ((5,), (5,)),
            ((5,), (2, 5, 3)),
            ((2, 4, 5), (5,)),
            ((2, 1, 3, 4), (2, 4, 2)),
            ((2, 1, 2, 1, 1, 3), (2, 1, 2, 3, 1)),
            ((2, 2, 0), (2, 0, 3)),
        ],
        ids=str,
    )
    def test_shapes(self, run, a, b):
        shape = (np.empty(a) @ np.empty(b)).shape
        check(fenced(integers(a, F32)), fenced(integers(b, F32)), fenced(poison(shape, F32)), run)

    @pytest.mark.parametrize(
        ("dtype", "alpha", "beta"),
        some([(BF16, 0.5, -2), (np.int32, -3, 2), (np.complex64, 1 + 2j, -1j)], 1, 2),
        ids=str,
    )
    def test_alpha_beta_and_a_broadcast_c(self, run, dtype, alpha, beta):
        a, b, out = operands(6, 5, 4, dtype, stacks=((2,), ()))
        check(a, b, out, run, alpha=alpha, beta=beta, c=fenced(integers((2, 1, 5), dtype, 3), "R"))

    def test_adding_to_out(self, run):
        a, b, out = operands(6, 5, 4, F32)
        out[...] = integers(out.shape, F32, 3)
        check(a, b, out, run, beta=2)

    def test_beta_zero_never_reads_c(self, run):
        check(*operands(6, 5, 4, F32), run, beta=0, c=fenced(poison((6, 5), F32)))

    def test_nan_stays_in_its_row(self, run):
        a, b, out = operands(4, 6, 33, BF16)
        a[1:] = np.nan
        check(a, b, out, run)

    def test_sums_of_halves_are_not_halves(self, run):
        a = fenced(np.array([[2048] + [1] * 40], F16))
        check(a, fenced(np.ones((41, 1), F16)), fenced(poison((1, 1), F16)), run)

    def test_fp8_saturates(self, run):
        a = fenced(np.array([[464], [465], [1000], [-1000]], F32))
        check(a, fenced(np.ones((1, 1), F32)), fenced(poison((4, 1), E4M3)), run)

    def test_64_bit_integers_are_exact_and_wrap(self, run):
        a, b = (fenced(np.random.default_rng(seed).integers(2**64, size=(3, 3), dtype=np.uint64)) for seed in (1, 2))
        run(a, b, out := fenced(poison((3, 3), np.uint64)))
        np.testing.assert_array_equal(out, a @ b)
