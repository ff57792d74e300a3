"""The plain kernel's own source, run by Numba's simulator. Needs NUMBA_ENABLE_CUDASIM=1."""

import pytest
from numba import cuda
from simt_cases import SimtCases
from support import H100, backing_bytes, offset_in_backing, problem_of

from numbagemm.kernels import simt
from numbagemm.launch import Pointer, Scalar, map_arguments

pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered")  # integers wrap, as on a GPU


class Memory:
    """A pointer to an array's first element, which refuses to leave the memory around the array."""

    def __init__(self, array, dtype):
        self.elements, self.origin = backing_bytes(array).view(dtype), offset_in_backing(array) // dtype.itemsize

    def place(self, index):
        assert 0 <= self.origin + index < len(self.elements)
        return self.origin + index

    def __getitem__(self, index):
        return self.elements[self.place(index)]

    def __setitem__(self, index, value):
        self.elements[self.place(index)] = value


def simulate(a, b, out, c=None, alpha=1, beta=None, config=None):
    beta = int(c is not None) if beta is None else beta
    c = (out if c is None else c) if beta else None
    values = {"a": a, "b": b, "out": out, "c": c, "alpha": alpha, "beta": beta}

    def fill(argument):
        if isinstance(argument, Pointer):
            return Memory(values[argument.name], argument.dtype)
        return argument.dtype.type(values[argument.name]) if isinstance(argument, Scalar) else argument

    launch = simt.launch(problem_of(a, b, out, c, scaled=alpha != 1), config or simt.Config(16), H100)
    blocks = min(launch.blocks, 2)  # so that a block takes several tiles
    cuda.jit(launch.program.main.python)[blocks, launch.program.threads](*map_arguments(fill, launch.arguments))


@pytest.fixture
def run():
    return simulate


class TestInTheSimulator(SimtCases):
    pass
