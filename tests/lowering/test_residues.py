"""float64 and complex128 as int8 residues: every kernel, layout and epilogue, and when they are the default."""

import contextlib
import itertools
import math
import pickle

import numpy as np
import pytest
from fusion_cases import by_place, check_fused, random_options
from residue_cases import SMALL, assert_rounded_once, error, normal, product
from support import (
    B200,
    C128,
    F32,
    F64,
    GPU,
    H100,
    I32,
    check,
    fenced,
    forget_routes,
    integers,
    kernel_case,
    on_device,
    operands,
    poison,
    some,
    sweep,
)

import numbagemm as ng
from numbagemm.core.chip import Chip
from numbagemm.core.launch import room
from numbagemm.core.views import dense
from numbagemm.epilogue.modulo import RECIPROCAL_BITS
from numbagemm.kernels import sm90
from numbagemm.kernels.auxiliary.residues.moduli import BASES, FLOAT_BITS, FLOAT_VALUE
from numbagemm.kernels.auxiliary.residues.planes import Residues
from numbagemm.lowering import panels, residue_panels, residues
from numbagemm.planning.selection import MatmulJob, choose
from numbagemm.planning.shapes import describe
from numbagemm.runtime import devices

on_hopper = pytest.mark.hopper
A100, T4, RTX = Chip("A100", (8, 0), 108), Chip("T4", (7, 5), 40), Chip("RTX 4090", (8, 9), 128)


def problem(m, n, k, dtype=F64):
    return describe(dense((m, k), dtype), dense((k, n), dtype), None, None)[0]


@pytest.mark.parametrize("basis", BASES.values(), ids=map(str, BASES))
def test_the_moduli_are_coprime_and_every_remainder_fits_a_byte(basis):
    assert math.lcm(*basis.moduli) == basis.product < 2**118
    sums = FLOAT_VALUE + np.arange(8 * basis.parts * 255 * 255 + 256)
    ends = np.concatenate([np.arange(2**16) - 2**31, 2**31 - 1 - np.arange(2**16)])
    for plane in basis.planes:
        assert 0 <= plane.start - FLOAT_BITS < 256
        of_floats = sums - plane.modulus * np.rint(sums * float(np.float32(plane.reciprocal)))
        inverse = round(2**RECIPROCAL_BITS / plane.modulus)
        of_sums = ends - plane.modulus * (ends * inverse + 2 ** (RECIPROCAL_BITS - 1) >> RECIPROCAL_BITS)
        assert inverse < 2**31
        assert plane.modulus == 256 or all(x.min() >= -128 and x.max() <= 127 for x in (of_floats, of_sums))


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize(
    ("kernel", "dtype"),
    [
        kernel_case(kernel, dtype, usual=dtype == F64 or kernel == "wgmma")
        for kernel, dtype in itertools.product(["wgmma", "mma", "mma_turing", "tcgen05"], [F64, C128])
    ],
    ids=str,
)
def test_every_kernel(kernel, dtype):
    for m, n, k in [(37, 21, 150)] + [(530, 777, 300)] * bool(GPU):
        a, b = normal((m, k), dtype), normal((k, n), dtype)
        assert_rounded_once(product(a, b, kernel=kernel), a, b)


@on_hopper
@pytest.mark.wide
@pytest.mark.usefixtures("device")
@pytest.mark.parametrize(
    "config",
    [*sm90.RESIDUE_CONFIGS, *sm90.PING_PONG_CONFIGS, sm90.SWAPPED_CONFIGS[0], *sm90.SPLIT_CONFIGS[2::8]],
    ids=str,
)
def test_every_config(config):
    check(*operands(*(1100, 2100, 600) if GPU else (20, 40, 260), F64), config=config)


@on_hopper
@pytest.mark.usefixtures("device")
@pytest.mark.parametrize(
    ("dtype", "layout"), sweep([F64, C128], ["TTT", "RSS", "NTN", "TNN", "SRR"], usual=(0, 1)), ids=str
)
def test_every_layout(dtype, layout):
    a, b = normal((19, 131), dtype), normal((131, 133), dtype)
    assert_rounded_once(product(a, b, layout), a, b)


