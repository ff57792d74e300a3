"""`gate=` on every kernel, in one launch or in two."""

import numpy as np
import pytest
from fusion_cases import by_place, check_fused, halved, powers
from support import BF16, C64, E4M3, F16, F32, F64, I8, assert_equal, chip_for, fenced, integers, operands, poison, wide

import numbagemm as ng
from numbagemm.kernels import fp64, register_tile, simt, sm75, sm80, sm90, sm100
from numbagemm.lowering.gemm import Gemm
from numbagemm.planning import selection

# A Config or a kernel's name, the operands' type and layout, the result's type, and the launches that multiply.
WAYS = {
    "wgmma": (sm90.CONFIGS[1], BF16, "NT", BF16, 1),
    "mma": (sm80.CONFIGS[-1], F16, "NN", F16, 1),
    "wgmma fp8": (sm90.CONFIGS[0], E4M3, "NT", BF16, 1),
    "tcgen05 pair": (sm100.CONFIGS[1], BF16, "NN", F32, 1),
    "simt": (simt.Config(32), F32, "TN", F32, 2),
    "wgmma N-major": (sm90.Config(128, 96, 4, (2, 2)), F16, "TN", F32, 1),
    "wgmma narrow": (sm90.Config(64, 224, 5), BF16, "NNT", BF16, 1),
    "wgmma int8": (sm90.Config(192, 64, 4), I8, "NN", F32, 1),
    "wgmma ping-pong": (sm90.PING_PONG_CONFIGS[1], BF16, "NT", F16, 1),
    "wgmma hybrid": (sm90.HYBRID, BF16, "NT", BF16, 1),
    "wgmma swapped": (sm90.SWAPPED_CONFIGS[-1], BF16, "NT", BF16, 2),
    "wgmma pieces": (sm90.PIECES_CONFIGS[-1], F32, "NN", F32, 2),
    "tcgen05": (sm100.CONFIGS[3], E4M3, "NT", E4M3, 1),
    "mma int8": (sm80.CONFIGS[0], I8, "NT", I8, 1),
    "mma fp8": (sm80.PROMOTING_CONFIGS[0], E4M3, "NT", F32, 1),
    "mma_turing": (sm75.CONFIGS[-1], F16, "TT", F32, 1),
    "register_tile": (register_tile.CONFIGS[0], BF16, "NT", BF16, 1),
    "dmma": (fp64.CONFIGS[1], F64, "NN", F64, 1),
    "simt complex": (simt.Config(16), C64, "NN", C64, 2),
    "sliced": ("sliced", F16, "NT", F16, 2),
    "gemv": ("gemv", F64, "NN", F64, 2),
}
GROUPED = [x for x in WAYS if x.split()[-1] not in ("ping-pong", "hybrid", "swapped", "dmma", "sliced", "gemv")]


def ways(names, usual):
    return [pytest.param(x, marks=[chip_for(x)] + [pytest.mark.wide] * (i >= usual)) for i, x in enumerate(names)]


@pytest.fixture
def products(monkeypatch, planned_afresh, device):
    """The launches that multiply, of the last product that was planned."""
    met, lowered = [], selection.within_bound

    def noting(*arguments):
        result = lowered(*arguments)
        met[:] = [step for step in result.steps if type(step) is Gemm]
        return result

    monkeypatch.setattr(selection, "within_bound", noting)
    return met


def taken(way, m, n, k, stacks=((), ())):
    how, dtype, layout, out_dtype, _ = WAYS[way]
    a, b, out = operands(m, n, k, dtype, out_dtype, layout, stacks)
    gate = fenced(integers(b.shape, dtype, 7), layout[1])
    return a, b, out, {"kernel" if isinstance(how, str) else "config": how, "gate": gate}


@pytest.mark.parametrize("way", ways(WAYS, 5))
def test_a_gate_on_every_kernel(way, products):
    for m, n in (150, 272), (3, 16):
        a, b, out, options = taken(way, m, n, 144)
        check_fused(a, b, out, epilogue=halved, alpha=0.5, **options)
        assert len(products) == WAYS[way][-1]


@pytest.mark.parametrize("way", ways([x for x in WAYS if "complex" not in x], 1))
def test_the_rest_of_the_epilogue_around_a_gate(way, products):
    m, n = 70, 41
    a, b, out, options = taken(way, m, n, 48, ((2,), ()))
    options |= {"scale_a": fenced(powers((2, m, 1))), "scale_b": fenced(powers((1, n))), "scale_gate": 0.25}
    extras = fenced(integers((m,), F32, 4), "S"), fenced(integers((1, n), F32, 5)), 3
    options |= {"epilogue": by_place, "epilogue_args": extras, "scale_out": 0.125, "amax": fenced(poison((1,), F32))}
    check_fused(a, b, out, **options)


