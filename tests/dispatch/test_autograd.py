"""What autograd makes of plain calls on tensors. With no GPU, host tensors go to the emulator."""

import gc
import weakref

import pytest
from support import GPU, some

torch = pytest.importorskip("torch")
import numbagemm as ng  # noqa: E402

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.xdist_group("torch")]
PLACE = "cuda" if GPU else "cpu"
NO_GRADIENT, STALE = "numbagemm has a gradient only for", "modified by an inplace operation"


def tensors(*shapes, dtype=torch.float32, grad=True):
    torch.manual_seed(0)
    made = (torch.randint(-2, 3, (2, *shape), device=PLACE).double() for shape in shapes)
    return [(torch.complex(*x) if dtype.is_complex else x[0]).to(dtype).requires_grad_(grad) for x in made]


def assert_same_gradients(result, expected, inputs):
    (weights,) = tensors(result.shape, dtype=result.dtype, grad=False)
    found, expected = ((y, *torch.autograd.grad(y, inputs, weights)) for y in (result, expected))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_no_term_is_missing_even_after_the_same_call_under_no_grad():
    x, w = tensors((4, 4), (4, 4))
    for product in ng.matmul, ng.plan(x, w):
        with torch.no_grad():
            assert not product(x, w).requires_grad
        assert_same_gradients(x + product(x, w), x + x @ w, (x, w))


@pytest.mark.parametrize(
    ("shapes", "flips", "dtype"),
    some(
        [
            ([(4, 3), (5, 4), (3, 1), (5,)], (True, True), torch.float32),
            ([(2, 3, 4), (5, 4), (2, 3, 5), (2, 3, 1)], (False, True), torch.float32),
            ([(4, 3), (2, 1, 4, 5), (), (1, 5)], (True, False), torch.float32),
            ([(4,), (2, 4, 5), (5,), (5,)], (False, False), torch.float32),
            ([(4, 3), (4,), (3,), (3, 1)], (True, False), torch.float32),
            ([(3, 4), (5, 4), (3, 5), (5,)], (False, True), torch.complex64),
            ([(3, 8), (8, 8), (3, 8), (8,)], (False, True), torch.bfloat16),
        ],
        0,
    ),
    ids=str,
)
def test_transposes_alpha_c_and_bias(shapes, flips, dtype):
    a, b, c, bias = inputs = tensors(*shapes, dtype=dtype)
    alpha, beta = (2 - 1j, 1j) if dtype.is_complex else (2, -1)
    result = ng.matmul(a, b, transpose_a=flips[0], transpose_b=flips[1], alpha=alpha, beta=beta, c=c, bias=bias)
    expected = alpha * ((a.mT if flips[0] else a) @ (b.mT if flips[1] else b)) + beta * c
    assert_same_gradients(result, expected + (bias[:, 0] if b.ndim == 1 else bias), inputs)


def test_a_gradient_has_a_gradient():
    x, w = tensors((4, 4), (4, 4))
    slopes = (torch.autograd.grad(f(x, w).square().sum(), x, create_graph=True)[0] for f in (ng.matmul, torch.matmul))
    assert_same_gradients(*slopes, (x, w))


OTHERS = {
    "out": lambda x, w: ng.matmul(x, w, torch.empty_like(x)),
    "a view as out": lambda x, w: (ng.matmul(x, w, (both := x.new_zeros(2, 4, 4))[1]), both.sum(0))[1],
    "one of several views": lambda x, w: torch.stack([ng.matmul(x, w, out) for out in x.new_empty(2, 4, 4)]),
    "a parameter as out": lambda x, w: ng.matmul(x, w, torch.nn.Parameter(torch.empty_like(x))),
    "part of an activation": lambda x, w: ng.matmul(x.detach()[:2], w.detach(), (2 * x)[:2]),
    "a NumPy operand": lambda x, w: ng.matmul(x, w.detach().cpu().numpy()),
    "relu": lambda x, w: ng.matmul(x, w, epilogue="relu"),
    "a scale": lambda x, w: ng.matmul(x.detach(), w.detach(), scale_a=x[:, :1]),
    "groups with c": lambda x, w: ng.grouped_matmul(x, w[None], [0, 4], c=x),
    "quantize": lambda x, w: ng.quantize(x, torch.float8_e4m3fn, (1, None))[1],
    "spectral": lambda x, w: ng.spectral.contract(w.double(), x.double().view(1, 2, 2, 4), 3),
}


@pytest.mark.parametrize("name", some(OTHERS, *range(6)))
def test_for_other_options_forward_works_and_backward_raises(name):
    x, w = tensors((4, 4), (4, 4))
    with torch.no_grad():
        expected = OTHERS[name](x, w)
    result = OTHERS[name](x, w)
    assert torch.equal(result, expected)
    with pytest.raises(RuntimeError, match=NO_GRADIENT):
        (x.sum() + result.sum()).backward()