@on_hopper
@pytest.mark.usefixtures("device")
@pytest.mark.parametrize(
    ("m", "n", "k"), some([(1, 1, 1), (1, 130, 2), (130, 1, 129), (129, 129, 1), (33, 16, 1100)], 0), ids=str
)
def test_edges_stay_inside_the_result(m, n, k):
    check(*operands(m, n, k, F64), config=SMALL)


@on_hopper
@pytest.mark.usefixtures("device")
@pytest.mark.parametrize(
    ("of_a", "of_b"), some([((2, 1), (2,)), ((3,), ()), ((), (3,)), ((3,), (3,)), ((2, 1, 2), (2, 1))], 0, 1), ids=str
)
def test_stacks(of_a, of_b):
    a, b = normal((*of_a, 9, 140)), normal((*of_b, 140, 11))
    assert_rounded_once(product(a, b), a, b)
    a[..., -1, 0] *= 2.0**80  # and with the native kernel
    b[..., 0, :] *= 2.0**-80
    assert error(product(a, b), a, b).max() < 4


@on_hopper
@pytest.mark.usefixtures("device")
@pytest.mark.parametrize(("conj_a", "conj_b"), some([(True, False), (False, True), (True, True)], 0))
def test_conjugates(conj_a, conj_b):
    a, b = normal((9, 140), C128), normal((140, 11), C128)
    result = product(a, b, conj_a=conj_a, conj_b=conj_b)
    assert_rounded_once(result, a.conj() if conj_a else a, b.conj() if conj_b else b)


@on_hopper
@pytest.mark.usefixtures("device")
@pytest.mark.parametrize(
    ("of_a", "of_b", "layout"), some([(C128, F64, "NNN"), (C128, F64, "NNT"), (F64, C128, "NNN"), (F32, F64, "NNN")], 1)
)
def test_mixed_types(of_a, of_b, layout):
    a, b = normal((9, 200), of_a).astype(of_a), normal((200, 11), of_b)
    assert_rounded_once(product(a, b, layout), a, b)


@on_hopper
@pytest.mark.usefixtures("device")
@pytest.mark.parametrize(
    ("dtype", "conjugate", "order"), some([(F64, False, "N"), (C128, True, "T"), (C128, False, "N")], 0)
)
@pytest.mark.parametrize("spoilt", [False, True])
def test_a_symmetric_product_is_exactly_so(dtype, conjugate, order, spoilt):
    side = 700 if GPU else 140
    x, out = fenced(normal((side, 130), dtype)), fenced(poison((side, side), dtype), order)
    x[-1, 1:] *= 0 if spoilt else 1
    x[5, 0] *= 2.0**-70 if spoilt else 1
    plans = []

    def gram(x, out, **options):
        plans.append(repr(ng.plan(x, x, out, **options)))
        return ng.matmul(x, x, out, **options)

    on_device(x, out, function=gram, transpose_b=True, conj_b=conjugate, config=SMALL)
    other = (lambda y: y.T.conj()) if conjugate else np.transpose
    assert np.array_equal(out, other(out)) and error(out, x, other(x)).max() < (8 if spoilt else 0.6)
    assert "by one triangle" in plans[0] and plans[0].count("to int8 residues") == 1 + conjugate


@on_hopper
@pytest.mark.usefixtures("device")
@pytest.mark.parametrize(("seed", "out_dtype"), sweep(range(6), [F64, F32], usual=1), ids=str)
def test_the_whole_epilogue(seed, out_dtype):
    options = random_options(seed, (2,), 20, 24, 70, blocks=False)
    check_fused(*operands(20, 24, 70, F64, out_dtype, stacks=((2,), (2,))), config=SMALL, **options)


@pytest.mark.parametrize(("arch", "kernel"), some([("sm_86", "mma"), ("sm_75", "mma_turing"), ("sm_80", "mma")], 0))
def test_older_chips_share_the_tiles_with_their_own_native_kernel(arch, kernel, request):
    a, b = normal((390, 64)), normal((64, 20))
    a[200, 32:], b[:32, 3] = 0, 0
    if GPU:
        request.getfixturevalue("as_older_chip")(arch)
    with contextlib.nullcontext() if GPU else ng.emulate(arch):
        errors = error(product(a, b, kernel=kernel), a, b)
    assert max(errors[:128].max(), errors[256:].max()) < 0.4 < errors[128:256].max() < 4


