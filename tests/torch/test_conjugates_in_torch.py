"""PyTorch's lazy conjugates, which reach the kernels as they lie; and the gradients of `conj_a` and `conj_b`."""

import pytest
from support import some
from torch_cases import assert_same, tensors, torch

import numbagemm as ng
from numbagemm.torch import enable, linear, matmul

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.xdist_group("torch")]


def with_enable(a, b):
    with enable():
        return a @ b


def through_the_dispatcher(a, b):
    return torch.ops.numbagemm.matmul(a, b)


@pytest.mark.parametrize("product", [ng.matmul, matmul, with_enable, through_the_dispatcher])
def test_a_lazy_conjugate_is_read_where_it_lies(product, launches):
    a, b = (x.detach() for x in tensors((5, 6), (6, 7), dtype=torch.complex64))
    for x in [a.conj(), a] * 3:  # by a Call, a Route and a shortcut
        assert product(x, b).equal(x @ b)
        assert launches[-1].problem.a.conjugated == x.is_conj() and not launches[-1].stand_ins


def test_a_conjugate_of_a_lazy_conjugate_is_the_array():
    a, b = (x.detach() for x in tensors((5, 6), (6, 7), dtype=torch.complex64))
    assert ng.matmul(a.conj(), b, conj_a=True).equal(a @ b)
    plan = ng.plan(a.conj(), b)
    assert plan(a.conj(), b).equal(a.conj() @ b) and plan(a, b).equal(a @ b)


def conj(x, wanted):
    return x.conj() if wanted else x


CONJUGATES = [(True, False), (False, True), (True, True)]


@pytest.mark.parametrize(("conj_a", "conj_b"), some(CONJUGATES, 0))
def test_gradients(conj_a, conj_b):
    def ours(a, b):
        return ng.matmul(a, b, transpose_a=True, conj_a=conj_a, conj_b=conj_b, alpha=2 - 1j)

    inputs = tensors((4, 3), (4, 5), dtype=torch.complex64)
    assert_same(ours, lambda a, b: (2 - 1j) * conj(a, conj_a).mT @ conj(b, conj_b), inputs)
    result = ours(*inputs)
    assert not any(x.is_conj() for x in torch.autograd.grad(result, inputs, result.detach()))


@pytest.mark.parametrize(("conj_a", "conj_b"), some(CONJUGATES))
def test_gradients_of_groups(conj_a, conj_b):
    def ours(a, b, bias):
        return ng.grouped_matmul(a, b, [0, 2, 5], conj_a=conj_a, conj_b=conj_b, alpha=1j, bias=bias)

    def theirs(a, b, bias):
        a, b = conj(a, conj_a), conj(b, conj_b)
        return 1j * torch.cat([a[:2] @ b[0], a[2:] @ b[1]]) + bias

    assert_same(ours, theirs, tensors((5, 4), (2, 4, 3), (3,), dtype=torch.complex64))


@pytest.mark.wide
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.filterwarnings("ignore")
def test_compiled_operators(backend):
    def network(matmul, linear):
        return lambda x, w, bias: linear(matmul(x.mH, w), w.conj(), bias.conj())

    compiled = torch.compile(network(matmul, linear), fullgraph=True, backend=backend)
    inputs = tensors((4, 3), (4, 5), (4,), dtype=torch.complex64)
    assert_same(compiled, network(torch.matmul, torch.nn.functional.linear), inputs)


@pytest.mark.wide
def test_a_gate_has_its_own_lazy_conjugate():
    x, w, g = (each.detach() for each in tensors((3, 4), (4, 5), (2, 4, 5), dtype=torch.complex64))
    for b, gate in (w.conj(), g[1]), (w, g[1].conj()):
        assert ng.matmul(x, b, gate=gate, conj_b=True).equal((x @ gate.conj()) * (x @ b.conj()))
