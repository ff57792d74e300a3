"""Tensors for exact checks against PyTorch's own operators. With no GPU they are on the host, for the emulator."""

import pytest
from support import GPU

torch = pytest.importorskip("torch")
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode as FlopCounterMode  # noqa: E402

PLACE = "cuda" if GPU else "cpu"


class Seen(TorchDispatchMode):
    """Notes the name and the arguments of each operator that is called."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.calls.append((operator.overloadpacket.__name__, args))
        return operator(*args, **kwargs or {})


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