def counted(x, at, counts):
    counts[at.row, at.col] += 1
    return x


@on_hopper
@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("layout", some(["NNT", "NNN"], 0))
def test_each_element_takes_the_epilogue_once_whichever_path_makes_it(layout):
    a, b, out = operands(390, 130, 40, F64, layout=layout)
    a[200, 1:], b[0, 129], out[...] = 0, 0, 1
    a[200, 0] = 1  # its one term with that column is zero, which no bound can prove
    counts = np.zeros(out.shape, I32)
    on_device(a, b, out, beta=2, epilogue=counted, epilogue_args=(counts,), config=SMALL)
    assert (counts == 1).all() and np.array_equal(out, a @ b + 2)


@on_hopper
@pytest.mark.wide
@pytest.mark.usefixtures("device", "planned_afresh")
def test_panels_keep_the_place_of_each_element(monkeypatch):
    monkeypatch.setattr(panels, "MOST_BYTES", 1_000_000)
    extras = fenced(integers((264,), F32, 4)), fenced(integers((1, 140), F32, 5)), 3
    check_fused(*operands(264, 140, 40, F64), config=SMALL, epilogue=by_place, epilogue_args=extras)


@on_hopper
@pytest.mark.wide
@pytest.mark.usefixtures("device", "planned_afresh")
def test_a_hermitian_product_in_panels(monkeypatch):
    monkeypatch.setattr(panels, "MOST_BYTES", 2_000_000)
    x, out = fenced(normal((264, 100), C128)), fenced(poison((264, 264), C128))
    on_device(x, out, function=lambda x, out: ng.matmul(x, x, out, transpose_b=True, conj_b=True, config=SMALL))
    assert np.array_equal(out, out.T.conj()) and error(out, x, x.T.conj()).max() < 0.6


@on_hopper
@pytest.mark.usefixtures("device", "planned_afresh")
def test_a_k_that_would_overflow_int32_runs_in_panels(monkeypatch):
    if not GPU:
        monkeypatch.setattr(panels, "DEEPEST_INT8", 255)
        monkeypatch.setattr(residue_panels, "DEEPEST_INT8", 255)
    k = 2**18 + 5 if GPU else 300
    # Each sum of residues grows with K here, as all its terms are the same.
    a, b = (np.repeat(normal(shape), k, axis) for axis, shape in ((1, (40, 1)), (0, (1, 24))))
    assert error(product(a, b), a, b).max() < (40 if GPU else 2)


@pytest.mark.parametrize(("size", "dtype"), [(16384, F64), (8192, C128), (30000, F64)], ids=str)
def test_the_workspace_keeps_its_bound_and_panels_share_their_residues(size, dtype):
    choice = choose(problem(size, size, size, dtype), H100)
    made, products = (sum(type(x).__name__ == name for x in choice.steps) for name in (Residues.__name__, "Guard"))
    assert choice.kernel == "wgmma" and room(choice.launches.workspaces) <= 4 * 2**30 and made < 2 * products


@pytest.mark.parametrize(
    ("chip", "shape", "kernel"),
    [
        (H100, (8192, 8192, 8192), "wgmma"),
        (H100, (2048, 2048, 2048), "dmma"),
        (H100, (16384, 16384, 512), "dmma"),
        (A100, (8192, 8192, 8192), "mma"),
        (B200._replace(passed=frozenset({"tcgen05"})), (8192, 8192, 8192), "tcgen05"),
        (RTX, (1024, 1024, 1024), "mma"),
        (RTX, (100, 100, 100), "simt"),
        (T4, (512, 512, 512), "mma_turing"),
        (Chip("GTX 1660", (7, 5), 22), (4096, 4096, 4096), "simt"),
        (Chip("H20", (9, 0), 78), (1024, 1024, 1024), "wgmma"),
    ],
    ids=str,
)
def test_the_default(chip, shape, kernel):
    choice = choose(problem(*shape), chip)
    assert choice.kernel == kernel and ("as int8 residues" in choice.why) == (kernel not in ("dmma", "simt"))


