"""A shortcut that was made for a symmetric product serves no other, and the reverse."""

import itertools

import pytest
from torch_cases import assert_same, tensors, torch

import numbagemm as ng
from numbagemm.dispatch.dispatcher import SHORTCUTS
from numbagemm.torch import enable, linear, matmul

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.xdist_group("torch")]

PRODUCTS = {
    "ng.matmul": lambda x, y: ng.matmul(x, y.mH),
    "matmul": lambda x, y: matmul(x, y.mH),
    "linear": lambda x, y: linear(x, y.conj()),
    "mm": lambda x, y: x @ y.mH,
    "mm into out": lambda x, y: torch.mm(x, y.mH, out=x.new_empty(7, 7)),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_calls_that_differ_only_in_an_address(name, launches):
    x, y = (each.detach() for each in tensors((7, 6), (7, 6), dtype=torch.complex64))
    for other in [x, y] * 3:  # by a Call, a Route and a shortcut
        with enable():
            result = PRODUCTS[name](x, other)
        assert result.equal(x @ other.mH) and launches[-1].problem.hermitian == (other is x)
    assert len(SHORTCUTS) == (0 if name == "ng.matmul" else 2)


def test_calls_that_differ_only_in_alpha(launches):
    x, c = (each.detach() for each in tensors((7, 6), (7, 7), dtype=torch.complex64))
    for _, alpha in itertools.product(range(3), [2, 2j]):
        with enable():
            result = torch.addmm(c, x, x.mH, beta=0, alpha=alpha)
        assert result.equal(alpha * x @ x.mH) and launches[-1].problem.hermitian == (alpha == 2)


def test_the_gradient():
    assert_same(lambda x: ng.matmul(x, x.mH), lambda x: x @ x.mH, tensors((7, 6), dtype=torch.complex64))
