"""A user's function as the epilogue: what tells it from another, what it may use, and its errors."""

import builtins
import collections
import contextlib
import contextvars
import functools
import math
import pickle
import subprocess
import sys
import types
from pathlib import Path

import numba
import numpy as np
import pytest
from numba import cuda
from numba.cuda.extending import overload, register_jitable
from support import BF16, E4M3, F16, F32, F64, GPU, assert_equal, chip_for, integers, overwrite

import numbagemm as ng
from numbagemm.jit.snapshots import snapshot
from numbagemm.kernels import gemv
from numbagemm.kernels.registry import KERNELS
from numbagemm.runtime import compiler

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.hopper]

A, B = integers((3, 5), F64), integers((5, 4), F64)
X = A @ B
matmul = functools.partial(ng.matmul, A, B, config=gemv.Config())  # the quickest kernel to compile
Pair = collections.namedtuple("Pair", ["first", "second"])
GAIN, TABLE, settings = 2, np.zeros(4), types.ModuleType("settings")


@register_jitable
def helper(x):
    return GAIN * x


@cuda.jit(device=True)
def jitted(x):
    return GAIN * x


settings.scaled = lambda x: x * settings.gain


def capturing(value):
    return lambda x: x * value


def by_default(value):
    return lambda x, gain=value: x * gain


def by_keyword(value):
    return lambda x, *, gain=value: x * gain


def by_global(function):
    def make(value):
        globals()["GAIN"] = settings.gain = TABLE[1] = value
        return function

    return make


MAKERS = {
    "closure": capturing,
    "default": by_default,
    "keyword": by_keyword,
    "global": by_global(lambda x: x * GAIN),
    "helper": by_global(lambda x: helper(x)),
    "device function": by_global(lambda x: jitted(x)),
    "dispatcher": by_global(jitted),
    "module": by_global(lambda x: x * settings.gain),
    "array": by_global(lambda x: x * TABLE[1]),
    "inner function": by_global(lambda x: (lambda: x * GAIN)()),
    "package": by_global(lambda x: settings.scaled(x)),
    "eval": lambda value: eval("lambda x: inner(x)", {"inner": eval(f"lambda x: x * {value}", {})}),
    "function as a default": lambda value: lambda x, inner=capturing(value), same=math.fabs: inner(x) * same(1.0),  # noqa: B008
    "narrow float": lambda value: capturing(BF16.type(value)),
    "tuple": lambda value: (lambda pair: lambda x: x * pair.second)(Pair(0, value)),
    "function": lambda value: (lambda inner: lambda x: inner(x))(capturing(value)),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_snapshot_follows_each_captured_value_and_keeps_it(make):
    first, second, again = (snapshot(make(value)) for value in (2, 3, 2))
    assert first == again != second and repr(first) == repr(again) != repr(second)
    assert second.restore()(1) == 3


@pytest.fixture
def links(monkeypatch):
    """The distinct kernels that calls have needed."""
    links, compiled = set(), compiler.compiled
    monkeypatch.setattr(compiler, "compiled", lambda x, *more: links.add(compiler.identity(x)) or compiled(x, *more))
    return links


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(x, id=name, marks=[] if name in ("keyword", "package") else pytest.mark.wide)
        for name, x in MAKERS.items()
    ],
)
def test_a_captured_value_that_changes_becomes_an_argument(make, links):
    for value in 2, 3, 2, 0, -1, 5:
        np.testing.assert_array_equal(matmul(epilogue=make(value)), X * value)
    assert len(links) <= (5 if make is MAKERS["eval"] else 2)  # whose code itself changes


@pytest.mark.wide
def test_no_branch_is_pruned_by_a_value_that_changes(links):
    def choosing(switch, power, pair):
        def epilogue(x):
            if switch == 2:
                return x**power
            return pair[power % 2] if switch else -x

        return epilogue

    for switch, power in (1, 1), (2, 3), (0, 2), (2, 2), (1, 2), (1, 3):
        epilogue = choosing(switch, power, (power, -power))
        np.testing.assert_array_equal(matmul(epilogue=epilogue), np.broadcast_to(epilogue(X), X.shape))
    assert len(links) == 2


@pytest.mark.wide
def test_a_number_that_must_be_a_literal_stays_compiled_in():
    def with_room(size):
        return lambda x: x + len(cuda.local.array(size, np.float32))

    for size in 2, 3:
        np.testing.assert_array_equal(matmul(epilogue=with_room(size)), X + size)


@pytest.mark.wide
def test_plans_share_a_kernel_and_keep_their_own_values(links):
    plans = {
        rate: ng.plan(A, B, config=gemv.Config(), epilogue=lambda x, rate=rate: x - rate) for rate in (0.5, 1.5, 2.5)
    }
    for rate, plan in plans.items():
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(plan))(A, B), X - rate)
    assert len(links) == 2


