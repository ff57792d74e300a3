"""The operator `linear_cross_entropy`, against PyTorch's own in float64."""

import pytest
from support import some
from torch_cases import PLACE, FlopCounterMode, torch

from numbagemm.torch import cross_entropy, linear_cross_entropy

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.xdist_group("torch")]


def theirs(x, weight, target, bias=None, **options):
    logits = torch.nn.functional.linear(x, weight, bias).reshape(-1, len(weight))
    loss = torch.nn.functional.cross_entropy(logits, target.flatten(), **options)
    return loss.reshape(target.shape) if loss.ndim else loss


def inputs(rows=(2, 9), classes=600, width=32, dtype=torch.float64, spread=1):
    torch.manual_seed(0)
    x, weight, bias = (torch.randn(shape, device=PLACE) for shape in ((*rows, width), (classes, width), (classes,)))
    target = torch.randint(classes, rows, device=PLACE)
    target.view(-1)[1::4] = -100
    x, weight, bias = (y.to(dtype).requires_grad_() for y in (x, weight * spread, bias))
    return x, weight, target, bias


def outcome(function, tensors, **options):
    loss = function(*tensors, **options)
    grad = torch.linspace(0.5, 2, loss.numel(), device=PLACE).reshape(loss.shape)
    wanted = [x for x in tensors if x.requires_grad]
    return loss, *torch.autograd.grad(loss, wanted, grad.to(loss.dtype))


def widened(tensors):
    return [x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x for x in tensors]


@pytest.fixture(autouse=True)
def in_parts(monkeypatch):
    monkeypatch.setattr(cross_entropy, "FEWEST_LOGITS", 0)


def test_the_loss_and_its_gradients_under_each_reduction():
    tensors = inputs()
    for reduction in "mean", "sum", "none":
        found, expected = (outcome(f, tensors, reduction=reduction) for f in (linear_cross_entropy, theirs))
        torch.testing.assert_close(found, expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize(
    ("dtype", "spread"), some([(torch.bfloat16, 0.5), (torch.bfloat16, 30), (torch.float16, 1)], 0)
)
def test_16_bits_are_no_less_accurate_than_pytorchs(dtype, spread):
    """The widest spread gives losses of hundreds."""
    tensors = inputs((70,), dtype=dtype, spread=spread)[:3]
    exact, found, rival = (
        outcome(theirs, widened(tensors)),
        outcome(linear_cross_entropy, tensors),
        outcome(theirs, tensors),
    )
    assert [x.dtype for x in found] == [torch.float32, dtype, dtype]
    for right, ours, pytorchs in zip(exact, found, rival, strict=True):
        assert (ours - right).norm() <= (pytorchs - right).norm()


@pytest.mark.wide
@pytest.mark.parametrize("frozen", [0, 1, 3])
def test_float32_with_a_frozen_tensor_and_masked_classes(frozen, launches):
    tensors = inputs(classes=300, dtype=torch.float32)
    tensors[frozen].requires_grad_(False)
    tensors[2].clamp_(max=200)
    tensors[3].data[250:] = -torch.inf
    found, expected = outcome(linear_cross_entropy, tensors), outcome(theirs, widened(tensors))
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-6, check_dtype=False)
    assert len(launches) == 2 + 2 * 3


def test_ignored_targets_and_no_rows():
    x, weight, target, bias = inputs()
    for tensors, options in [
        ((x, weight, target.clamp(min=0), bias), {"ignore_index": 0}),
        ((x, weight, torch.full_like(target, -100), bias), {}),
        ((x[:, :0], weight, target[:, :0], bias), {"reduction": "sum"}),
        ((x[0, 0], weight, target[0, 0], bias), {"reduction": "none"}),
    ]:
        found, expected = (outcome(f, tensors, **options) for f in (linear_cross_entropy, theirs))
        torch.testing.assert_close(found, expected, rtol=1e-12, atol=1e-12, equal_nan=True)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.gpu)])
def test_compile_makes_one_graph_for_any_size(backend):
    compiled = torch.compile(linear_cross_entropy, fullgraph=True, dynamic=True, backend=backend)
    for rows in 9, 11:
        torch.testing.assert_close(outcome(compiled, inputs((2, rows))), outcome(theirs, inputs((2, rows))))


def test_flops_are_counted_and_a_second_derivative_raises():
    x, weight, target, bias = inputs()
    with FlopCounterMode(display=False) as counter:
        linear_cross_entropy(x, weight, target, bias).backward()
    assert counter.get_total_flops() == 4 * 2 * x.numel() * len(weight)
    (slope,) = torch.autograd.grad(linear_cross_entropy(x, weight, target, bias), x, create_graph=True)
    with pytest.raises(RuntimeError, match="the backward pass of `linear_cross_entropy` has no gradient"):
        slope.sum().backward()


@pytest.mark.gpu
def test_it_never_holds_all_the_logits():
    tensors = inputs((4096,), 32000, 64, torch.bfloat16)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    outcome(linear_cross_entropy, tensors)
    assert torch.cuda.max_memory_allocated() - before < 4096 * 32000 * 2 / 4


@pytest.mark.wide
def test_autocast():
    tensors = inputs(dtype=torch.float32)
    with torch.autocast(PLACE, torch.bfloat16):
        found = outcome(linear_cross_entropy, tensors)
    torch.testing.assert_close(found, outcome(theirs, tensors), rtol=0.05, atol=0.01)


def test_bad_arguments():
    x, weight, target, _ = inputs()
    for arguments, options, error, message in [
        ((x, weight, target.int()), {}, TypeError, "target is torch.int32; pass the classes as int64"),
        ((x, weight, target[0]), {}, ValueError, r"target has shape \(9,\) and input .* in shape \(2, 9\)"),
        ((x, weight.T, target), {}, ValueError, r"weight has shape \(32, 600\)"),
        ((x, weight.float(), target), {}, TypeError, "input is torch.float64 and weight is torch.float32"),
        ((x, weight[:0], target), {}, ValueError, "pass at least one class"),
        ((x, weight, target), {"reduction": "max"}, ValueError, "reduction='max' is unknown; use 'mean', "),
    ]:
        with pytest.raises(error, match=message):
            linear_cross_entropy(*arguments, **options)
