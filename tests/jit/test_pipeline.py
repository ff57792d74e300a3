"""The short pipeline for our own device functions: what it shares, and what it leaves to Numba."""

import gc
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
from numba import cuda
from numba.cuda.core.errors import TypingError
from support import launch, without_gpu

from numbagemm.jit import device, int32, unroll
from numbagemm.jit.functions import specialise


@dataclass(frozen=True)
class Inner:
    value: Any
    unused: int = 0

    @device
    def get(self):
        return self.value

    @device
    def memory(self):
        return cuda.shared.array(4, np.int32).ctypes.data


@dataclass(frozen=True)
class Outer:
    inner: Inner
    count: int = 1

    @device
    def total(self, x):
        for _ in unroll(self.count):
            x += self.inner.get()
        return x


def code_of(method):
    return specialise(method.python)


def test_methods_that_fold_to_the_same_code_share_it():
    assert code_of(Outer(Inner(1, unused=1)).total) is code_of(Outer(Inner(1, unused=2)).total)
    assert code_of(Outer(Inner(1)).total) is not code_of(Outer(Inner(2)).total)
    assert code_of(Outer(Inner(1)).total) is not code_of(Outer(Inner(1), count=2).total)


def test_equal_constants_of_other_types_share_no_code():
    values = 0, 0.0, -0.0, False, "0", np.int32(0), np.float32(0), np.float32(-0.0), (0,), (0.0,), np.int32, np.int64
    assert len({code_of(Inner(value, unused=100 + i).get) for i, value in enumerate(values)}) == len(values)


def test_each_owner_has_its_own_shared_memory():
    first, second = Inner(0, unused=1).memory, Inner(0, unused=2).memory

    @cuda.jit
    def kernel(out):
        out[0] = first() != second()

    launch(kernel, 1, 1, out := np.zeros(1, np.int32))
    assert out[0] == 1


@device
def widens(x):
    total = int32(0)
    for i in range(x):
        total = total + (0.5 if i else 1)
    return total


@device
def has_a_closure(x):
    def twice(y):
        return y + x

    return twice(x)


@device
def asks_for_a_type(x):
    return 1 if isinstance(x, float) else 2


@pytest.mark.parametrize("function", [widens, has_a_closure, asks_for_a_type], ids=lambda function: function.__name__)
def test_a_function_gives_what_python_does(function):
    @cuda.jit
    def kernel(out):
        out[0] = function(4)

    launch(kernel, 1, 1, out := np.zeros(1))
    assert out[0] == function(4)


def test_a_kernel_for_the_debugger_keeps_the_functions_that_it_calls():
    total = Outer(Inner(7)).total

    def kernel(x):
        x[0] = total(x[0])

    codes, _ = cuda.compile_all(kernel, (cuda.int32[::1],), cc=(7, 5), debug=True, opt=False, output="ptx")
    assert re.search(r"\.weak \.func .*total", "".join(codes))


@device
def is_wrong(x):
    return x.no_such_attribute


@pytest.mark.parametrize("enabled", [True, False])
def test_a_failed_compile_leaves_the_collector_as_it_was(enabled):
    gc.enable() if enabled else gc.disable()
    try:
        with pytest.raises(TypingError, match=r"return x\.no_such_attribute"):
            cuda.compile_ptx(lambda x: is_wrong(x), (cuda.int32[::1],), cc=(7, 5))
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


def test_our_kernels_do_not_need_numbas_own_pipeline():
    script = """
import sys; sys.path.append("tests/helpers")
from support import BF16, F32, H100, operands, pinned, problem_of
from numbagemm.jit.bridge import pipeline
from numbagemm.kernels import sm80, sm90
from numbagemm.runtime import compiler

for dtype, config in (F32, sm90.PIECES_CONFIGS[0]), (BF16, sm80.CONFIGS[0]):
    for launch in pinned(problem_of(*operands(520, 520, 128, dtype)), config).launches.launches:
        compiler.link(launch, H100, "ptx")
print([function.__name__ for function, _ in pipeline._refused])
"""
    run = without_gpu("-c", script)
    assert run.stdout == "[]\n", run.stderr
