"""`enable`, against what PyTorch's own kernels give and raise."""

import re
import threading
import warnings

import pytest
from support import GPU, forget_routes, python, some
from torch_cases import PLACE, FlopCounterMode, Seen, assert_same, tensors, torch

import numbagemm as ng
from numbagemm.dispatch.call import Call
from numbagemm.torch import disable, enable

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.xdist_group("torch")]
SHAPES = {
    "mm": [(3, 4), (4, 5)],
    "bmm": [(2, 3, 4), (2, 4, 5)],
    "mv": [(3, 4), (4,)],
    "dot": [(4,), (4,)],
    "addmm": [(3, 5), (3, 4), (4, 5)],
    "baddbmm": [(2, 3, 5), (2, 3, 4), (2, 4, 5)],
    "addmv": [(3,), (3, 4), (4,)],
}
SUMS = ["addmm", "baddbmm", "addmv"]
TYPES = [torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.complex64, torch.complex128]


@pytest.fixture(autouse=True)
def disabled_afterwards():
    yield
    disable()


def plain(*shapes, **options):
    return [x.detach() for x in tensors(*shapes, **options)]


def enabled(function):
    def run(*arguments, **keywords):
        with enable():
            return function(*arguments, **keywords)

    return run


def assert_like_pytorch(function, launches, products=1):
    """Three calls take a Call, learn a shortcut and take that. Each must be ours, and give PyTorch's very result."""
    expected = function()
    for _ in range(3):
        launches.clear()
        found = enabled(function)()
        assert len(launches) == products
        torch.testing.assert_close(found, expected, rtol=0, atol=0, check_stride=True, equal_nan=True)


@pytest.mark.parametrize("dtype", some(TYPES, 0), ids=str)
@pytest.mark.parametrize("name", SHAPES)
def test_each_product_new_into_out_and_in_place(name, dtype, launches):
    operator, inputs = getattr(torch, name), plain(*SHAPES[name], dtype=dtype)
    result = operator(*inputs)

    def written(out, write):
        version = out._version
        assert write(out) is out
        return out, out._version - version

    assert_like_pytorch(lambda: operator(*inputs), launches)
    assert_like_pytorch(lambda: written(result * torch.nan, lambda x: operator(*inputs, out=x)), launches)
    assert_like_pytorch(lambda: operator(*inputs, out=result.new_empty(0)), launches)
    if name in SUMS:
        assert_like_pytorch(lambda: written(inputs[0].clone(), lambda x: getattr(x, f"{name}_")(*inputs[1:])), launches)


@pytest.mark.parametrize("name", some(SUMS, 0))
def test_alpha_and_beta_may_change_and_a_zero_leaves_its_term_unread(name, launches):
    operator, (c, a, b) = getattr(torch, name), plain(*SHAPES[name])
    for alpha, beta in (2, 3), (-1, 0.5), (1.0, 1.0), (True, 2), (2, 1):
        assert_like_pytorch(lambda: operator(c, a, b, alpha=alpha, beta=beta), launches)  # noqa: B023
    with enable():
        for _ in range(3):
            assert operator(c * torch.nan, a, b, alpha=2, beta=0).equal(2 * (a @ b))
            assert operator(c, a * torch.nan, b, alpha=0, beta=2).equal(2 * c)


@pytest.mark.parametrize("shape", some([((5,),), ((1, 5),), ((3, 1),), ((),), ((1,),)], 0, 2))
def test_the_added_tensor_broadcasts_and_a_row_is_a_bias(shape, launches):
    c, a, b = plain(shape, (3, 4), (4, 5))
    for added in c, c.expand(3, 5):
        assert_like_pytorch(lambda: torch.addmm(added, a, b), launches)  # noqa: B023
        assert bool(launches[0].problem.bias) == (added.shape[-1:] == (5,) and shape != (3, 1))


def test_one_shape_in_other_layouts_and_at_other_addresses(launches):
    x, y = plain((12, 12), (12, 12))
    for a in x[:3, :4], x[4:7, 4:8], x[:3, 1:5], x[:4, :3].mT, x[:6:2, :8:2], x[0, :4].expand(3, 4):
        assert_like_pytorch(lambda: a @ y[:4, :5], launches)  # noqa: B023
    assert_like_pytorch(lambda: torch.mm(x[:3, :4], y[:4, :5], out=x.new_empty(5, 3).mT), launches)


def test_out_may_be_an_operand_of_a_call_that_has_a_shortcut():
    a, b = plain((4, 4), (4, 4))
    expected = a @ b
    with enable():
        for _ in range(3):
            torch.mm(a, b, out=torch.empty_like(a))
        assert torch.mm(a, b, out=a).equal(expected)


@pytest.mark.wide
@pytest.mark.parametrize("name", SHAPES)
def test_lazy_conjugates(name, launches):
    operator, inputs = getattr(torch, name), plain(*SHAPES[name], dtype=torch.complex64)
    assert_like_pytorch(lambda: operator(*inputs), launches)
    for i in range(len(inputs)):
        flipped = [x.conj() if j == i else x for j, x in enumerate(inputs)]
        assert_like_pytorch(lambda: operator(*flipped), launches)  # noqa: B023
    out = torch.empty_like(expected := operator(*inputs)).conj()
    assert enabled(operator)(*inputs, out=out) is out and out.equal(expected)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["mm", "bmm", "addmm", "baddbmm"])
