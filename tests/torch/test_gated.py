"""The operator `gated_linear`, against PyTorch's own."""

import pytest
from support import some
from torch_cases import PLACE, FlopCounterMode, assert_same, tensors, torch

from numbagemm.torch import gated_linear
from numbagemm.torch.dense import ACTIVATIONS

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.xdist_group("torch")]
SHAPES = (2, 3, 8), (16, 8), (16, 8)


def reglu(x, weight, gate):
    return (x @ gate.T).relu() * (x @ weight.T)


def ours(x, weight, gate):
    return gated_linear(x, weight, gate, "relu")


@pytest.mark.hopper
@pytest.mark.parametrize("activation", some(["silu", None, "gelu", "gelu_tanh", "relu"], 0))
def test_with_no_gradient_it_is_one_product(activation, launches):
    x, both = tensors((2, 3, 16), (64, 16), dtype=torch.bfloat16)
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        result = gated_linear(x, both[:32], both[32:], activation)
    values, gates = (x.double() @ both.double().T).chunk(2, -1)
    expected = ACTIVATIONS.get(activation, torch.positive)(gates) * values
    torch.testing.assert_close(result.double(), expected, rtol=2**-8, atol=1e-3)
    assert [len(call.job.launches(call.device.chip).launches) for call in launches] == [1]
    assert counter.get_total_flops() == 2 * 6 * 64 * 16


def test_gradients():
    assert_same(ours, reglu, tensors(*SHAPES))


def test_gradients_that_were_not_foreseen():
    """The one weight in both places gets both gradients."""
    x, weight, _ = tensors(*SHAPES)
    operator = torch.ops.numbagemm.gated_linear
    assert_same(lambda x, w: operator(x, w, w, "relu"), lambda x, w: reglu(x, w, w), (x, weight))


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.gpu)])
def test_compile_makes_one_graph(backend):
    compiled, inputs = torch.compile(ours, fullgraph=True, dynamic=True, backend=backend), tensors(*SHAPES)
    assert_same(compiled, reglu, inputs)
    with torch.no_grad():
        assert compiled(*inputs).equal(reglu(*inputs))


@pytest.mark.wide
def test_autocast_and_pytorchs_own_checks():
    with torch.autocast(PLACE, torch.bfloat16), torch.no_grad():
        assert gated_linear(*tensors(*SHAPES)).dtype == torch.bfloat16
    verdicts = torch.library.opcheck(torch.ops.numbagemm.gated_linear.default, (*tensors(*SHAPES), "relu"))
    assert set(verdicts.values()) == {"SUCCESS"}


def test_bad_arguments():
    x, weight, gate = (x.detach() for x in tensors(*SHAPES))
    for arguments, error, message in [
        ((x, weight, gate[:8]), ValueError, r"gate is torch.float32 of shape \(8, 8\), and weight is .* \(16, 8\)"),
        ((x, weight.T, gate.T), ValueError, r"input has shape \(2, 3, 8\) and weight has shape \(8, 16\)"),
        ((x, weight, gate, "swish"), ValueError, "activation='swish' is unknown"),
        ((x.int(), weight.int(), gate.int()), TypeError, "input is torch.int32, and a gate is for real floats"),
        ((x, weight, None), TypeError, "gate is a NoneType; pass a tensor"),
    ]:
        with pytest.raises(error, match=message):
            gated_linear(*arguments)
