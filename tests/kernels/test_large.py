"""Sizes at which the host cannot keep up, with PyTorch's float64 as the reference."""

import pytest
from support import LAYOUTS, chip_for

import numbagemm as ng
from numbagemm.kernels.registry import KERNELS

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("large")]
torch = pytest.importorskip("torch")
EVERY_KERNEL = [pytest.param(kernel, marks=chip_for(kernel)) for kernel in KERNELS]
ON_TMA = [pytest.param(kernel, marks=chip_for(kernel)) for kernel in ("wgmma", "tcgen05")]


def check(m, n, k, layout="NN", dtype="bfloat16", out_dtype=None, stack=(), kernel=None):
    def matrix(rows, cols, order, dtype):
        if order == "T":
            return matrix(cols, rows, "N", dtype).mT
        padded = torch.empty(*stack, rows, -(-cols // 8) * 8, dtype=getattr(torch, dtype), device="cuda")
        return padded.random_(-3, 4)[..., :cols]

    torch.manual_seed(0)
    a, b = matrix(m, k, layout[0], dtype), matrix(k, n, layout[1], dtype)
    out = matrix(m, n, "N", out_dtype or dtype).fill_(torch.nan)
    ng.matmul(*map(ng.to_device, (a, b, out)), kernel=kernel)
    b = b.double()
    for rows, result in zip(a.split(4096, -2), out.split(4096, -2), strict=True):
        assert torch.equal(result, (rows.double() @ b).to(out.dtype))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("out_dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("kernel", ON_TMA)
def test_the_largest_square_and_its_edges(kernel, dtype, out_dtype, layout):
    check(16384, 16384, 16384, layout, dtype, out_dtype, kernel=kernel)
    check(16383, 16264, 4099, layout, dtype, out_dtype, kernel=kernel)


@pytest.mark.hopper
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kernel", ["mma", "mma_turing", "register_tile"])
def test_many_waves_of_the_kernels_built_from_tiles(kernel, layout):
    check(8192, 8200, 4104, layout, "float16", kernel=kernel)
    check(4095, 4097, 4099, layout, "float16", kernel=kernel)


@pytest.mark.parametrize("kernel", ON_TMA)
def test_the_largest_odd_sizes(kernel):
    check(16383, 16381, 16379, "NT", kernel=kernel)


@pytest.mark.parametrize("kernel", [x for x in EVERY_KERNEL if x.values[0] not in ("gemv", "stack")])
def test_more_than_2_to_the_31_elements(kernel):
    dtype = "float64" if kernel == "dmma" else "bfloat16"
    check(46341, 46341, 64, dtype=dtype, kernel=kernel)
    check(46341, 64, 46341, dtype=dtype, kernel=kernel)
    check(46344, 64, 46344, dtype=dtype, kernel=kernel)
    torch.cuda.empty_cache()


@pytest.mark.hopper
@pytest.mark.parametrize(("kernel", "shape"), [("gemv", (46341, 3, 46341)), ("stack", (2**25 + 3, 64, 64))], ids=str)
def test_more_than_2_to_the_31_elements_in_a_specialist(kernel, shape):
    check(*shape, kernel=kernel)
    torch.cuda.empty_cache()


@pytest.mark.hopper
@pytest.mark.parametrize("kernel", ["wgmma", "mma"])
def test_float32_whose_pieces_have_more_than_2_to_the_32_elements(kernel):
    check(46341, 64, 46341, dtype="float32", kernel=kernel)
    check(4099, 4097, 4095, "TT", dtype="float32", kernel=kernel)
    torch.cuda.empty_cache()


@pytest.mark.parametrize("kernel", EVERY_KERNEL)
def test_more_than_65535_matrices(kernel):
    check(8, 8, 64, dtype="float64" if kernel == "dmma" else "float16", stack=(65537,), kernel=kernel)


@pytest.mark.hopper
def test_more_than_2_to_the_31_points():
    d = torch.empty(8, 8, dtype=torch.float64, device="cuda").random_(-3, 4)
    u = torch.empty(2**22 + 3, 8, 8, 8, dtype=torch.float64, device="cuda").random_(-3, 4)
    out = torch.full_like(u, torch.nan)
    for call in lambda: ng.spectral.contract(d, u, 3, out), lambda: ng.spectral.derivative(d, u, (1, 0, 0), 1, out):
        out[-9:] = torch.nan
        call()
        assert torch.equal(out[-9:], u[-9:] @ d.T) and torch.equal(out[::9999], u[::9999] @ d.T)


def test_memory_that_pytorch_keeps_for_later_is_taken_back_and_the_other_way_round():
    torch.cuda.empty_cache()
    side = int((0.6 * torch.cuda.mem_get_info()[0] / 4) ** 0.5)
    column = ng.to_device(torch.ones(side, 8, dtype=torch.float16, device="cuda"))
    for _ in range(2):
        torch.empty(side, side, device="cuda")
        assert ng.matmul(column, column, transpose_b=True, out_dtype="float32")[side - 1, side - 1] == 8
        torch.cuda.synchronize()
    torch.cuda.empty_cache()
