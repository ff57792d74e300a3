"""A K so long that it takes several launches."""

import numpy as np
import pytest
from fusion_cases import by_place, check_fused, each_option, powers
from support import (
    BF16,
    C64,
    E4M3,
    F16,
    F32,
    GPU,
    H100,
    I32,
    check,
    fenced,
    integers,
    kernel_case,
    operands,
    poison,
    wide,
    workspaces,
)
from wgmma_cases import IN_PARTS, SHARED, SWAPPED

import numbagemm as ng
from numbagemm.core.chip import Chip
from numbagemm.core.views import dense
from numbagemm.kernels import sm90
from numbagemm.kernels.registry import ON_TRIAL
from numbagemm.lowering import chunks, passes
from numbagemm.lowering.gemm import Gemm
from numbagemm.planning import selection
from numbagemm.planning.shapes import describe
from numbagemm.runtime.emulated import ARCHITECTURES

pytestmark = pytest.mark.usefixtures("device")
TRUNCATING = ["wgmma", "tcgen05", "mma", "mma_turing", "register_tile"]


@pytest.fixture
def short_chains(monkeypatch, planned_afresh):
    """Of 256, so that a small product has chunks. The test must meet some."""
    counts = []

    def counting(*arguments):
        steps = chunks.chunk_k(*arguments)
        counts.append(len(steps) - 1)
        return steps

    monkeypatch.setattr(chunks, "LONGEST_CHAIN", 256)
    monkeypatch.setattr(passes, "chunk_k", counting)
    yield
    assert counts and counts[-1]


def on(kernels, usual=()):
    return [kernel_case(x, usual=x in usual) for x in kernels]


@pytest.mark.usefixtures("short_chains")
@pytest.mark.parametrize("layout", ["NTN", pytest.param("TNT", marks=pytest.mark.wide)])
@pytest.mark.parametrize("kernel", on(TRUNCATING, ["register_tile"]))
def test_the_epilogue_runs_once_after_all_the_chunks(kernel, layout):
    a, b, out = operands(33, 40, 704, F16, F32, layout, stacks=((2,), (2,)))
    options = {name: x for forms in each_option((2,), 33, 40, 704).values() for name, x in forms[-1].items()}
    options |= {"scale_a": fenced(powers((33, 1))), "scale_b": 2}
    assert options["epilogue"] is by_place
    pinned = {"config": sm90.CONFIGS[-1]} if kernel == "wgmma" else {"kernel": kernel}
    check_fused(a, b, out, **options, **pinned)


@pytest.mark.usefixtures("short_chains")
@pytest.mark.parametrize("kernel", on(TRUNCATING))
def test_groups_and_operands_that_are_repacked(kernel):
    a, b = fenced(integers((70, 601), BF16), shift=1), fenced(integers((2, 601, 24), BF16))
    check_fused(a, b, fenced(poison((70, 24), BF16)), fenced(np.array([3, 20, 67], I32)), kernel=kernel)


@pytest.mark.wide
@pytest.mark.hopper
@pytest.mark.usefixtures("short_chains")
@pytest.mark.parametrize("dtype", [E4M3, F32, C64], ids=str)
@pytest.mark.parametrize("kernel", [{"config": sm90.CONFIGS[-1]}, {"kernel": "mma"}], ids=["wgmma", "mma"])
def test_fast_precision(kernel, dtype):
    check(*operands(20, 24, 600, dtype, F32 if dtype == E4M3 else dtype), precision="fast", **kernel)


@pytest.mark.wide
@pytest.mark.hopper
@pytest.mark.usefixtures("short_chains")
@pytest.mark.parametrize("config", [SHARED, SWAPPED, IN_PARTS], ids=str)
def test_chunks_that_are_split_again(config):
    check(*operands(24, 24, 40_000 if GPU else 2200, F16, F32), config=config)


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("shape", [(2048, 2048, 65536), (2048, 2048, 65537), (2048, 2048, 262144), (1, 1, 2**27)])
def test_no_accumulator_takes_more_than_65536_of_k(arch, shape):
    (m, n, k), chip = shape, Chip(arch, ARCHITECTURES[arch], 132, passed=ON_TRIAL)
    problem, _ = describe(dense((m, k), F16), dense((k, n), F16), None, None)
    on_tensor_cores = selection.MatmulJob(problem, None, None).offers(chip)[0].kernel  # CUDA cores round to nearest
    products = [step for step in selection.choose(problem, chip, on_tensor_cores).steps if type(step) is Gemm]
    assert sum(x.problem.k for x in products) == k
    assert all(0 < x.problem.k <= 65536 * x.problem.k_parts * x.config.grid(x.problem, chip).k_shares for x in products)
    assert len(products) == 1 or k > 65536


def test_a_k_that_is_split_enough_has_no_chunks():
    problem, _ = describe(dense((512, 500_000), F16), dense((500_000, 8), F16), None, None)
    assert chunks.CARRY not in workspaces(selection.choose(problem, H100))


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", [None, *on(TRUNCATING[2:], TRUNCATING)])
def test_the_error_stops_growing_with_k(kernel):
    torch, errors = pytest.importorskip("torch"), []
    for k in 65536, 262144:
        a, b = torch.rand((2, 2048, k), dtype=torch.float16, device="cuda")
        result, exact = ng.matmul(a, b.T, out_dtype=F32, kernel=kernel)[:64], a[:64].double() @ b.T.double()
        errors.append(wide(ng.to_host((result - exact).abs() / exact)).max())
    assert errors[1] < 1.1 * errors[0] < 65536 * np.finfo(F32).eps
