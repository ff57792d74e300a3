"""`einsum` and `tensordot` against NumPy's. At these sizes one small kernel makes every step."""

import functools
import itertools
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import BF16, C64, C128, E4M3, F16, F32, F64, GPU, I8, assert_equal, fenced, integers, placed, some, wide
from support import check_einsum as check

import numbagemm as ng
from numbagemm.dispatch import dispatcher

pytestmark = pytest.mark.usefixtures("device")
A, B, C = integers((3, 4), F64, 1), integers((4, 5), F64, 2), integers((5, 2), F64, 3)


def arrays(shapes, dtype=F64):
    return [integers(shape, dtype, seed) for seed, shape in enumerate(shapes)]


CASES = [
    ("ij,jk->ik", (3, 4), (4, 5)),
    (" b a , A b ", (3, 4), (2, 3)),  # an implicit result has its capitals first
    ("...ij,...jk", (2, 1, 3, 4), (5, 4, 2)),
    ("i...j,j...->...i", (3, 2, 4), (4, 5, 1)),
    ("ii", (4, 4)),
    ("iji->ij", (4, 3, 4)),
    ("iij,jkk->ik", (3, 3, 2), (2, 4, 4)),
    ("ij,kl->ik", (3, 4), (2, 5)),
    ("ij,ij->j", (6, 2), (1, 2)),
    ("i,i", (2,), (1,)),
    ("i,j", (3,), (4,)),
    (",", (), ()),
    ("", ()),
    (",ij->j", (), (2, 3)),
    ("ij,jk->ik", (3, 0), (0, 5)),
    ("ij,j,k->k", (3, 0), (1,), (2,)),
    ("ij,jk->ik", (0, 4), (4, 5)),
    ("ij->", (0, 4)),
    ("ea,fb,abcd,gc,hd->efgh", (2, 3), (2, 2), (3, 2, 2, 3), (3, 2), (2, 3)),
    ("ij->", (70, 130)),  # long sums go in parts, along the contiguous axis or across it
    ("ij->j", (700, 3)),
    ("ij,ij->i", (7, 99), (7, 99)),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_result_is_numpys(case):
    subscripts, operands = case[0], arrays(case[1:])
    expected = np.asarray(np.einsum(subscripts, *operands))
    assert_equal(np.asarray(ng.einsum(subscripts, *operands)), expected)
    for _ in range(2):
        assert_equal(ng.einsum(subscripts, *map(ng.to_device, operands)), expected)
    check(subscripts, *(fenced(x, order) for x, order in zip(operands, itertools.cycle("RTS"))), order="S")


@st.composite
def networks(draw):
    extents = dict(zip("abcde", draw(st.lists(st.integers(1, 4), min_size=5, max_size=5)), strict=True))
    terms = draw(st.lists(st.text("abcde", max_size=4), min_size=1, max_size=4))
    labels = draw(st.permutations(sorted(set("".join(terms)))))
    operands = []
    for seed, term in enumerate(terms):
        short, constant = (draw(st.sets(st.sampled_from("abcde"), max_size=1)) for _ in range(2))
        stored = integers([1 if x in short | constant else extents[x] for x in term], F64, seed)
        shape = [1 if x in short else extents[x] for x in term]
        operands.append(np.broadcast_to(fenced(np.asarray(stored), draw(st.sampled_from("NTRS"))), shape))
    return f"{','.join(terms)}->{''.join(labels[: draw(st.integers(0, 4))])}", operands


@settings(max_examples=300 if GPU else 40, deadline=None, derandomize=True, database=None)
@given(networks(), st.sampled_from([True, False, "greedy", "optimal"]))
def test_any_network(network, optimize):
    subscripts, operands = network
    expected = np.asarray(np.einsum(subscripts, *operands))
    assert_equal(ng.einsum(subscripts, *map(placed, operands), optimize=optimize), expected)


@pytest.mark.parametrize(
    ("types", "result"),
    some(
        [
            ((F16, F16, F16), F16),
            ((bool, bool, bool), bool),
            ((bool, bool, np.int16), np.int16),
            ((F32, C64, I8), C64),
            ((I8, I8, I8), I8),
            ((I8, np.uint8, F16), F16),
            ((np.uint64, np.int64, np.int32), F64),
            ((np.uint64,) * 3, np.uint64),
            ((F32, F32, C128), C128),
            ((BF16,) * 3, BF16),
            ((E4M3,) * 3, BF16),
            ((BF16, F16, F16), F32),
        ],
        2,
    ),
    ids=str,
)
def test_types(types, result):
    shapes = (4, 9), (9, 8), (8, 3)
    operands = [integers(shape, dtype) for shape, dtype in zip(shapes, types, strict=True)]
    exact = np.einsum("ij,jk,kl", *map(wide, operands))
    found = ng.einsum("ij,jk,kl", *operands, optimize=False)
    assert found.dtype == result
    assert_equal(found, (exact.astype(int) if found.dtype.kind in "iu" else exact).astype(result))


def test_an_intermediate_is_as_wide_as_the_sums():
    x, y = np.full((2, 2), 1024, F16), np.full((2, 2), 2.0**-12, F16)
    assert (ng.einsum("ij,jk,kl", x, x, y, optimize=False) == 1024).all()


def test_numbers_and_lists_count_as_numpys_arrays():
    result = ng.einsum(",ij,j", 2.0, x := ng.to_device(A), [1.0, 2.0, 3.0, 4.0])
    assert type(result) is type(x)
    assert_equal(result, 2 * A @ [1, 2, 3, 4])
    assert type(number := ng.einsum("...,...", 3.0, np.float64(4))) is np.float64 and number == 12


def test_sublists():
    assert_equal(ng.einsum(A, [27, 1], B, np.array([1, 2])), (A @ B).T)
    assert_equal(ng.einsum(A, [..., 51], B, [51, 0], [0, ...]), (A @ B).T)


@pytest.mark.parametrize(
    "optimize", [None, ["einsum_path", (1, 2), (0, 1)], [[2, 0], [0, 1]], [(0,), (0, 1, 2)]], ids=str
)
def test_a_path(optimize):
    assert_equal(ng.einsum("ij,jk,kl", A, B, C, optimize=optimize), A @ B @ C)


def test_the_order_is_the_one_asked_for():
    huge, tiny = np.full((2, 2), 2.0**600), np.full((2, 2), 2.0**-600)
    contract = functools.partial(ng.einsum, "ij,jk,kl", huge, huge, tiny)
    assert np.isinf(contract(optimize=False)).all() and (contract(optimize=[(1, 2), (0, 1)]) == 2.0**602).all()


@pytest.mark.parametrize("axes", [0, 1, (0, 2), ([-1, 0], [0, 2]), ((), ())], ids=str)
def test_tensordot(axes):
    a, b = arrays([(2, 3), (3, 4, 2)])
    assert_equal(ng.tensordot(ng.to_device(a), ng.to_device(b), axes), np.tensordot(a, b, axes))


def test_tensordot_sums_two_axes_by_default():
    assert ng.tensordot(A, A, out=(out := np.full((), np.nan))) is out and out == (A * A).sum()


def test_out_may_be_an_operand():
    values = integers((6, 6), F64)
    ng.einsum("ij,jk,ki->ik", x := ng.to_device(values), x, x, out=ng.to_device(values))
    assert ng.einsum("ij,jk,ki->ik", x, x, x, out=x) is x
    assert_equal(x, values @ values * values.T)


def test_a_result_is_no_view_and_plain_ones_are_row_major():
    x = ng.to_device(A)
    for subscripts, *operands in ("ij", x), ("ii->i", ng.to_device(A[:, :3])), ("ij,kj->ik", x, x):
        result = ng.einsum(subscripts, *operands)
        assert result.strides == np.empty(result.shape).strides
        assert GPU or not any(np.shares_memory(result, each) for each in operands)


def test_other_sizes_and_addresses_need_no_call_of_their_own(runs):
    for rows in 3, 3, 7, 1, 3:
        a = integers((rows, 4), F64, len(dispatcher.SIZED))
        operands = [ng.to_device(x) for x in (a, B, C)]
        assert_equal(ng.einsum("ij,jk,kl", *operands, optimize=["einsum_path", (0, 1), (0, 1)]), a @ B @ C)
        assert_equal(ng.tensordot(*operands[:2], ([1], [0])), a @ B)
    assert len(runs) == 2
    with pytest.raises(ValueError, match=r"\(4, 5\) and b of shape \(4, 5\)"):
        ng.tensordot(operands[1], operands[1], ([1], [0]))


@pytest.mark.wide
def test_precompile_takes_calls():
    calls = functools.partial(ng.einsum, "ij->", A), functools.partial(ng.tensordot, A, B, 1)
    assert ng.precompile(*calls, gpu="H100") == 2


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        (("ij,jk", A), {}, ValueError, "'ij,jk' has terms for 2 operand(s), and 1 were given"),
        (("",), {}, ValueError, "'' has no operands"),
        (("i1", A), {}, ValueError, "'i1' has the term 'i1'"),
        (("i..j", A), {}, ValueError, "has the term 'i..j'"),
        (("ij->i->j", A), {}, ValueError, "has the term 'i->j'"),
        (("ijk", A), {}, ValueError, "the term 'ijk', and it has shape (3, 4)"),
        (("i", A), {}, ValueError, "the term 'i', and it has shape (3, 4)"),
        (("ij->k", A), {}, ValueError, "'ij->k' has 'k' in the result and in no operand"),
        (("ij->ii", A), {}, ValueError, "has 'i' in the result more than once"),
        (("i...->i", A), {}, ValueError, "leaves out of the result the 1 axes"),
        (("ii", A), {}, ValueError, "repeats 'i' in operands[0], of shape (3, 4)"),
        (("ij,jk", A, C), {}, ValueError, "'ij,jk' does not suit shapes (3, 4), (5, 2): 'j' is 5 long in operands[1]"),
        (("...,...", A, B), {}, ValueError, "an axis of `...` is 4 long"),
        ((A,), {}, TypeError, "subscripts is a ndarray"),
        ((A, 3), {}, TypeError, "3 is not a list of subscripts"),
        ((A, [0, 52]), {}, ValueError, "[0, 52] are out of range"),
        (("ij", None), {}, TypeError, "operands[0] is a NoneType"),
        (("i", ["x"]), {}, TypeError, "operands[0] has the unsupported type"),
        (("ij", A), {"out": B}, ValueError, "out has shape (4, 5), and subscripts='ij' gives (3, 4)"),
        (("ij", A), {"out_dtype": int}, TypeError, "out_dtype is int64, which cannot hold a contraction of float64"),
        (("ij", A), {"precision": "low"}, ValueError, "precision='low'"),
        (("ij", A), {"optimize": "best"}, ValueError, "optimize='best' is unknown"),
        (("ij", A), {"optimize": ("greedy", 9)}, ValueError, "optimize=('greedy', 9) is unknown"),
        (("ij,jk", A, B), {"optimize": [(0, 2)]}, ValueError, "has the step (0, 2)"),
        (("ij,jk,kl", A, B, C), {"optimize": [(0, 1)]}, ValueError, "leaves 2 tensors of 3"),
    ],
    ids=lambda x: x if type(x) is str else "",
)
def test_einsum_refuses(arguments, options, error, message):
    with pytest.raises(error, match=re.escape(message)):
        ng.einsum(*arguments, **options)


