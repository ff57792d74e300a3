"""`numbagemm.torch`, against PyTorch's own operators. With no GPU, host tensors go to the emulator."""

import pytest
from support import GPU, without_gpu

torch = pytest.importorskip("torch")
import numbagemm.torch.dense as operators  # noqa: E402
from numbagemm.torch import linear, matmul  # noqa: E402

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.xdist_group("torch")]
PLACE = "cuda" if GPU else "cpu"
SHAPES = [
    ((3, 4), (4, 5)),
    ((4,), (4,)),
    ((4,), (2, 4, 5)),
    ((2, 3, 4), (4,)),
    ((2, 3, 4), (4, 5)),
    ((3, 4), (2, 4, 5)),
    ((2, 1, 3, 4), (3, 4, 5)),
    ((1, 2, 3, 4), (2, 2, 4, 5)),
    ((0, 3, 4), (4, 5)),
    ((3, 0), (0, 5)),
]


def tensors(*shapes, dtype=torch.float32):
    """Of small integers, so that all sums are exact."""
    torch.manual_seed(0)
    made = (torch.randint(-2, 3, (2, *shape), device=PLACE).double() for shape in shapes)
    return [(torch.complex(*x) if dtype.is_complex else x[0]).to(dtype).requires_grad_() for x in made]


def assert_same(ours, theirs, inputs):
    """The result, and every gradient."""
    result, expected = ours(*inputs), theirs(*inputs)
    (weights,), wanted = tensors(result.shape, dtype=result.dtype), [x for x in inputs if x.requires_grad]
    found, expected = ((y, *torch.autograd.grad(y, wanted, weights)) for y in (result, expected))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.complex64, marks=pytest.mark.wide)], ids=str)
@pytest.mark.parametrize("shapes", SHAPES, ids=str)
def test_matmul_and_its_gradients(shapes, dtype):
    assert_same(matmul, torch.matmul, tensors(*shapes, dtype=dtype))


@pytest.mark.parametrize(
    "dtype",
    [torch.float32, *(pytest.param(x, marks=pytest.mark.wide) for x in (torch.bfloat16, torch.cfloat))],
    ids=str,
)
@pytest.mark.parametrize("shape", [(8,), (4, 8), (2, 4, 8), (0, 8)], ids=str)
def test_linear_and_its_gradients(shape, dtype):
    x, weight, bias = tensors(shape, (16, 8), (16,), dtype=dtype)
    for inputs in (x, weight, bias), (x, weight), (x.detach(), weight, bias), (x, weight.detach(), bias.detach()):
        assert_same(linear, torch.nn.functional.linear, inputs)


def test_the_backward_pass_runs_on_our_kernels_and_has_gradients_itself(monkeypatch):
    calls, ours = [], operators._matmul
    monkeypatch.setattr(operators, "_matmul", lambda *args, **options: calls.append(1) or ours(*args, **options))

    def slope(function):
        return lambda x, weight: torch.autograd.grad(function(x, weight).square().sum(), x, create_graph=True)[0]

    linear(*tensors((3, 4), (5, 4))).sum().backward()
    assert len(calls) == 3
    assert_same(slope(linear), slope(torch.nn.functional.linear), tensors((3, 4), (5, 4)))


@pytest.mark.wide
def test_mixed_types_and_autocast():
    (real,), (other,) = tensors((3, 4)), tensors((4, 5), dtype=torch.complex64)
    assert_same(matmul, lambda a, b: a.to(b.dtype) @ b, (real, other))
    with torch.autocast(PLACE, torch.bfloat16):
        assert_same(linear, torch.nn.functional.linear, tensors((2, 4, 8), (16, 8), (16,)))


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.gpu)])
def test_compile_makes_one_graph_for_any_size(backend):
    def network(layer, multiply):
        return lambda x, weight, bias: multiply(layer(x, weight, bias).relu(), weight)

    compiled = torch.compile(network(linear, matmul), fullgraph=True, dynamic=True, backend=backend)
    for rows in 3, 7:
        assert_same(compiled, network(torch.nn.functional.linear, torch.matmul), tensors((2, rows, 8), (5, 8), (5,)))


@pytest.mark.wide
def test_pytorchs_own_checks_of_an_operator():
    for operator, shapes in ("matmul", SHAPES[6]), ("linear", [(2, 3, 4), (5, 4), (5,)]):
        verdicts = torch.library.opcheck(getattr(torch.ops.numbagemm, operator).default, tensors(*shapes))
        assert set(verdicts.values()) == {"SUCCESS"}


def test_bad_arguments():
    x, weight = tensors((3, 4), (5, 4))
    for arguments, error, message in [
        ((x, weight.T), ValueError, r"input has shape \(3, 4\) and weight has shape \(4, 5\)"),
        ((x, weight, x[0]), ValueError, r"bias has shape \(4,\); pass \(5,\)"),
        ((x, [1]), TypeError, "weight is a list; pass a tensor"),
    ]:
        with pytest.raises(error, match=message):
            linear(*arguments)
    with pytest.raises(NotImplementedError, match="input has a forward-mode tangent"):
        torch.func.jvp(lambda x: linear(x, weight), (x,), (x,))


@pytest.mark.wide
def test_a_host_tensor_is_refused_outside_the_emulator():
    run = without_gpu("-c", "import torch, numbagemm.torch as t; t.matmul(torch.ones(2), torch.ones(2))")
    assert "TypeError: a is a torch.strided tensor on cpu; pass a dense one on the GPU" in run.stderr
