"""The shapes, types, memory and errors of `matmul_reduce`. `epilogue/test_reductions.py` has its kernels."""

from functools import partial

import numpy as np
import pytest
from fusion_cases import by_place, check_fused, model
from reduction_cases import OPS, check_reduce, expected
from support import (
    BF16,
    C64,
    E4M3,
    F16,
    F32,
    F64,
    H100,
    I8,
    assert_equal,
    fenced,
    integers,
    operands,
    placed,
    poison,
    some,
    wide,
    workspaces,
)

import numbagemm as ng
from numbagemm.core.chip import Chip
from numbagemm.core.launch import room
from numbagemm.core.views import dense
from numbagemm.dispatch.matmul_call import Signature
from numbagemm.dispatch.options import checked_options
from numbagemm.kernels import sm80
from numbagemm.kernels.registry import ON_TRIAL
from numbagemm.planning.reductions import Reducing
from numbagemm.planning.selection import choose
from numbagemm.runtime import compiler
from numbagemm.runtime.emulated import ARCHITECTURES

pytestmark = pytest.mark.usefixtures("device")
A, B = integers((5, 8), F16, 1), integers((8, 7), F16, 2)
CHIPS = [Chip(arch, capability, 100, passed=ON_TRIAL) for arch, capability in ARCHITECTURES.items()]


def described(a, b, dtype, op, axis=-1, k=None, precision="full"):
    options = checked_options(False, True, None, None, None, precision)._replace(reducing=Reducing(op, axis, k))
    return Signature({"a": dense(a, dtype), "b": dense(b, dtype)}, [], False).described(options, {})


def test_new_results_are_of_the_kind_of_a():
    wanted = expected(wide(A) @ wide(B), "largest", -2, 3)
    for place, kind in (np.asarray, np.ndarray), (ng.to_device, type(ng.to_device(A))):
        for _ in range(3):  # after which a Route serves
            results = ng.matmul_reduce(place(A), place(B), "largest", -2, k=3)
            assert [(type(x), x.dtype) for x in results] == [(kind, F32), (kind, np.int64)]
            for result, each in zip(results, wanted, strict=True):
                assert_equal(result, each)


@pytest.mark.parametrize(
    ("dtype", "op", "result"),
    [(x, "max", F32) for x in (F16, BF16, E4M3, F32)]
    + [(np.dtype(x), "sum", F64) for x in (F64, I8, "u1", "i8", bool)]
    + [(F16, "argmin", np.int64)],
)
def test_the_type_of_a_new_result(dtype, op, result):
    assert described((4, 8), (6, 8), dtype, op)[1].dtype == result


@pytest.mark.wide
def test_wider_results_on_request():
    a, b = A * np.float16(683), B * np.float16(683)
    exact = wide(a) @ wide(b)
    assert_equal(ng.matmul_reduce(a, b, "sum", out_dtype=F64), exact.sum(1))
    assert ng.matmul_reduce(A, B, "sum", out_dtype=F16).dtype == F32
    assert_equal(ng.matmul_reduce(A, B, "sum", weights=np.full(7, 1 + 2.0**-30)), wide(A @ B).sum(1) * (1 + 2.0**-30))


@pytest.mark.parametrize(
    ("a", "b"),
    some([((3, 40, 8), (8,)), ((8,), (8, 300)), ((8,), (2, 8, 9)), ((2, 1, 2, 1, 6, 8), (3, 1, 2, 8, 9))], 0),
)
def test_vectors_and_stacks_of_many_axes(a, b):
    a, b = fenced(integers(a, F32, 1)), fenced(integers(b, F32, 2))
    check_reduce(a, b, "smallest", order="S")


@pytest.mark.parametrize("axis", some([-1, -2], 1))
def test_a_stack_that_folds(axis, runs):
    stack, one = integers((3, 40, 8), F16, 1), integers((8, 50), F16, 2)
    a, b = (stack, one) if axis == -1 else (one.T, stack.mT)
    m, n = a.shape[-2], b.shape[-1]
    fused = {"epilogue": by_place, "epilogue_args": (integers((m,), F32, 4), integers((1, n), F32, 5), 3)}
    check_reduce(a, b, "largest", axis, model(a, b, (3, m, n), **fused), config=sm80.CONFIGS[-1], **fused)
    assert "folds" in runs[-1].job.choice(runs[-1].device.chip).why