def test_inference_tensors_still_multiply():
    with torch.inference_mode():
        x, out = tensors((4, 4), (4, 4), grad=False)
    (w,) = tensors((4, 4))
    assert torch.equal(ng.matmul(x, w), x @ w.detach()) and torch.equal(ng.matmul(x, w, out), x @ w.detach())


def test_a_step_of_descent_may_update_a_parameter():
    (w,), (g, x) = tensors((4, 4)), tensors((4, 4), (4, 4), grad=False)
    expected = w.detach() - g @ x
    assert torch.equal(ng.matmul(g, x, w, alpha=-1, beta=1), expected) and w.is_leaf
    w.sum().backward()
    assert (w.grad == 1).all()


STEPS = {
    "whole": lambda x, w, out: ng.matmul(x, w, out[0]),
    "changed in between": lambda x, w, out: ng.matmul(x, w, out[0]).relu_(),
    "a view": lambda x, w, out: ng.matmul(x, w, out[1][:4]),
    "two views in turn": lambda x, w, out: [ng.matmul(x, w, half) for half in out[1].chunk(2)],
    "groups": lambda x, w, out: ng.grouped_matmul(x, w[None], [0, 4], out[0]),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_buffer_that_a_loop_overwrites_keeps_no_earlier_activation(name):
    (w,), buffers, saved = tensors((4, 4)), tensors((4, 4), (8, 4), grad=False), []
    buffers = [x.clone() for x in buffers]
    for _ in range(3):
        x = torch.ones_like(w)
        saved.append(weakref.ref(x.untyped_storage()))
        STEPS[name](x * w, w, buffers)
    del x
    gc.collect()
    assert [reference() is None for reference in saved] == [True, True, False]


def test_rows_that_a_later_call_leaves_still_raise():
    (w,), (x, frozen, out) = tensors((1, 4, 4)), tensors((4, 4), (1, 4, 4), (4, 4), grad=False)
    ng.grouped_matmul(x, w, [0, 2], out), ng.grouped_matmul(x, frozen, [2, 4], out)
    with pytest.raises(RuntimeError, match=NO_GRADIENT):
        torch.autograd.grad(out.sum() + w.sum(), w)


def test_the_other_views_of_a_buffer_stay_usable():
    x, w = tensors((4, 4), (4, 4))
    with torch.no_grad():
        sliced = (both := x.new_ones(8, 4))[:4], both[4:]
    for first, second in x.new_ones(2, 4, 4).unbind(), (w.repeat(2, 1) * 0 + 1).chunk(2), sliced:
        ng.matmul(x, w, first)
        assert torch.equal(first + second, x @ w + 1) and torch.equal(ng.matmul(first, w, second), x @ w @ w)
    first, second = (both := torch.ones_like(x)).chunk(2)
    assert torch.equal(ng.matmul(x, w, both), torch.cat([first, second]))


def test_a_leaf_that_is_a_view_may_be_out():
    (x, w), out = tensors((4, 4), (4, 4)), torch.zeros(8, 4, device=PLACE).chunk(2)[1].requires_grad_()
    assert torch.equal(ng.matmul(x, w, out), x @ w) and out.is_leaf and out.requires_grad


def keeping(x, at, kept, gate):
    kept[at.row, at.col] = x
    return x * gate[at.row, at.col]


def as_field(x):
    return x.view(1, 2, 2, 4)


WRITES = {
    "out": lambda a, x, spare, plan: ng.matmul(a, a, x),
    "a plan's out": lambda a, x, spare, plan: plan(a, a, x),
    "epilogue_args": lambda a, x, spare, plan: ng.matmul(a, a, spare, epilogue=keeping, epilogue_args=(x, a)),
    "amax": lambda a, x, spare, plan: ng.matmul(a, a, spare, amax=x[0, :1]),
    "groups": lambda a, x, spare, plan: ng.grouped_matmul(a, a[None], [0, 4], x),
    "spectral": lambda a, x, spare, plan: ng.spectral.contract(a, as_field(a), 3, as_field(x)),
}


@pytest.mark.parametrize("name", some(WRITES, 0, 1, 2))
def test_backward_sees_each_write_and_no_read(name):
    dtype = torch.float64 if name == "spectral" else torch.float32
    (w,), (a, x, spare) = tensors((4, 4), dtype=dtype), tensors(*[(4, 4)] * 3, dtype=dtype, grad=False)
    plan = ng.plan(a, a, x)
    for _ in range(3):  # a repeated call takes a quicker path
        written, read = (w * x).sum(), (w * a).sum()
        WRITES[name](a, x, spare, plan)
        read.backward()
        with pytest.raises(RuntimeError, match=STALE):
            written.backward()


def test_a_tangent_is_not_dropped():
    x, out = tensors((4, 4), (4, 4), grad=False)
    with torch.autograd.forward_ad.dual_level():
        ng.matmul(x, x, out)
        with pytest.raises(NotImplementedError, match="a has a forward-mode tangent"):
            ng.matmul(torch.autograd.forward_ad.make_dual(x, x), x, out)