@pytest.mark.parametrize("way", ways(GROUPED, 2))
def test_groups_with_a_gate(way, products):
    a, b, _, options = taken(way, 200, 80, 64, ((), (4,)))
    out = fenced(poison((200, 80), WAYS[way][3]))
    check_fused(a, b, out, np.array([3, 20, 20, 170, 190]), epilogue=halved, **options)
    assert len(products) == WAYS[way][-1]


@pytest.mark.parametrize("way", ways(["wgmma fp8", "mma fp8", "wgmma int8"], 1))
@pytest.mark.parametrize("columns", [3, pytest.param(300, marks=pytest.mark.wide)])
def test_each_weight_has_block_scales_of_its_own(way, columns, products):
    a, b, out, options = taken(way, 40, 300, 256)
    options |= {"scale_a": fenced(powers((40, 2))), "scale_b": fenced(powers((2, columns), seed=1))}
    check_fused(a, b, out, scale_gate=fenced(powers((2, columns), seed=2)), epilogue="relu", **options)
    check_fused(a, b, out, epilogue="relu", **options)
    assert len(products) == 1


@pytest.mark.hopper
@pytest.mark.parametrize("order", ["T", pytest.param("N", marks=pytest.mark.wide)])
def test_halves_of_one_array_take_one_launch_and_no_copy(order, products):
    a, both, _ = operands(40, 2 * 96, 64, layout="N" + order)
    check_fused(a, both[:, 96:], fenced(poison((40, 96), BF16)), gate=both[:, :96], epilogue="silu")
    assert [(x.problem.b.name, x.problem.gate.b.name) for x in products] == [("b", "gate")]


@pytest.mark.hopper
@pytest.mark.parametrize("unlike", [{"order": "T"}, {"shift": 1}])
def test_weights_that_lie_differently_take_two_launches(unlike, products):
    a, b, out = operands(40, 96, 64)
    check_fused(a, b, out, gate=fenced(integers(b.shape, BF16, 7), **unlike), config=sm90.CONFIGS[-1])
    assert len(products) == 2
    assert "after the gate's product" in str(ng.plan(a, b, gate=np.asfortranarray(b), kernel="wgmma"))


@pytest.mark.hopper
def test_a_stack_of_tokens_folds(products):
    a, (b, gate) = integers((3, 40, 16), BF16, 1), (integers((16, 48), BF16, seed) for seed in (2, 3))
    check_fused(a, b, poison((3, 40, 48), BF16), gate=gate, config=sm90.CONFIGS[-1])
    assert [x.problem.m for x in products] == [120]


@pytest.mark.usefixtures("device")
def test_vectors_integers_and_no_k():
    for shapes, dtype in (((24,), (24, 9)), F32), (((9, 24), (24,)), I8), (((2, 3, 0), (0, 4)), F32):
        a, b, gate = (integers(shapes[i > 0], dtype, i) for i in range(3))
        result = ng.matmul(a, b, gate=gate)
        assert result.dtype == F32
        assert_equal(result, (wide(a) @ gate) * (wide(a) @ b))


@pytest.mark.wide
@pytest.mark.usefixtures("device")
def test_scales_that_leave_the_range_together():
    a, b, out = operands(8, 16, 16, BF16, F64)
    gate = integers(b.shape, BF16, 7)
    scales = {"scale_a": 2.0**-100, "scale_b": 2.0**90, "scale_gate": 2.0**-60}
    check_fused(a, b, out, gate=gate, **scales)
    check_fused(a, b, out, gate=gate, **scales | {"scale_b": 2.0**-60})


def test_bad_arguments():
    a, b, out = operands(4, 6, 8, F32)
    for options, error, message in [
        ({"gate": b[:, :5]}, ValueError, r"gate has shape \(8, 5\), and b has shape \(8, 6\)"),
        ({"gate": b.astype(F16)}, TypeError, "gate is float16, and b is float32"),
        ({"gate": 2.0}, TypeError, "gate is a float"),
        ({"gate": b, "bias": b[0]}, TypeError, "bias could belong to either product of a gate"),
        ({"gate": b, "beta": 1}, TypeError, "c, with beta=1, could belong to either"),
        ({"scale_gate": 2.0}, TypeError, "scale_gate has nothing to scale; pass `gate`"),
        ({"gate": b, "scale_gate": b}, ValueError, r"scale_gate has shape \(8, 6\), and gate is \(8, 6\)"),
    ]:
        with pytest.raises(error, match=message):
            ng.matmul(a, b, out, **options)
    assert np.isnan(out).all()


@pytest.mark.wide
@pytest.mark.usefixtures("device")
def test_a_long_stack_of_small_matrices_on_stack():
    a, b, out = operands(6, 9, 5, F16, stacks=((50,), (50,)))
    check_fused(a, b, out, gate=fenced(integers(b.shape, F16, 7)), epilogue="relu", kernel="stack")