@pytest.mark.parametrize(
    ("axes", "error", "message"),
    [
        (2, ValueError, "a of shape (3, 4) and b of shape (4, 5): it pairs the lengths [3, 4] with [4, 5]"),
        (3, ValueError, "name only axes that the arrays have"),
        (([1, -1], [0, 0]), ValueError, "and each once"),
        (-1, ValueError, "axes=-1 is out of range"),
        (1.0, TypeError, "axes=1.0 is not"),
        ((0, 1, 2), TypeError, "axes=(0, 1, 2) is not"),
    ],
)
def test_tensordot_refuses(axes, error, message):
    with pytest.raises(error, match=re.escape(message)):
        ng.tensordot(A, B, axes)


def test_there_is_nothing_to_tune():
    with pytest.raises(TypeError, match="has no Configs"):
        ng.tune(ng.einsum, "ij", A)


@pytest.mark.parametrize(
    ("case", "dtype"), some([(x, F64) for x in CASES[2:12]] + [(CASES[6], C128)], *range(10)), ids=str
)
def test_gradients(torch, case, dtype):
    subscripts, place = case[0].replace(" ", ""), "cuda" if GPU else "cpu"
    operands = [torch.tensor(x, device=place, requires_grad=True) for x in arrays(case[1:], dtype)]
    operands[0] = operands[0].real

    def derivatives(einsum):
        result = einsum(subscripts, *operands)
        first = torch.autograd.grad((result * result.conj()).real.sum(), operands, create_graph=True)
        return result, first, torch.autograd.grad(first[-1].real.sum(), operands[0])

    expected = derivatives(lambda subscripts, *each: torch.einsum(subscripts, *(x.to(each[-1].dtype) for x in each)))
    torch.testing.assert_close(derivatives(ng.einsum), expected, rtol=0, atol=0)