def test_values_that_python_finds_equal_are_told_apart():
    values = 0, 0.0, -0.0, False, np.float32(0), np.float64(0), (0,), np.zeros(1), np.zeros(1, int), math.exp, np.exp
    assert len({repr(snapshot(capturing(value))) for value in values}) == len(values)


def test_the_same_lambda_compiles_once(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBAGEMM_CACHE_DIR", str(tmp_path))
    links, link = [], compiler.link
    monkeypatch.setattr(compiler, "link", lambda *arguments: links.append(arguments) or link(*arguments))
    a, b, out = map(ng.to_device, (A, B, X))
    for sign in 1.0, 0.0, -0.0:
        ng.matmul(a, b, out, config=gemv.Config(), epilogue=lambda x, at, y: math.copysign(x, y), epilogue_args=(sign,))
        np.testing.assert_array_equal(ng.to_host(out), np.copysign(X, sign))
    assert len(links) == 1


def test_another_process_finds_the_same_kernel():
    code = "import math, numbagemm.jit.snapshots as s; g = 2; print(s.snapshot(lambda x: math.exp(g * x)))"
    assert len({subprocess.check_output([sys.executable, "-c", code]) for _ in range(2)}) == 1


def test_a_plan_keeps_the_values_that_it_was_made_with():
    plan = ng.plan(A, B, config=gemv.Config(), epilogue=MAKERS["module"](5))
    settings.gain = 6
    np.testing.assert_array_equal(plan(A[:2], B), 5 * X[:2])  # which is another kernel


def branching(x, at, *limits):
    total = 0.0
    for i in range(at.col):
        total += i
    return min(max(x, limits[0]), limits[1]) + total if at.row else np.tanh(x) ** 2


def test_what_numba_can_compile():
    expected = np.where(np.arange(3)[:, None], X.clip(-1, 2.5) + np.array([0, 0, 1, 3]), np.tanh(X) ** 2)
    np.testing.assert_allclose(matmul(epilogue=branching, epilogue_args=[-1, np.float16(2.5)]), expected)
    np.testing.assert_array_equal(matmul(epilogue=abs), abs(X))
    np.testing.assert_array_equal(matmul(epilogue=numba.njit("int32(float32)")(lambda x: x / 2)), np.trunc(X / 2))


def exchanging(x, at, halves, bytes_, kept):
    kept[at.row, at.col] = x
    return halves[at.col] * bytes_[halves.shape[0] - 1]


def test_arrays_of_narrow_floats_are_read_and_written_as_float32():
    halves, bytes_, kept = np.arange(4, dtype=F16)[::-1], np.broadcast_to(E4M3.type(0.5), 4), np.zeros((4, 3), BF16).T
    result = matmul(epilogue=exchanging, epilogue_args=(halves, bytes_, kept))
    np.testing.assert_array_equal(result, np.broadcast_to(halves / 2, X.shape))
    np.testing.assert_array_equal(kept.astype(F32), X)


def misspelt(x):
    y = x + 1
    return math.expp(y)


def mistyped(x):
    y = x + 1
    return len(y)


def with_a_dict(x):
    return x * MAKERS["gain"]


def through_a_helper(x):
    return mistyped(x)


def with_no_result(x):
    if x > 0:
        return x


def in_halves(x):
    return np.float16(x) * np.float16(2)


def stub(x):
    return x


overload(stub, target="cuda")(lambda x: lambda x: 2 * x)


@pytest.mark.parametrize(
    ("function", "reason", "line"),
    [
        (misspelt, "expp", "    return math.expp(y)"),
        (mistyped, "Numba has no len(float64)", "    return len(y)"),
        (through_a_helper, "Numba has no len(float64)", "    return len(y)"),
        (with_a_dict, "MAKERS", '    return x * MAKERS["gain"]'),
        (with_no_result, "it returns Optional", "def with_no_result(x):"),
        (in_halves, "use float32", "def in_halves(x):"),
        (lambda x: stub(x), "`@overload`", "def stub(x):"),
    ],
)
def test_what_it_cannot_gives_a_short_error_at_the_users_line(function, reason, line):
    number, out = Path(__file__).read_text().splitlines().index(line) + 1, np.ones(X.shape)
    with pytest.raises(TypeError, match="the epilogue cannot be compiled") as caught:
        matmul(out, epilogue=function)
    first, place, source = str(caught.value).splitlines()
    assert reason in first and place == f'  File "{__file__}", line {number}' and source.strip() == line.strip()
    assert (out == 1).all() and (caught.value.__context__ is None or caught.value.__suppress_context__)


def recursive(x):
    return recursive(x - 1) if x > 0 else x


def test_recursion_and_captured_large_arrays_are_refused():
    with pytest.raises(TypeError, match="recursive calls itself"):
        matmul(epilogue=recursive)
    with pytest.raises(TypeError, match="keyword-only parameter"):
        matmul(epilogue=lambda x, at, *rest, gain=2: x, epilogue_args=(1, 2))
    array = ng.to_device(np.zeros((100, 100)))
    with pytest.raises(TypeError, match="captures the array `array`; pass it in `epilogue_args`"):
        matmul(epilogue=lambda x: x + array[0, 0])


def test_max_and_min_treat_nan_as_python_does():
    def extremes(x, at, most=max):
        spelled = builtins.max(x, builtins.abs(-0.5))
        return (max(x, 0.0), min(x, 0.0), max(0.0, x), most(x, 1.0), min((x, 0.0)), max(x, 0, 1), spelled)[at.col]

    a, b = np.array([[np.nan], [-2], [3]]), np.ones((1, 7))
    expected = [[extremes(x, types.SimpleNamespace(col=col)) for col in range(7)] for x in a[:, 0]]
    np.testing.assert_array_equal(
        ng.matmul(a, b, config=gemv.Config(), epilogue=lambda x, at: extremes(x, at)), expected
    )


def positive(x):
    if x < 0:
        raise ValueError("a negative sum")
    return x


class TooLarge(Exception):
    pass


def checking(x):
    if x >= 10_000:
        raise np.linalg.LinAlgError
    if x >= 100:
        raise TooLarge
    return 2 * positive(x)


def test_an_exception_is_raised_by_its_call_and_the_next_one_works():
    a, b, out = map(ng.to_device, (abs(A), abs(B), X))
    for values, error, message in [
        (abs(A), None, ""),
        (-abs(A), ValueError, r"a negative sum(.|\n)*test_functions.py., line \d+"),
        (100 * abs(A), TooLarge, "raised by the epilogue"),
        (10_000 * abs(A), np.linalg.LinAlgError, "raised by the epilogue"),
        (abs(A), None, ""),
    ]:
        overwrite(a, values)
        with pytest.raises(error, match=message) if error else contextlib.nullcontext():
            ng.matmul(a, b, out, config=gemv.Config(), epilogue=checking)
            assert_equal(out, 2 * abs(A) @ abs(B))


def test_what_numba_raises_by_itself_comes_from_the_next_call():
    a, b, out = map(ng.to_device, (0 * A, B, X))
    call = functools.partial(ng.matmul, a, b, out, config=gemv.Config(), epilogue=lambda x: (1.0, 2.0)[int(x)])
    call()
    overwrite(a, 9 * A)
    with pytest.raises(IndexError, match="in this call or in an earlier call"):
        call()
        cuda.synchronize() if GPU else None
        call()
    assert np.isnan(ng.to_host(out)[X != 0]).all()


@pytest.mark.wide
@pytest.mark.parametrize("kernel", [pytest.param(x, marks=chip_for(x)) for x in KERNELS])
def test_every_kernel_outlives_an_exception(kernel):
    a = np.ones((100 if kernel == "stack" else 200, 72), F64 if kernel == "dmma" else F16)
    with pytest.raises(ValueError, match="a negative sum"):
        ng.matmul(a, -a.T, kernel=kernel, epilogue=positive)
    assert (ng.matmul(a, a.T, kernel=kernel, epilogue=positive) == 72).all()


def filling(x, at, first, second):
    first[at.row, at.col] = x
    return second[at.col, at.row]


@pytest.mark.filterwarnings("ignore:products will run slowly")
@pytest.mark.parametrize("copied", [False, True], ids=["in place", "copied to the device"])
def test_one_numpy_array_twice(copied):
    memory = np.zeros((4, 9))
    run = contextvars.Context().run if copied else lambda call, **options: call(**options)  # outside `emulate`
    result = run(matmul, epilogue=filling, epilogue_args=(memory[1:, ::2], memory.T[::2, 1:]))
    np.testing.assert_array_equal(result, X)
    np.testing.assert_array_equal(memory[1:, :8:2], X)
    assert not memory[0].any() and not memory[:, 1::2].any()


def counting(x, at, counts):
    cuda.atomic.add(counts, (0, 0), 1)
    return x


def flattening(x, at, kept):
    kept.flat[0] = x
    return x


@pytest.mark.parametrize("writing", [counting, flattening])
def test_a_write_that_would_be_lost_is_refused(writing):
    out = np.ones(X.shape)
    with pytest.raises(ValueError, match=r"epilogue_args\[0\] is written, and overlaps out"):
        matmul(out, epilogue=writing, epilogue_args=(out[1:],))
    with pytest.raises(ValueError, match=r"epilogue_args\[0\] is read-only"):
        matmul(out, epilogue=writing, epilogue_args=(np.broadcast_to(0.0, (1, 1)),))
    assert (out == 1).all()


@pytest.mark.wide
def test_an_input_that_the_function_writes_is_read_as_it_was():
    a = ng.to_device(A)
    assert_equal(ng.matmul(a, ng.to_device(B), config=gemv.Config(), epilogue=counting, epilogue_args=(a,)), X)
    assert ng.to_host(a)[0, 0] == A[0, 0] + X.size