def test_a_wider_result(name, launches):
    *c, a, b = plain(*SHAPES[name], dtype=torch.bfloat16)
    assert_like_pytorch(lambda: getattr(torch, name)(*(x.float() for x in c), a, b, torch.float32), launches)


def test_empty_operands_launch_nothing(launches):
    for m, k in (0, 4), (3, 0):
        c, a, b = plain((5,), (m, k), (k, 5))
        assert_like_pytorch(lambda: (a @ b, torch.addmm(c, a, b, beta=2), a @ b[:, 0]), launches, 0)  # noqa: B023


def test_a_bad_call_raises_pytorchs_own_error(launches):
    c, a, b, stack = plain((3, 5), (3, 4), (4, 5), (2, 3, 4))
    for call in [
        lambda: torch.mm(a, a),
        lambda: torch.mm(stack, b),
        lambda: torch.mm(a, b.double()),
        lambda: torch.mm(a, b, out=c.double()),
        lambda: torch.mm(a, b, out=c[:1].expand(3, 5)),
        lambda: torch.bmm(stack, b[None]),
        lambda: torch.mv(a, b[0]),
        lambda: torch.dot(a[0], b[0]),
        lambda: torch.addmm(a, a, b),
        lambda: torch.addmm(c[None], a, b),
        lambda: torch.addmm(c.double(), a, b),
        lambda: torch.addmm(c, a, b, alpha=1j),
        lambda: c[:1].clone().addmm_(a, b),
        *([lambda: torch.mm(a, b.cpu()), lambda: torch.mm(a.int(), b.int())] if GPU else []),
    ]:
        with pytest.raises(RuntimeError) as theirs:
            call()
        with enable(), pytest.raises(theirs.type, match=re.escape(str(theirs.value).splitlines()[0])):
            call()
    with enable(), pytest.warns(UserWarning, match="was resized"):
        assert torch.mm(a, b, out=a.clone()).shape == (3, 5)


def test_autograd_linear_and_einsum_reach_our_kernels(launches):
    def network(x, weight, bias):
        return torch.einsum("bij,bkj->bik", y := torch.nn.functional.linear(x, weight, bias), y)

    def slope(*inputs):
        return torch.autograd.grad(network(*inputs).sum(), inputs[0], create_graph=True)[0]

    inputs = tensors((2, 3, 4), (5, 4), (5,))
    assert_like_pytorch(lambda: torch.autograd.grad(network(*inputs).sum(), inputs), launches, 6)
    assert_like_pytorch(lambda: torch.autograd.grad(slope(*inputs).sum(), inputs[:2]), launches, 11)


def test_forward_mode_and_transforms(capfd):
    a, b = plain((3, 4), (4, 5))
    enabled(lambda: (a @ b, a @ b))()  # after which host code reads the tensors
    for function in (
        lambda: torch.func.jvp(torch.mm, (a, b), (a, b)),
        lambda: torch.func.jvp(lambda x: x @ a[1], (a[0],), (a[2],)),
        lambda: torch.func.vmap(torch.func.grad(lambda x: (x @ b).square().sum()))(a),
    ):
        torch.testing.assert_close(enabled(function)(), function(), rtol=0, atol=0)
    assert not capfd.readouterr().err


def test_modes_see_what_they_saw_and_autocast_keeps_its_casts(launches):
    x, weight = tensors((4, 8), (16, 8))

    def step():
        with Seen() as seen, FlopCounterMode(display=False) as counter, torch.autocast(PLACE, torch.bfloat16):
            y = torch.nn.functional.linear(x, weight) + torch.nn.functional.linear(x, weight)
        return y.dtype, counter.get_total_flops(), [name for name, _ in seen.calls]

    assert enabled(step)() == step() and len(launches) == 2


