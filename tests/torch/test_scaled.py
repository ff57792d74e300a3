"""The operators that have no gradient: `quantize`, `scaled_matmul`, and `grouped_matmul` with a scale."""

import itertools
import runpy

import pytest
from support import GPU, example, some
from torch_cases import PLACE, FlopCounterMode, torch

import numbagemm as ng
from numbagemm.torch import grouped_matmul, quantize, scaled_matmul

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.xdist_group("torch")]
E4M3 = torch.float8_e4m3fn
BACKENDS = ["aot_eager", pytest.param("inductor", marks=pytest.mark.gpu)]


def whole(*shape, dtype=torch.float32):
    """Integers from 1 to 4, so that all sums are exact."""
    return torch.randint(1, 5, shape, generator=torch.Generator().manual_seed(sum(shape))).to(PLACE, dtype)


def spread(scale, x):
    """A scale for each element of `x`."""
    scale = torch.as_tensor(scale, device=PLACE, dtype=torch.float64)
    for axis in range(-min(scale.ndim, 2), 0):
        if scale.shape[axis] not in (1, x.shape[axis]):
            scale = scale.repeat_interleave(128, axis).narrow(axis, 0, x.shape[axis])
    return scale * x.double()


def assert_fake_is_real(function, *arguments):
    def layouts(results):
        return [(x.shape, x.dtype, x.stride()) for x in (results if type(results) is tuple else [results])]

    with torch._subclasses.FakeTensorMode() as mode:
        fake = function(*(mode.from_tensor(x) if torch.is_tensor(x) else x for x in arguments))
    assert layouts(fake) == layouts(function(*arguments))


SCALES = {"blocks": [(5, 2), (2, 2)], "numbers": None, "tensors": [(), (1, 1)], "rows": [(5, 1), (144, 1)]}


@pytest.mark.parametrize("name", some(SCALES, 0))
def test_scaled_matmul_ignores_autocast(name):
    a, w, bias = whole(5, 256, dtype=E4M3), whole(144, 256, dtype=E4M3), -whole(144) * 2000
    scales = [whole(*shape) for shape in SCALES[name]] if SCALES[name] else [2, 0.5]
    with torch.autocast(PLACE, torch.float16), FlopCounterMode(display=False) as counter:
        result = scaled_matmul(a, w, *scales, transpose_b=True, bias=bias, activation="relu")
    exact = spread(scales[0], a) @ spread(scales[1], w).T + bias
    assert result.dtype == torch.bfloat16 and torch.equal(result, exact.relu().bfloat16())
    assert counter.get_total_flops() == 2 * 5 * 144 * 256


@pytest.mark.wide
def test_the_fake_results_of_products():
    for dtype, out_dtype in (E4M3, None), (E4M3, torch.float32), (torch.int8, None):
        a, b = whole(2, 16, 5, dtype=dtype), whole(16, 32, dtype=dtype)
        assert_fake_is_real(lambda *x, o=out_dtype: scaled_matmul(*x, transpose_a=True, out_dtype=o), a, b, 2, 3)
        for scale, rows in itertools.product((None, 2), (0, 5)):
            options = {"scale_a": scale, "out_dtype": out_dtype}
            assert_fake_is_real(lambda *x, o=options: grouped_matmul(*x, **o), a[0].T[:rows], b[None], [0, rows])
    assert_fake_is_real(scaled_matmul, whole(16), whole(2, 16, 8), None, None)
    assert_fake_is_real(scaled_matmul, whole(16, 16, dtype=torch.int8), whole(16, 16, dtype=torch.int8), None, None)


@pytest.mark.parametrize(
    "block", some([((1, 128),), (None,), ((128, 128),), ((1, None),), ((None, None),)], 0), ids=str
)
def test_quantize_gives_what_the_plain_call_does_and_so_does_its_fake(block):
    x = whole(2, 6, 256)
    views = [x, x[0], x[:, :1], x[:0]]
    views += [x.mT, x.mT[..., :1], x[:, :0], x[..., ::2], x.permute(2, 0, 1), x[:, :1].expand_as(x)] * bool(
        GPU or not block
    )
    for view in views:
        for found, expected in zip(quantize(view, E4M3, block), ng.quantize(view, E4M3, block), strict=True):
            assert torch.equal(found.float(), expected.float())
        assert_fake_is_real(quantize, view, E4M3, block)


def layer(x, w, factor):
    (x8, x_scales), (w8, w_scales) = quantize(x, E4M3, (1, 128)), quantize(w, E4M3, (128, 128))
    return scaled_matmul(x8, w8, x_scales, w_scales, transpose_b=True), scaled_matmul(x, w.T, factor, None)


