"""A little of everything that is compiled, in the emulator. `.ci/run` runs this file with the packages of CUDA 12."""

import numpy as np
import pytest
from fusion_cases import check_fused
from numba import cuda
from reduction_cases import check_reduce
from spectral_cases import EINSUM, assert_close, maker, results, run
from support import BF16, C128, E4M3, F16, F32, I8, I32, check, check_einsum, integers, operands, problem_of, wide

import numbagemm as ng
from bench.common.spectral_formulas import CASES
from numbagemm import tiles
from numbagemm.cli.cases import SHAPE, SHAPES
from numbagemm.kernels.registry import KERNELS
from numbagemm.planning.selection import choose
from numbagemm.runtime import compiler, devices

pytestmark = pytest.mark.wide

# Kernels on their own chips, where that is not Hopper, and their types.
CHIPS = {"tcgen05": "sm_100a", "mma": "sm_89", "mma_turing": "sm_75", "register_tile": "sm_80", "simt": "sm_120"}
TYPES = {
    "wgmma": [(BF16, BF16), (E4M3, F32), (F32, F32)],
    "tcgen05": [(BF16, BF16), (E4M3, F32)],
    "mma": [(BF16, BF16), (E4M3, F32)],
    "mma_turing": [(F16, F16), (I8, I32)],
    "register_tile": [(F16, F16), (BF16, F32)],
    "dmma": [(np.dtype("f8"),) * 2, (C128, C128)],
}
PRODUCTS = [(kernel, *types) for kernel in KERNELS for types in TYPES.get(kernel, [(F16, F16), (F32, F32)])]


@pytest.mark.parametrize(("kernel", "dtype", "out_dtype"), PRODUCTS, ids=str)
def test_each_kernel_is_right_and_assembles(kernel, dtype, out_dtype):
    a, b, out = operands(*SHAPES.get(kernel, SHAPE), dtype, out_dtype, "NT")
    with ng.emulate(CHIPS.get(kernel, "sm_90a")):
        check(a, b, out, kernel=kernel)
        chip = devices.current().chip
    for launch in choose(problem_of(a, b, out), chip, kernel, None).launches.launches:
        assert "Performance Loss" not in compiler.link(launch, chip, "cubin")[1]


def test_a_reduction_and_a_gate():
    a, b, out = operands(*SHAPE, F16, F32, "NT")
    with ng.emulate():
        check_reduce(a, b, "smallest", kernel="wgmma")
        check_reduce(a, b, "logsumexp", kernel="mma")
        check_fused(a, b, out, gate=b, kernel="mma")


def test_quantize():
    x = integers((8, 256), F32)
    x[:, ::128] = 448
    with ng.emulate():
        values, scales = ng.quantize(2 * x, E4M3, (1, 128))
    assert np.array_equal(wide(values), x) and np.array_equal(scales, np.full((8, 2), 2))


def test_einsum():
    with ng.emulate():
        check_einsum("aib,bja->ij", integers((5, 20, 6), F32), integers((6, 24, 5), F32))


def test_spectral():
    case = CASES["Helmholtz, three fields"]
    expected = getattr(EINSUM, case.function)(**(arguments := case.arguments(maker(), 5, 4)))
    with ng.emulate():
        assert_close(run(case.function, results(expected.shape), **arguments), expected)


WARP = tiles.Warps(1, 1)
LEFT, RIGHT = tiles.RegisterTile(F16, (16, 16), WARP), tiles.RegisterTile(F16, (16, 16), WARP, order="F")
SUMS = tiles.RegisterTile(F32, (16, 16), WARP)


def test_tiles_and_float16_arithmetic_in_a_users_kernel():
    """That arithmetic takes NVRTC and CUDA's headers too."""

    @cuda.jit
    def multiply(a, b, out, square):
        left, right = LEFT.load(tiles.split(a, 16, 16)[0, 0]), RIGHT.load(tiles.split(b, 16, 16)[0, 0])
        tiles.store(tiles.gemm(left, right, SUMS.full(0)), tiles.split(out, 16, 16)[0, 0])
        if cuda.threadIdx.x == 0:
            square[0] *= square[0]

    a, b, out = operands(16, 16, 16, F16, F32)
    with ng.emulate("sm_80") as gpu:
        gpu.launch(multiply, 1, WARP.threads, a, b, out, square := np.full(1, 3, F16))
    assert np.array_equal(out, wide(a) @ wide(b)) and square[0] == 9
