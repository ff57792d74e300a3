"""The operators `matmul` and `linear`, against PyTorch's own."""

import gc
import weakref

import pytest
from support import some, without_gpu
from torch_cases import PLACE, FlopCounterMode, Seen, assert_same, tensors, torch

import numbagemm as ng
from numbagemm.torch import linear, matmul
from numbagemm.torch.definitions import operand
from numbagemm.torch.dense import ACTIVATIONS

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.xdist_group("torch")]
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


def test_the_backward_pass_runs_on_our_kernels_and_has_gradients_itself(launches):
    def slope(function):
        return lambda x, weight: torch.autograd.grad(function(x, weight).square().sum(), x, create_graph=True)[0]

    linear(*tensors((3, 4), (5, 4))).sum().backward()
    assert len(launches) == 3
    assert_same(slope(linear), slope(torch.nn.functional.linear), tensors((3, 4), (5, 4)))


@pytest.mark.wide
def test_mixed_types_and_autocast():
    (real,), (other,) = tensors((3, 4)), tensors((4, 5), dtype=torch.complex64)
    assert_same(matmul, lambda a, b: a.to(b.dtype) @ b, (real, other))
    with torch.autocast(PLACE, torch.bfloat16):
        assert_same(linear, torch.nn.functional.linear, tensors((2, 4, 8), (16, 8), (16,)))


def casts_of(weight, region):
    with Seen() as seen:
        region()
    return sum(name == "_to_copy" and args[0] is weight for name, args in seen.calls)


def test_autocast_casts_a_weight_once_in_a_region_and_keeps_it_no_longer():
    x, weight = tensors((0, 8), (16, 8))  # no kernel need be compiled
    kept = []

    def region(**options):
        with torch.autocast(PLACE, torch.bfloat16, **options):
            for _ in range(3):
                with torch.autocast(PLACE, torch.bfloat16, **options):
                    assert linear(x, weight).dtype == torch.bfloat16
            kept.append(weakref.ref(operand("weight", weight)))

    assert [casts_of(weight, region), casts_of(weight, region)] == [1, 1]
    gc.collect()  # the frames that a mode's first use leaves behind
    assert [each() for each in kept] == [None, None]
    assert casts_of(weight, lambda: region(cache_enabled=False)) == 4


def test_a_kept_cast_is_never_stale_nor_cut_off_from_its_weight():
    (weight,) = tensors((16, 8))
    with torch.autocast(PLACE, torch.bfloat16):
        with torch.no_grad():
            assert not operand("weight", weight).requires_grad
        assert operand("weight", weight).requires_grad
        with torch.no_grad():
            weight += 1
        assert operand("weight", weight).equal(weight.bfloat16())


@pytest.mark.wide
def test_autocast_inside_a_checkpoint():
    def network(layer):
        def run(x, weight):
            with torch.autocast(PLACE, torch.bfloat16):
                y = layer(x, weight)
                return y + torch.utils.checkpoint.checkpoint(layer, x, weight, use_reentrant=False)

        return run

    assert_same(network(linear), network(torch.nn.functional.linear), tensors((4, 8), (16, 8)))


@pytest.mark.parametrize("name", some(ACTIVATIONS, 1))
def test_an_activation_is_fused_unless_backward_needs_its_input(name, launches):
    def expected(*inputs):
        return ACTIVATIONS[name](torch.nn.functional.linear(*inputs))

    inputs = tensors((2, 4, 8), (16, 8), (16,))
    with torch.no_grad(), Seen() as seen:
        fused = linear(*inputs, activation=name)
    assert [name for name, _ in seen.calls] == ["linear"] and len(launches) == 1
    torch.testing.assert_close(fused, expected(*inputs))
    found, wanted = (torch.autograd.grad(y.sum(), inputs) for y in (linear(*inputs, name), expected(*inputs)))
    torch.testing.assert_close(found, wanted)


def test_an_activation_that_was_fused_unawares_still_has_gradients():
    def network(layer):
        return lambda x, weight: torch.vmap(lambda each: layer(each, weight.detach()))(x)

    def slope(function):
        return lambda x, w: torch.autograd.grad(function(x, w).square().sum(), x, create_graph=True)[0]

    x, weight = tensors((2, 4, 8), (16, 8))
    ours = network(lambda *inputs: linear(*inputs, activation="relu"))
    theirs = network(lambda *inputs: torch.nn.functional.linear(*inputs).relu())
    assert_same(slope(ours), slope(theirs), (x, weight.detach()))


def test_a_gradient_that_autograd_knows_to_be_zero():
    def penalty(layer):
        return lambda x, weight: torch.autograd.grad(layer(x, weight).abs().sum(), x, create_graph=True)[0]

    for ours in linear, lambda x, weight: ng.matmul(x, weight, transpose_b=True):
        assert_same(penalty(ours), penalty(torch.nn.functional.linear), tensors((3, 4), (5, 4)))


def test_vmap_under_autocast():
    x, weight = tensors((2, 0, 8), (16, 8))
    with torch.autocast(PLACE, torch.bfloat16):
        assert torch.vmap(lambda each: linear(each, weight))(x).dtype == torch.bfloat16


def test_the_operators_follow_the_precision_setting(launches, precision_setting):
    x, weight = tensors((3, 4), (5, 4))
    for setting, wanted in ("highest", False), ("high", True), ("highest", False):
        precision_setting(setting)
        launches.clear()
        (linear(x, weight) + matmul(x, weight.mT)).sum().backward()
        assert [call.problem.fast for call in launches] == [wanted] * 6
        matmul(x, weight[0])
        assert not launches[-1].problem.fast


def test_modes_transforms_and_lazy_tensors_see_an_operator():
    x, weight = tensors((3, 4), (5, 4))
    for _ in range(3):  # after which a shortcut serves these sizes
        expected = linear(x, weight)
    with FlopCounterMode(display=False) as counter:
        linear(x, weight).sum().backward()
    assert counter.get_total_flops() == 3 * 2 * 3 * 4 * 5
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        linear(x, weight)
    assert "numbagemm::linear" in [event.name for event in profile.events()]
    assert linear(x._neg_view(), weight).equal(-expected)
    assert torch.vmap(linear, (0, None))(x[None], weight)[0].equal(expected)
    assert linear(x.to("meta"), weight.to("meta")).shape == (3, 5)
    with torch.inference_mode():
        assert linear(x.clone(), weight).equal(expected)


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
        ((x, weight, None, "tanh"), ValueError, "activation='tanh' is unknown; use 'relu', "),
        ((x.int(), weight.int(), None, "relu"), TypeError, "input is torch.int32, and activation='relu' is for real"),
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