@pytest.mark.wide
def test_dtensor(launches, tmp_path):
    from torch.distributed import device_mesh, tensor

    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        mesh, (a, b) = device_mesh.init_device_mesh(PLACE, (1,)), plain((3, 4), (4, 5))
        shards = [tensor.DTensor.from_local(x, mesh, [at]) for x, at in ((a, tensor.Shard(0)), (b, tensor.Replicate()))]
        assert_like_pytorch(lambda: (shards[0] @ shards[1]).to_local(), launches)
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.gpu)])
def test_compile_makes_the_same_graphs(backend, launches):
    graphs = []

    def network(x, weight, bias):
        y = torch.nn.functional.linear(x, weight, bias).relu()
        torch._dynamo.graph_break()
        return y @ weight

    def counted(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend(backend)(graph, inputs)

    enable()
    assert_same(torch.compile(network, backend=counted), network, tensors((32, 16), (48, 16), (48,)))
    assert len(graphs) == 2 and len(launches) == 12
    untraced = torch.compiler.disable(lambda a, b: torch.mm(a, b), recursive=False)
    torch.compile(lambda a, b: untraced(a, b), backend=counted)(*plain((3, 4), (4, 5)))
    assert len(graphs) == 2


def test_the_precision_setting_is_followed_as_by_pytorch(launches, precision_setting):
    a, b, square = tensors((3, 4), (4, 5), (4, 4))
    enable()
    for setting, wanted in ("highest", False), ("high", True), ("medium", True), ("highest", False):
        precision_setting(setting)
        launches.clear()
        for _ in range(3):
            a @ b, a @ b[:, 0]
        assert [call.problem.fast for call in launches] == [wanted, False] * 3
    precision_setting("high")
    factor = torch.linalg.cholesky(square + 8 * torch.eye(4, device=PLACE))
    launches.clear()
    factor.sum().backward()  # which turns TF32 off for itself
    assert launches and not any(call.problem.fast for call in launches)


def test_enable_undoes_itself_to_what_was_before_and_disable_restores_everything(launches):
    def table():
        return [torch._C._dispatch_dump(f"aten::{name}") for name in (*SHAPES, "mm.out", "addmm_")]

    def is_ours():
        launches.clear()
        torch.mm(*plain((3, 4), (4, 5)))
        return bool(launches)

    before = table()
    with warnings.catch_warnings(action="error"), enable():
        with enable(wait=False):
            pass
        with enable():
            assert is_ours()
        assert is_ours() and table() != before
    assert not is_ours() and table() == before
    enable(), enable(), disable(), disable()
    assert not is_ours() and table() == before
    first, second = enable(), enable()  # as the blocks of two threads may overlap
    first.close()
    assert is_ours()
    second.close()
    assert not is_ours()
    with pytest.raises(TypeError, match="wait='no'"):
        enable(wait="no")


def test_an_earlier_override_comes_back(launches):
    calls, original = [], torch.library.get_kernel("aten::bmm", PLACE.upper())
    with warnings.catch_warnings(action="ignore"), torch.library._scoped_library("aten", "IMPL") as library:
        theirs = lambda keys, a, b: calls.append(1) or original.call_boxed(keys, a, b)  # noqa: E731
        library.impl("bmm", theirs, PLACE.upper(), with_keyset=True, allow_override=True)
        inputs = plain(*SHAPES["bmm"])
        assert enabled(torch.bmm)(*inputs).equal(torch.bmm(*inputs)) and (len(calls), len(launches)) == (1, 1)


def test_host_tensors_are_ours_only_inside_emulate(launches):
    def multiply():
        torch.ones(3, 4) @ torch.ones(4, 5)
        counts.append(len(launches))

    def program():  # in a thread, which starts outside `emulate`
        with enable():
            multiply()
            with ng.emulate():
                multiply()
            multiply()

    counts, thread = [], threading.Thread(target=program)
    thread.start(), thread.join()
    assert counts == [0, 1, 1]


def test_with_no_room_for_copies_a_product_does_without(monkeypatch):
    run, (a, b) = Call.run, plain((7, 4), (4, 5))
    expected = a @ b

    def short_of_memory(call, *arguments):
        if call.job.kernel != "simt":
            raise MemoryError
        return run(call, *arguments)

    monkeypatch.setattr(Call, "run", short_of_memory)
    forget_routes()
    assert enabled(torch.mm)(a, b).equal(expected)


WITHOUT_WAITING = """
import contextlib, time, torch, numbagemm as ng, numbagemm.torch
from numbagemm.dispatch.call import Call
from numbagemm.runtime import builds
served, finish = [], Call.finish
Call.finish = lambda *arguments: served.append(1) or finish(*arguments)
builds._stalled = None  # so that this process cannot compile
a = torch.ones(3, 4, device="cuda" if torch.cuda.is_available() else "cpu")
with contextlib.nullcontext() if a.is_cuda else ng.emulate(), numbagemm.torch.enable(wait=False):
    calls, end = 0, time.monotonic() + 100
    while not served and time.monotonic() < end:
        calls += (a @ a.T == 4).all().item() or 1 / 0
        time.sleep(0.05)
    print(calls > 1, served, [(a @ a.T == 4).all().item() for _ in range(2)])
"""


@pytest.mark.wide
def test_without_waiting_pytorch_serves_until_a_worker_has_compiled(tmp_path):
    run = python("-c", WITHOUT_WAITING, NUMBAGEMM_CACHE_DIR=str(tmp_path), NUMBAGEMM_WORKERS="2")
    assert run.stdout == "True [1] [True, True]\n", run.stderr


@pytest.mark.gpu
def test_streams_and_graphs(launches):
    a, b = plain((256, 512), (512, 128), dtype=torch.bfloat16)
    expected = a @ b
    enable()
    for stream in torch.cuda.default_stream(), torch.cuda.Stream(), torch.cuda.Stream():
        for _ in range(3):
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                late = torch.zeros_like(a)
                torch.cuda._sleep(10**7)
                assert (late.copy_(a) @ b).equal(expected)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = [a @ b for _ in range(3)]
    a.neg_()
    graph.replay()
    assert all(x.equal(-expected) for x in results) and len(launches) == 12