@pytest.mark.parametrize("op", some(OPS, 0, 3, 5))
def test_empty_axes(op):
    k = {"k": 1} if op.endswith("est") else {}
    for a, b in ((0, 8), (8, 7)), ((0, 5, 8), (8, 7)), ((5, 0), (0, 7)):
        check_reduce(fenced(integers(a, F16)), fenced(integers(b, F16)), op, **k)
    if op in ("sum", "logsumexp"):
        check_reduce(fenced(A), fenced(B[:, :0]), op)
        check_reduce(fenced(A[:0]), fenced(B), op, -2)
    else:
        with pytest.raises(ValueError, match=r"the 0 elements along axis -1 of the product \(5, 0\)"):
            ng.matmul_reduce(A, B[:, :0], op, **k)


@pytest.mark.parametrize("k", some([2048, 2**16 + 64], 0))
def test_a_small_product_with_a_long_k_is_stored_so_that_k_can_be_split(k):
    check_reduce(*operands(20, 30, k)[:2], "argmax", -2)
    assert "product to reduce" in workspaces(choose(described((20, k), (30, k), BF16, "argmax")[0], H100))


def test_out_may_be_the_weights_or_c():
    a, x = placed(fenced(integers((8, 8), F32))), integers((8,), F32, 3)
    product = wide(ng.to_host(a)) @ wide(ng.to_host(a))
    for name, wanted in ("weights", product @ x), ("c", (product + x).sum(1)):
        out = placed(fenced(x))
        assert_equal(ng.matmul_reduce(a, a, "sum", out=out, **{name: out}), wanted)


@pytest.mark.parametrize("chip", CHIPS, ids=lambda chip: chip.name)
def test_memory_grows_with_the_sides_on_every_gpu(chip):
    """The product has 2**42 elements."""
    side, depth = 2**21, 64
    for dtype in F16, BF16, E4M3, I8, F32, F64:
        for precision in ("full", "fast")[: 1 + (dtype == F32)]:
            for op, k in ("argmin", None), ("logsumexp", None), ("largest", 10):
                problem, result = described((side, depth), (side, depth), dtype, op, k=k, precision=precision)
                launches = choose(problem, chip).launches
                assert len(launches.launches) <= 4
                assert room(launches.workspaces) <= 4 * side * depth * dtype.itemsize + 20 * result.span[1]


def test_a_specialist_refuses_what_it_could_not_store():
    for a, b, why in ((128, 67352, 8), (321, 8), "more than 1 GiB"), ((1, 2000), (3000, 1, 2000), "up to 36000 bytes"):
        problem = described(a, b, F64, "max")[0]
        assert choose(problem, H100).kernel != "stack"
        with pytest.raises(ValueError, match=why):
            choose(problem, H100, "stack")


@pytest.mark.parametrize("arch", some(ARCHITECTURES, 0))
@pytest.mark.parametrize("dtype", some([F16, I8, F32, F64], 0), ids=str)
def test_the_default_of_each_architecture(arch, dtype):
    a, b = integers((70, 40), dtype, 1), integers((40, 150), dtype, 2)
    with ng.emulate(arch):
        values, indices = ng.matmul_reduce(a, b, "largest", k=3)
        total = ng.matmul_reduce(a, b, "logsumexp", -2)
    product = wide(a) @ wide(b)
    np.testing.assert_array_equal([values, indices], expected(product, "largest", k=3))
    np.testing.assert_allclose(total, expected(product, "logsumexp", -2)[0], rtol=1e-6)


@pytest.mark.gpu
@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_86"])
@pytest.mark.parametrize("dtype", [F16, I8, F32, F64], ids=str)
def test_the_defaults_of_older_gpus_from_their_ptx(arch, dtype, as_older_chip):
    as_older_chip(arch)
    a, b, out = operands(300, 2000, 48, dtype, F64 if dtype == F64 else F32, "NT")
    for op in "largest", "argmin", "logsumexp":
        check_reduce(a, b, op)
    check_fused(a, b, out, gate=fenced(integers(b.shape, dtype, 7), "T"), epilogue="relu")


@pytest.mark.parametrize("chip", some(CHIPS, 4), ids=lambda chip: chip.name)
def test_the_kernels_assemble_with_no_serialised_product(chip):
    for dtype, op, k in (F16, "smallest", 10), (F32, "argmin", None), (BF16, "logsumexp", None):
        for launch in choose(described((8192, 4096), (50_000, 4096), dtype, op, k=k)[0], chip).launches.launches:
            cubin, log = compiler.link(launch, chip, "cubin")
            assert cubin and "Performance Loss" not in log


