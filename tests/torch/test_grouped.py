"""The gradients of `grouped_matmul`, as an operator and as a plain call, against a loop of PyTorch's products."""

import itertools
import math

import numpy as np
import pytest
from support import some
from torch_cases import PLACE, FlopCounterMode, tensors, torch

import numbagemm as ng
from numbagemm.torch import grouped_matmul

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.xdist_group("torch")]
ROWS, OFFSETS = 12, [1, 4, 4, 10]
BOTH = pytest.mark.parametrize("ours", [grouped_matmul, ng.grouped_matmul], ids=["operator", "plain"])


def on_device(offsets):
    return torch.tensor(offsets, device=PLACE, dtype=torch.int32)


def loop(a, b, offsets, transpose_b=False, bias=None, alpha=1):
    """In float64 or complex128."""
    wide = torch.complex128 if a.is_complex() or b.is_complex() else torch.float64
    a, b = a.to(wide), (b.mT if transpose_b else b).to(wide)
    out = a.new_zeros(len(a), b.shape[2])
    biases = (out if bias is None else bias).to(wide).expand(len(b), *out.shape).clone()
    for group, (i, j) in enumerate(itertools.pairwise(offsets)):
        out[i:j] = alpha * a[i:j] @ b[group] + biases[group, i:j]
    return out


def assert_same(result, expected, inputs):
    """The result and every gradient, each of which is rounded once."""
    (weights,), inputs = tensors(result.shape, dtype=result.dtype), [x for x in inputs if x.requires_grad]
    found, wanted = ((y, *torch.autograd.grad(y, inputs, weights)) for y in (result, expected.to(result.dtype)))
    torch.testing.assert_close(found, wanted, rtol=0, atol=0, equal_nan=True)
    return found[1:]


@BOTH
@pytest.mark.parametrize(
    "dtype",
    some([torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.cfloat, torch.cdouble], 0),
    ids=str,
)
def test_the_gradient_of_the_weights_lies_as_they_do(ours, dtype):
    a, b, rows, bias = tensors((ROWS, 8), (3, 8, 16), (3, 16, 8), (3, 1, 16), dtype=dtype)
    for weights, flip in (b, False), (rows, True), (rows.mT, False):
        options = {"transpose_b": flip, "bias": bias}
        results = ours(a, weights, on_device(OFFSETS), **options), loop(a, weights, OFFSETS, **options)
        assert assert_same(*results, (a, weights, bias))[1].stride() == weights.stride()


@BOTH
@pytest.mark.parametrize("shape", some([((16,),), ((3, ROWS, 1),), ((),), ((ROWS, 1),), ((3, 1, 1),)], 0, 1), ids=str)
def test_each_shape_of_bias(ours, shape):
    a, b, bias = inputs = tensors((ROWS, 8), (3, 8, 16), shape)
    assert_same(ours(a, b, OFFSETS, bias=bias), loop(a, b, OFFSETS, bias=bias), inputs)


@BOTH
def test_only_one_input_needs_a_gradient(ours):
    for kept in range(3):
        a, b, bias = inputs = [x.requires_grad_(i == kept) for i, x in enumerate(tensors((ROWS, 8), (3, 8, 16), (16,)))]
        assert_same(ours(a, b, OFFSETS, bias=bias), loop(a, b, OFFSETS, bias=bias), inputs)


@BOTH
@pytest.mark.parametrize("dtype", some([torch.float32, torch.bfloat16], 0), ids=str)
def test_a_nan_stays_in_its_group_and_bad_offsets_are_held_in_order(ours, dtype):
    a, b, bias = inputs = tensors((ROWS, 8), (3, 8, 16), (3, 1, 16), dtype=dtype)
    grad = torch.ones(ROWS, 16, device=PLACE, dtype=dtype)
    a.data[[0, 3, 10]] = grad[[0, 3, 10]] = math.nan
    results = ours(a, b, on_device([1, 4, -7, 10]), bias=bias), loop(a, b, OFFSETS, bias=bias).to(dtype)
    found, expected = (torch.autograd.grad(y, inputs, grad) for y in results)
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)
    assert found[1][1:].isfinite().all() and not found[0][[0, 10, 11]].any()


@BOTH
@pytest.mark.parametrize("dtype", some([torch.float32, torch.cfloat], 0), ids=str)
def test_the_gradients_have_gradients(ours, dtype):
    a, b, bias = inputs = tensors((ROWS, 8), (3, 16, 8), (16,), dtype=dtype)

    def slopes(function):
        y = function(a, b, OFFSETS, transpose_b=True, bias=bias)
        return torch.cat([x.flatten() for x in torch.autograd.grad(y, inputs, y, create_graph=True)])

    assert_same(slopes(ours), slopes(loop), inputs)


@pytest.mark.wide
@BOTH
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_empty_operands(ours, dtype):
    for rows, k, n, offsets in (0, 8, 16, [0, 0, 0]), (4, 0, 16, [0, 1, 4]), (4, 8, 0, [0, 1, 4]), (4, 8, 16, [2]):
        a, b, bias = inputs = tensors((rows, k), (len(offsets) - 1, k, n), (n,), dtype=dtype)
        expected = loop(a, b, offsets, bias=bias) + 0 * sum(x.sum() for x in inputs)
        assert_same(ours(a, b, offsets, bias=bias), expected, inputs)