def test_a_symmetric_product_counts_its_one_copy():
    x = dense((8192, 8192), F64)
    gram = describe(x, x.transposed, None, None, one_address=True)[0]
    assert gram.symmetric and choose(gram, H100).kernel == "wgmma"


def test_real_times_complex_stays_native_where_that_is_half_the_work():
    mixed = describe(dense((8192, 8192), F64), dense((8192, 8192), C128), None, None)[0]
    assert [choose(mixed, chip).kernel for chip in (H100, RTX)] == ["sliced", "mma"]


@pytest.mark.parametrize("kernel", ["dmma", "sliced", "simt"])
def test_the_native_kernels_stay_native(kernel):
    assert [x.program.name for x in choose(problem(8192, 8192, 8192), H100, kernel).launches.launches] == [kernel]


def test_a_default_with_no_room_for_residues_is_native():
    job = MatmulJob(problem(8192, 8192, 8192, C128), None, None).without_copies(H100)
    assert not job.choice(H100).launches.workspaces
    assert MatmulJob(job.problem, "wgmma", None).without_copies(H100) is None


@on_hopper
@pytest.mark.usefixtures("device", "planned_afresh")
@pytest.mark.parametrize("lacks", ["size", "memory"])
def test_a_stored_default_plan_leaves_residues_where_it_lacks_the_size_or_the_memory(lacks, monkeypatch):
    def refuse(size, stream):
        raise MemoryError if lacks == "memory" else AssertionError("a native product has no workspace")

    arrays, most_waste = operands(20, 24, 40, F64), residues.MOST_WASTE
    monkeypatch.setattr(residues, "MOST_WASTE", math.inf)
    monkeypatch.setattr("numbagemm.planning.ranking.nanoseconds", lambda steps, chip: -len(steps))
    plan = pickle.loads(pickle.dumps(ng.plan(*map(ng.to_device, arrays[:2]))))
    assert plan.kernel == "wgmma"
    monkeypatch.setattr(residues, "MOST_WASTE", most_waste if lacks == "size" else math.inf)
    monkeypatch.setattr(devices.current(), "allocate", refuse)
    forget_routes()
    check(*arrays, run=lambda *x: on_device(*x, function=plan))


@on_hopper
@pytest.mark.usefixtures("device")
def test_what_residues_leave_to_other_kernels():
    with pytest.raises(ValueError, match="takes no axis of length 0"):
        ng.matmul(np.ones((4, 0)), np.ones((0, 4)), kernel="mma")
    with pytest.raises(ValueError, match="takes neither groups nor block scales"):
        ng.grouped_matmul(np.ones((8, 8)), np.ones((1, 8, 8)), [0, 8], kernel="wgmma")
    with pytest.raises(ValueError, match="takes no float64"):
        ng.matmul(np.ones((8, 8)), np.ones((8, 8)), kernel="register_tile")


@on_hopper
@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_a_graph_takes_the_guards_verdict_afresh_and_gives_the_same_bits(dtype, torch):
    a, b = torch.randn(2, 6000, 6000, dtype=getattr(torch, dtype), device="cuda")
    eager, out = ng.matmul(a, b), torch.empty_like(a)
    assert ng.plan(a, b).kernel == "wgmma"
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        ng.matmul(a, b, out)
    kept = a.clone()
    for spoilt in slice(0), slice(700, 701), slice(None, None, 100), slice(0):
        a.copy_(kept)[spoilt, 3] = math.nan
        out.fill_(1)
        graph.replay()
        torch.testing.assert_close(out, a @ b, rtol=0, atol=1e-10, equal_nan=True)
    assert out.equal(eager)


@on_hopper
@pytest.mark.gpu
def test_einsum_and_pytorchs_own_products_take_residues_too(torch):
    import numbagemm.torch

    a, b = torch.randn(2, 6144, 6144, dtype=torch.float64, device="cuda")
    named, native = (ng.matmul(a, b, kernel=kernel) for kernel in ("wgmma", "dmma"))
    assert not named.equal(native) and (named - native).abs().max() < 1e-10
    assert ng.einsum("ik,kj->ij", a, b).equal(named)
    with numbagemm.torch.enable():
        assert (a @ b).equal(named) and torch.addmm(b[0], a, b).equal(named + b[0])