@pytest.mark.gpu
def test_tuning_writes_neither_result_and_a_graph_replays(torch):
    a, b = (torch.from_numpy(x).cuda() for x in (integers((500, 64), F16, 1), integers((64, 900), F16, 2)))
    out = torch.full((500, 4), torch.nan, device="cuda"), torch.full((500, 4), -1, device="cuda")
    config = ng.tune(ng.matmul_reduce, a, b, "largest", k=4, out=out).config
    assert out[0].isnan().all() and (out[1] == -1).all()
    call = partial(ng.matmul_reduce, a, b, "largest", k=4, config=config)
    call()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        values, _ = call()
    a.neg_()
    graph.replay()
    assert values.equal((a.float() @ b.float()).topk(4)[0])


def test_bad_arguments():
    values, indices = poison((5, 2), F32), poison((5, 2), np.int64)
    for op, options, error, message in [
        ("mean", {}, ValueError, "op='mean' is unknown; use one of 'sum', "),
        (np.sum, {}, ValueError, "op=<function sum .* is unknown"),
        ("sum", {"axis": 0}, ValueError, "axis=0 is out of range; pass -1 or -2"),
        ("sum", {"axis": None}, TypeError, "axis=None is not an integer"),
        ("largest", {}, TypeError, "k=None is not an integer; pass how many to keep for op='largest', from 1 to 32"),
        ("largest", {"k": 33}, ValueError, "k=33 is out of range"),
        ("smallest", {"k": 0}, ValueError, "k=0 is out of range"),
        ("smallest", {"k": 6, "axis": -2}, ValueError, r"k=6 is more than the 5 elements along axis -2 of .* \(5, 7\)"),
        ("max", {"k": 1}, ValueError, "k=1 is for op='largest' or 'smallest', not 'max'"),
        ("max", {"weights": B[0]}, ValueError, "weights are for op='sum', not 'max'"),
        ("sum", {"weights": A[0]}, ValueError, r"weights has shape \(8,\), .* pass shape \(7,\), or \(7, columns\)"),
        ("sum", {"weights": np.ones((7, 17))}, ValueError, "with up to 16 columns"),
        ("sum", {"weights": np.ones(7, C64)}, TypeError, "weights is complex64; pass real numbers"),
        ("sum", {"weights": 2.0}, TypeError, "weights is a float"),
        ("sum", {"out": poison((5,), F16)}, TypeError, "out is float16; pass an array of float32 or float64"),
        ("sum", {"out": poison((7,), F32)}, ValueError, r"out has shape \(7,\); pass an array of shape \(5,\)"),
        ("argmin", {"out": poison((5,), F32)}, TypeError, "out is float32; pass an array of int64"),
        ("largest", {"k": 2, "out": values}, TypeError, "op='largest' has two results; pass `.values, indices.`"),
        ("largest", {"k": 2, "out": (values, values)}, TypeError, r"out\[1\] is float32; pass an array of int64"),
        ("largest", {"k": 2, "out": (indices.view(F64), indices)}, ValueError, "out's values and indices overlap"),
        ("sum", {"out_dtype": I8}, TypeError, "out_dtype is int8, and a product is reduced in float32 or float64"),
        ("sum", {"beta": 1, "out": values[:, 0]}, ValueError, "beta=1 has nothing to scale; pass `c`"),
        ("sum", {"offsets": [0]}, TypeError, "matmul_reduce has no argument 'offsets'"),
    ]:
        with pytest.raises(error, match=message):
            ng.matmul_reduce(A, B, op, **options)
    assert np.isnan(values).all() and (indices == -1).all()
    with pytest.raises(TypeError, match="a is complex64 and b is float16, and matmul_reduce takes real numbers"):
        ng.matmul_reduce(A.astype(C64), B, "sum")
    with pytest.raises(ValueError, match=r"axis=-2 is not among the rows and columns of a product of shape \(5,\)"):
        ng.matmul_reduce(A, B[:, 0], "sum", -2)
    with pytest.raises(ValueError, match="over 1073741824 lines along an axis; split the call"):
        described((2**30 + 1, 8), (4, 8), F16, "sum")


@pytest.mark.parametrize("op", some(["argmin", "largest"], 0))
def test_a_long_stack_of_small_matrices_on_stack(op):
    check_reduce(*operands(6, 9, 5, F32, stacks=((50,), (50,)))[:2], op, -2, kernel="stack")