@pytest.mark.wide
@BOTH
def test_mixed_types(ours):
    for first, second, out_dtype in [
        (torch.float32, torch.cfloat, None),
        (torch.bfloat16, torch.bfloat16, torch.float32),
        (torch.float8_e4m3fn, torch.bfloat16, None),
    ]:
        a, b = inputs = *tensors((ROWS, 8), dtype=first), *tensors((3, 8, 16), dtype=second)
        a.requires_grad_(first.itemsize > 1)
        assert_same(ours(a, b, OFFSETS, out_dtype=out_dtype), loop(a, b, OFFSETS), inputs)


@pytest.mark.wide
def test_a_plain_call_with_alpha_a_transpose_and_offsets_that_then_change():
    a, b, bias = inputs = tensors((8, ROWS), (3, 8, 16), (16,))
    result = ng.grouped_matmul(a, b, offsets := np.array(OFFSETS), transpose_a=True, alpha=2, bias=bias)
    offsets[:] = 0
    assert_same(result, loop(a.T, b, OFFSETS, bias=bias, alpha=2), inputs)


@BOTH
def test_backward_raises_if_the_offsets_have_changed(ours):
    result = ours(*tensors((ROWS, 8), (3, 8, 16)), offsets := on_device(OFFSETS))
    offsets.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


@pytest.mark.wide
def test_autocast():
    a, b, bias = inputs = tensors((ROWS, 8), (3, 8, 16), (16,))
    with torch.autocast(PLACE, torch.bfloat16):
        result = grouped_matmul(a, b, OFFSETS, bias=bias)
    assert result.dtype == torch.bfloat16
    assert_same(result, loop(a, b, OFFSETS, bias=bias), inputs)


@pytest.mark.wide
def test_float32_follows_pytorchs_precision(launches, precision_setting):
    a, b = tensors((ROWS, 8), (3, 8, 16))
    for setting, precision, fast in ("high", None, True), ("highest", None, False), ("high", "full", False):
        launches.clear(), precision_setting(setting)
        grouped_matmul(a, b, on_device(OFFSETS), precision=precision).sum().backward()
        assert [call.problem.fast for call in launches] == [fast] * 3


def test_the_flops_are_counted():
    with FlopCounterMode(display=False) as counter:
        grouped_matmul(*tensors((ROWS, 8), (3, 8, 16)), OFFSETS).sum().backward()
    assert counter.get_total_flops() == 3 * 2 * ROWS * 8 * 16


def test_a_second_step_takes_the_quick_path(runs):
    for rows in ROWS, ROWS + 4:
        runs.clear()
        grouped_matmul(*tensors((rows, 8), (3, 8, 16)), on_device(OFFSETS)).sum().backward()
    assert not runs


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("given", some([on_device, list], 0))
def test_compile_makes_one_graph_for_any_rows_and_offsets(backend, given):
    def layer(a, b, offsets, bias):
        return grouped_matmul(a, b, offsets, transpose_b=True, bias=bias).relu()

    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend=backend)
    for rows, offsets, stance in (ROWS, [2, 5, 6, 11], "default"), (20, [3, 7, 9, 19], "fail_on_recompile"):
        a, b, bias = inputs = tensors((rows, 8), (3, 16, 8), (3, 1, 16))
        with torch.compiler.set_stance(stance):
            assert_same(compiled(a, b, given(offsets), bias), loop(a, b, offsets, True, bias).relu(), inputs)


@pytest.mark.wide
def test_pytorchs_own_checks_of_an_operator():
    (a, b, bias, grad), offsets = tensors((ROWS, 8), (3, 8, 16), (16,), (16, ROWS)), on_device(OFFSETS)
    for operator, arguments in [
        ("grouped_matmul", (a, b, offsets, None, None, None, False, None, None)),
        ("grouped_matmul", (a, b.detach().mT.requires_grad_(), offsets, bias, None, None, True, torch.float64, "full")),
        ("grouped_gradient", (a, b, offsets, None, None)),
        ("grouped_gradient", (grad, a, offsets, None, None)),
    ]:
        verdicts = torch.library.opcheck(getattr(torch.ops.numbagemm, operator).default, arguments)
        assert set(verdicts.values()) == {"SUCCESS"}


def test_bad_arguments():
    a, b = tensors((ROWS, 8), (3, 8, 16))
    for changed, error, message in [
        ({"offsets": [0, 5, 4, 9]}, ValueError, r"offsets\[2\] is 4; pass offsets that never decrease"),
        ({"offsets": on_device([4, 8, 12])}, ValueError, r"offsets has shape \(3,\), and b has 3 groups"),
        ({"offsets": [0.0, 1.0, 2.0, 3.0]}, TypeError, "offsets is float32; pass integers"),
        ({"offsets": 3}, TypeError, "offsets is a int; pass a tensor"),
        ({"b": b[0]}, ValueError, r"pass \(rows, K\) and \(groups, K, N\)"),
        ({"out_dtype": "float32"}, TypeError, "out_dtype='float32' is not a type of PyTorch's"),
        ({"precision": "high"}, ValueError, "precision='high' is unknown"),
    ]:
        with pytest.raises(error, match=message):
            grouped_matmul(**{"a": a, "b": b, "offsets": OFFSETS} | changed)
