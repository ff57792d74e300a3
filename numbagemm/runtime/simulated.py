"""Numba's simulator as a device. It runs a kernel's Python source, and so no PTX."""

import itertools
import math
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba import cuda

from ..core.chip import Chip
from ..core.dtypes import DType
from ..core.launch import Array, Launch, Pointer, Scalar, map_arguments
from ..core.notices import progress
from ..core.views import View
from .cpu import Cpu, spanned
from .device import Bound


class Simulated(Cpu):
    chip = Chip("Numba's simulator", (0, 0), 1, runs_ptx=False)
    largest_cube = 256
    way_out = "unset NUMBA_ENABLE_CUDASIM"

    def load(self, launch: Launch) -> "_Kernel":
        return _Kernel(launch)

    def upload(self, array: Any) -> Any:
        return cuda.to_device(array.copy("K"))


class _Pointer:
    """A pointer to the first element of a view. It refuses to leave the memory that the view spans."""

    def __init__(self, view: View, dtype: DType, writable: bool, stored: Callable[[], None] | None) -> None:
        self.elements, self.stored = spanned(view, writable).view(dtype), stored
        self.origin = (view.address - view.span[0]) // dtype.itemsize

    def place(self, index: int) -> int:
        if not 0 <= self.origin + index < len(self.elements):
            raise IndexError(f"element {index} lies outside the array")
        return self.origin + index

    def __getitem__(self, index: int) -> Any:
        return self.elements[self.place(index)]

    def __setitem__(self, index: int, value: Any) -> None:
        self.elements[self.place(index)] = value
        if self.stored:
            self.stored()


class _Kernel:
    registers = 0

    def __init__(self, launch: Launch) -> None:
        self.launch = launch

    def bind(self, views: Mapping[str, View], scalars: Mapping[str, Any], stream: int) -> Bound:
        return SimpleNamespace(run=lambda: self._run(views, scalars))

    def _run(self, views: Mapping[str, View], scalars: Mapping[str, Any]) -> None:
        program: Any = self.launch.program
        stores, size = itertools.count(), math.prod(views["out"].shape)

        def fill(argument: Any) -> Any:
            if isinstance(argument, Pointer):
                stored = (lambda: show(next(stores) / size)) if argument.name == "out" else None
                return _Pointer(views[argument.name], argument.dtype, argument.name in self.launch.written, stored)
            if isinstance(argument, Array):
                view = views[argument.name]
                data, origin = spanned(view, argument.written), view.address - view.span[0]
                return np.ndarray(view.shape, view.dtype, data, origin, view.strides)
            return scalars[argument.name] if isinstance(argument, Scalar) else argument

        with progress("simulating") as show:
            kernel = cuda.jit(program.main.python)[self.launch.blocks, program.threads]
            kernel(*map_arguments(fill, self.launch.arguments))