def test_backward_through_out_raises(torch):
    x = torch.tensor(A, device="cuda" if GPU else "cpu", requires_grad=True)
    with pytest.raises(RuntimeError, match="has a gradient only for"):
        ng.einsum("ij->j", x, out=x.new_empty(4)).sum().backward()


LARGE = "kacm,mjib->cbakji", [(20, 20, 24, 24), (24, 20, 24, 20)]


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["numba", "cupy", "torch", "jax.numpy"])
def test_each_library_gets_a_result_that_it_can_use(library):
    subscripts, operands = LARGE[0], arrays(LARGE[1], F32)
    module = pytest.importorskip(library)
    upload = ng.to_device if library == "numba" else module.asarray
    given = [upload(x, device="cuda") if library == "torch" else upload(x) for x in operands]
    expected = np.einsum(subscripts, *operands, optimize=True).reshape(-1)
    for _ in range(2):
        result = ng.einsum(subscripts, *given)
        assert type(result) is type(given[0])
        np.testing.assert_array_equal(ng.to_host(result.reshape(-1)), expected)


@pytest.mark.gpu
def test_a_graph_on_a_stream(torch):
    operands = [torch.tensor(x, device="cuda") for x in arrays([(40, 30, 50), (50, 60, 40), (60, 30)], F32)]
    contract, graph = functools.partial(ng.einsum, "abc,cda,de->eb", *operands), torch.cuda.CUDAGraph()
    contract(stream=torch.cuda.current_stream())
    with torch.cuda.graph(graph):
        result = contract()
    operands[0].neg_()
    graph.replay()
    assert torch.equal(result.double(), torch.einsum("abc,cda,de->eb", *(x.double() for x in operands)))


@pytest.mark.gpu
@pytest.mark.parametrize("subscripts", ["ijk->kji", "ijk->ij", "ijk,ijk->ijk"])
def test_offsets_past_32_bits(torch, subscripts):
    x = torch.randint(-3, 4, (2**11 + 3, 2**10, 2**10), dtype=torch.int8, device="cuda")
    result, last = ng.einsum(subscripts, *[x] * (1 + subscripts.count(","))), x[-4:].float()
    expected = torch.einsum(subscripts, *[last] * (1 + subscripts.count(","))).int().to(torch.int8)
    assert torch.equal(result[..., -4:] if subscripts == "ijk->kji" else result[-4:], expected)
