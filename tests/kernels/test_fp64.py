"""float64 products: the pipeline, its split along K, and stacks of small matrices."""

import numpy as np
import pytest
from support import F32, F64, GPU, LAYOUTS, check, fenced, integers, operands, poison, some, sweep

import numbagemm as ng
from numbagemm.kernels import fp64, gemv, stack

pytestmark = [pytest.mark.hopper, pytest.mark.usefixtures("device")]

SMALLEST = fp64.CONFIGS[-1]
FORMS = [SMALLEST, stack.Config(), gemv.Config()]
MANY = 100_003 if GPU else 19


@pytest.mark.parametrize(
    ("config", "layout"), sweep([*fp64.CONFIGS, fp64.Pipelined(96, 32, 32, (2, 1), 2)], LAYOUTS, usual=(2,)), ids=str
)
def test_every_config_and_layout(config, layout):
    for shape in [(2, 2, 2), (130, 66, 202)] + [(1000, 1512, 1096)] * bool(GPU):
        check(*operands(*shape, F64, layout=layout), config=config)


@pytest.mark.parametrize(("config", "layout"), sweep([SMALLEST, fp64.CONFIGS[0]], ["TN", "NT"], usual=1), ids=str)
def test_odd_sizes_move_one_element_at_a_time(config, layout):
    for shape in [(3, 5, 7), (129, 33, 101)] + [(999, 1001, 515)] * bool(GPU):
        check(*operands(*shape, F64, layout=layout), config=config)


@pytest.mark.parametrize(("config", "layout"), sweep(FORMS, ["RSS", "SNR", "NTT"]), ids=str)
def test_any_strides_stacks_and_alignment_with_the_epilogue(config, layout):
    shapes = (2, 1, 3, 18, 10), (2, 1, 10, 12), (2, 2, 3, 18, 12)
    a, b, out = (fenced(integers(shapes[i], F64, i), layout[i], shift=i == 1) for i in range(3))
    check(a, b, out, config=config, alpha=0.5, beta=2)


@pytest.mark.filterwarnings("ignore:invalid value encountered in matmul")
@pytest.mark.parametrize("config", FORMS, ids=str)
def test_nan_and_infinity_stay_where_they_belong(config):
    a, b, out = operands(6, 4, 10, F64, stacks=((5,), (5,)))
    a[1], a[3, 2:], a[3, 1, 0], b[:, 0] = np.nan, np.nan, np.inf, 1
    check(a, b, out, config=config, beta=0, c=fenced(poison(out.shape, F64)))


@pytest.mark.parametrize("config", [SMALLEST, *(pytest.param(x, marks=pytest.mark.wide) for x in FORMS[1:])], ids=str)
def test_vectors_and_no_k(config):
    check(*operands(10, 16, 0, F64), config=config if config is SMALLEST else None)  # specialists take no empty axis
    check(fenced(integers((40, 50), F64)), fenced(integers((50,), F64)), fenced(poison((40,), F64)), config=config)


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((4, 4, 4), "NN"),
        ((23, 23, 23), "NN"),
        pytest.param((56, 9, 56), "NT", marks=pytest.mark.wide),
        *(pytest.param((n, n, n), LAYOUTS[n % 4], marks=pytest.mark.wide) for n in (1, 3, 5, 8, 9, 16, 32, 33, 48, 55)),
        pytest.param((3, 2, 100), "TT", marks=pytest.mark.wide),
    ],
    ids=str,
)
def test_a_long_stack_of_small_matrices(shape, layout):
    count = MANY if max(shape) < 10 else MANY // 100 + 17
    for kernel in None, "dmma":
        check(*operands(*shape, F64, layout=layout, stacks=((count,), (count,))), kernel=kernel)


@pytest.mark.parametrize("n", [56, pytest.param(64, marks=pytest.mark.wide)])
def test_a_stack_of_larger_matrices_gets_a_short_pipeline(n):
    arrays = operands(n, n, n, F64, stacks=((MANY // 100 + 17,),) * 2)
    assert ng.plan(*arrays, kernel="dmma").config.stages == 2
    check(*arrays, kernel="dmma")


@pytest.mark.parametrize(
    ("shape", "layout", "batch"),
    some([((32, 32, 1250), "TN", ()), ((5, 19, 2051), "NTT", (2,)), ((1, 1, 3000), "NN", ())], 2),
    ids=str,
)
def test_a_split_along_k_applies_the_epilogue_once(shape, layout, batch):
    m, n, k = shape
    a, b, out = operands(m, n, k * 101 if GPU else k, F64, layout=layout, stacks=(batch, batch))
    assert " parts" in str(ng.plan(a, b, out, kernel="dmma"))
    check(a, b, out, kernel="dmma", beta=0, c=fenced(poison(out.shape, F64)))
    check(a, b, out, kernel="dmma", alpha=0.5, beta=-2, c=fenced(integers((n,), F32, 3)))


@pytest.mark.parametrize("kernel", [None, "dmma"])
def test_random_numbers_keep_all_their_bits_the_same_way_each_time(kernel):
    a = np.random.default_rng(0).standard_normal((400_000 if GPU else 1500, 32))
    array = ng.to_device(a)
    results = [ng.to_host(ng.matmul(array, array, transpose_a=True, kernel=kernel)) for _ in range(50 if GPU else 2)]
    assert abs(results[0] - a.T @ a).max() < 1e-14 * len(a)
    assert all(np.array_equal(result, results[0]) for result in results)


@pytest.mark.parametrize(("arch", "kernel"), [("sm_80", "dmma"), ("sm_80", None), ("sm_86", None)])
def test_other_architectures_in_the_emulator(arch, kernel):
    with ng.emulate(arch, seed=1):
        check(*(arrays := operands(40, 34, 70, F64)), kernel=kernel)
        plan = ng.plan(*arrays, kernel=kernel)
        assert plan.kernel in (["dmma", "sliced"] if arch == "sm_80" else ["simt"])
        assert ("m8n8k4" in plan.ptx) == (arch == "sm_80") and "m16n8" not in plan.ptx


@pytest.mark.gpu
@pytest.mark.parametrize("layout", ["NN", "TT"])
def test_ptx_for_sm_80_on_this_gpu(layout, as_older_chip):
    as_older_chip("sm_80")
    for shape, batch in ((520, 776, 300), ()), ((31, 33, 9001), ()), ((23, 16, 9), (99,)):
        check(*operands(*shape, F64, layout=layout, stacks=(batch, batch)), kernel="dmma")
