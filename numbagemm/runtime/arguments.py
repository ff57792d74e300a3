"""A launch's arguments as the bytes that its kernel takes."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..core.launch import Array, Fixed, Launch, Mapped, Pointer, Scalar, map_arguments
from ..core.tensor_map import TensorMap
from ..core.views import View
from .compiler import TENSOR_MAP


class Arguments:
    """A launch's arguments end to end, with gaps for the placeholders.

    `offsets` are those of the kernel's parameters.
    """

    def __init__(self, launch: Launch) -> None:
        self._packed = bytearray()
        self._gaps: list[tuple[int, Any]] = []
        offsets: list[int] = []

        def pack(argument: Any) -> Any:
            if isinstance(argument, Fixed):
                return None
            if isinstance(argument, Array):
                return map_arguments(pack, _fields(argument))
            start = len(self._packed)
            if isinstance(argument, np.generic):
                self._packed += argument.tobytes()
            else:
                self._gaps.append((start, argument))
                self._packed += bytes(_size(argument))
            offsets.append(start)
            if isinstance(argument, Scalar) and argument.dtype.kind == "c":  # two parameters
                offsets.append(start + argument.dtype.itemsize // 2)
            return None

        map_arguments(pack, launch.arguments)
        self.offsets = np.array(offsets, np.intp)

    def filled(self, values: Mapping[str, Any], encode: Callable[[TensorMap, int], bytes]) -> bytearray:
        """The bytes with the gaps filled from `values`, which `values_of` gives."""
        packed = self._packed.copy()
        for start, placeholder in self._gaps:
            value = values[placeholder.name]
            if isinstance(placeholder, Mapped):
                filling = encode(placeholder.layout, value + placeholder.offset)
            elif isinstance(placeholder, Pointer):
                filling = np.uintp(value + placeholder.offset).tobytes()
            else:
                filling = value
            packed[start : start + len(filling)] = filling
        return packed


def values_of(views: Mapping[str, View], scalars: Mapping[str, Any]) -> dict[str, Any]:
    """The address of each array, and the bytes of each number."""
    numbers = {name: memoryview(x).tobytes() for name, x in scalars.items()}  # which is quicker than their own method
    return {name: view.address for name, view in views.items()} | numbers


def _fields(array: Array) -> tuple[Any, ...]:
    """The fields of a Numba array, after its owners."""
    counts = np.array([math.prod(array.shape), array.dtype.itemsize, *array.shape, *array.strides], np.int64)
    return *counts[:2], Pointer(array.name, array.dtype), *counts[2:]


def _size(placeholder: Any) -> int:
    if isinstance(placeholder, Mapped):
        return TENSOR_MAP.size
    return 8 if isinstance(placeholder, Pointer) else int(placeholder.dtype.itemsize)