@pytest.mark.wide
@pytest.mark.parametrize("backend", BACKENDS)
def test_compile_makes_one_graph_for_any_rows_and_numbers(backend):
    torch.compiler.reset()
    compiled, w = torch.compile(layer, fullgraph=True, dynamic=True, backend=backend), whole(144, 256)
    for rows, factor, stance in (5, 0.5, "default"), (9, 0.25, "fail_on_recompile"):
        with torch.compiler.set_stance(stance):
            in_fp8, scaled = compiled(x := whole(rows, 256), w, factor)
        exact = x.double() @ w.double().T
        assert torch.equal(in_fp8, layer(x, w, factor)[0]) and torch.equal(scaled.double(), factor * exact)
        torch.testing.assert_close(in_fp8.double(), exact, rtol=0.05, atol=0)


@pytest.mark.skipif(bool(GPU), reason="test_docs.py runs it on a GPU")
def test_the_example_in_the_emulator(tmp_path, capsys):
    runpy.run_path(str(example("docs/experts.md", tmp_path)))
    assert capsys.readouterr().out == "24 True\n40 True\n"


NO_GRADIENT = {
    "`quantize`": lambda x, w: quantize(x, E4M3, (1, 128))[1],
    "`quantize` has": lambda x, w: quantize(x, E4M3, (1, 128))[0].float(),
    "`scaled_matmul`": lambda x, w: scaled_matmul(x, w, 2.0, 1),
    "`scaled_matmul` has": lambda x, w: scaled_matmul(w, w, x[:, :1], 1),
    "`grouped_matmul` with a scale": lambda x, w: grouped_matmul(w, x[None], [0, 8], scale_b=2.0),
}


@pytest.mark.parametrize("backend", [None, *BACKENDS])
@pytest.mark.parametrize("message", some(NO_GRADIENT, 0, 1))
def test_forward_works_and_backward_raises(message, backend):
    def loss(x, w):
        return x.sum() + NO_GRADIENT[message](x, w).sum()

    torch.compiler.reset()
    x, w = whole(8, 8).requires_grad_(), whole(8, 8)
    result = (torch.compile(loss, fullgraph=True, dynamic=True, backend=backend) if backend else loss)(x, w)
    torch.testing.assert_close(result, loss(x.detach(), w))
    with pytest.raises(RuntimeError, match=f"{message}.* no gradient, and backward has reached it"):
        result.backward()


@pytest.mark.wide
def test_pytorchs_own_checks_of_an_operator():
    x, w, scale, offsets = whole(6, 16), whole(16, 8), whole(6, 1), torch.tensor([0, 6], device=PLACE)
    for operator, arguments in [
        ("quantize", (x, E4M3, False, None, None)),
        ("quantize", (x.T, E4M3, True, 1, None)),
        ("scaled_matmul", (x, w, scale, None, None, False, False, "silu", None, "full")),
        ("scaled_matmul", (x.to(E4M3), w.to(E4M3), scale, None, None, False, False, None, None, "fast")),
        ("grouped_matmul", (x, w[None], offsets, None, scale, None, False, None, None)),
    ]:
        checks = ["test_autograd_registration", "test_faketensor", "test_aot_dispatch_dynamic"]
        checks += ["test_schema"] * (arguments[0].dtype != E4M3)  # it compares inputs with `allclose`, which lacks FP8
        verdicts = torch.library.opcheck(getattr(torch.ops.numbagemm, operator).default, arguments, test_utils=checks)
        assert set(verdicts.values()) == {"SUCCESS"}


def test_bad_arguments():
    x = whole(8, 8)
    for call, error, message in [
        (lambda: quantize(x, E4M3, 128), TypeError, "block=128 is not a shape"),
        (lambda: quantize(x, E4M3, (0, 128)), ValueError, r"block\[0\]=0 is out of range"),
        (lambda: quantize(x, torch.float16), TypeError, "dtype=float16 is not FP8"),
        (lambda: quantize(x, "float8_e4m3fn"), TypeError, "pass a `torch.dtype`"),
        (lambda: scaled_matmul(x, x, [1], 1), TypeError, "scale_a is a list; pass a tensor"),
        (lambda: scaled_matmul(x, x, 1, x[0]), ValueError, r"scale_b has shape \(8,\)"),
        (lambda: scaled_matmul(x, x, 1, 1, activation="tanh"), ValueError, "activation='tanh' is unknown"),
    ]:
        with pytest.raises(error, match=message):
            call()
