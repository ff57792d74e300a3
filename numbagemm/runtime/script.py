"""A call's launches as a script for the host code, with gaps for the addresses and numbers. Its sizes may be traced."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from cuda.bindings import driver

from ..core.chip import Chip
from ..core.dtypes import DType
from ..core.launch import GRID, Array, Fixed, Launch, Mapped, Pointer, Scalar, map_arguments
from ..core.tensor_map import needs_correction
from ..core.tracing import Size, as_int64, least, most, where
from ..core.views import View
from . import formats
from .device import Device, Function
from .traces import Record

ELEMENTS = {
    size: getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * size}") for size in (1, 2, 4, 8)
}
TF32 = driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
SWIZZLES = {size: getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{size}B") for size in (32, 64, 128)}
ONE_LINE, TWO_LINES = (
    int(getattr(driver.CUtensorMapL2promotion, f"CU_TENSOR_MAP_L2_PROMOTION_L2_{x}B")) for x in (128, 256)
)
CLUSTER = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
PDL = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
ATTRIBUTE_BYTES, BUFFER_POINTER, BUFFER_SIZE = 72, 1, 2  # from cuda.h


class Script:
    """`views` are the call's arrays, in the order of their addresses. `numbers` lie end to end, in their order."""

    def __init__(self, device: Device, views: Mapping[str, View], numbers: Mapping[str, DType]) -> None:
        self._device, self._views, self._record = device, dict(views), Record()
        self._places = {name: (place, 0) for place, name in enumerate(views)}  # of each array, and its offset there
        self._numbers, end = {}, 0
        for name, dtype in numbers.items():
            self._numbers[name], end = (end, dtype.itemsize), end + dtype.itemsize
        self._record.append(device.driver.address, 0)

    def alias(self, name: str, original: str) -> None:
        self._views[name], self._places[name] = self._views[original], self._places[original]

    def workspaces(self, placed: Mapping[str, View], size: int) -> None:
        """Allocate so many bytes for the length of the call. The address of each view is its offset in them."""
        self._record.put(8 * formats.WORKSPACE_BYTES, size)
        self._views |= placed
        self._places |= {name: (formats.WORKSPACE, view.address) for name, view in placed.items()}

    def apart(self, written: str, other: str, may_coincide: bool) -> None:
        """Refuse the call if the two arrays overlap, unless they have one address and `may_coincide`.

        Two blocks of one matrix pass if their lines, which lie a `pitch` apart, interleave.
        """
        first, second = (self._views[name]._replace(address=0) for name in (written, other))
        (start, end), (other_start, other_end), pitch = first.span, second.span, 1
        for stride in first.strides[-2:]:
            pitch = most(pitch, abs(stride))
        (left, right), (other_left, other_right) = _line(first, pitch), _line(second, pitch)
        lines = pitch, other_left - right, pitch - (right - left) - (other_right - other_left)
        places = self._places[written][0], self._places[other][0]
        self._command(formats.APART, *places, start - other_end, end - other_start, *lines, may_coincide)

    def clear(self, name: str) -> None:
        """Set a dense array to zero."""
        view = self._views[name]
        self._command(formats.CLEAR, self._places[name][0], view.span[1] - view.address)

    def launch(self, launch: Launch, function: Function) -> None:
        record, parameters = self._record, _flattened(launch.arguments)
        if self._device.checks_bounds:
            parameters += self._bounds(launch)
        starts, size = _placed(parameters, function.parameters_at)
        at = self._command(formats.LAUNCH, function.handle, size=formats.PARAMETERS + size)
        attributes: list[tuple[Any, ...]] = [(CLUSTER, launch.cluster, 1, 1)] if launch.cluster > 1 else []
        attributes += [(PDL, 1)] if launch.pdl else []
        grid, block = (launch.blocks, 1, 1), (launch.program.threads, 1, 1)
        record.put(at + formats.CONFIG, *grid, *block, launch.shared_bytes, size=4)
        record.put(at + formats.CONFIG + 48, len(attributes))
        for i, (kind, *values) in enumerate(attributes):
            record.put(at + formats.ATTRIBUTES + i * ATTRIBUTE_BYTES, kind, 0, *values, size=4)
        record.put(at + formats.EXTRA, BUFFER_POINTER, 0, BUFFER_SIZE, 0, 0, size)
        if launch.has_grid:
            self._parameter(GRID, at + formats.CONFIG)
        for parameter, start in zip(parameters, starts, strict=True):
            self._parameter(parameter, at + formats.PARAMETERS + start)

    def ended(self) -> Record:
        """The script. The host code ignores whatever is added to it."""
        self._command(formats.END)
        return self._record

    def _command(self, kind: int, *fields: Any, size: int = 0) -> int:
        words = max(-(-size // 8), 2 + len(fields))
        self._record.put(at := self._record.grow(8 * words), kind, words, *fields)
        return at

    def _parameter(self, parameter: Any, at: int) -> None:
        if isinstance(parameter, np.generic):
            self._record.data[at : at + parameter.itemsize] = parameter.tobytes()
        elif isinstance(parameter, Size):
            self._record.put(at, parameter, size=parameter.dtype.itemsize)
        elif isinstance(parameter, Scalar):
            self._command(formats.NUMBER, *self._numbers[parameter.name], at)
        else:
            place, offset = self._places[parameter.name]
            if isinstance(parameter, Pointer):
                self._command(formats.POINTER, place, offset + parameter.offset, at)
            else:
                self._tensor_map(parameter, (place, offset + parameter.offset, at))

    def _tensor_map(self, mapped: Mapped, target: tuple[int, int, int]) -> None:
        layout, put = mapped.layout, self._record.put
        element, fetch = (
            TF32 if layout.tf32 else ELEMENTS[layout.itemsize],
            where(layout.fetch == 256, TWO_LINES, ONE_LINE),
        )
        small = needs_correction(layout, self._device.driver.version)
        fields = *target, 0, small, element, len(layout.shape), SWIZZLES[layout.swizzle], fetch
        at = self._command(formats.TENSOR_MAP, *fields, size=formats.TENSOR_MAP_END)
        put(at + formats.SHAPE, *layout.shape)
        put(at + formats.STRIDES, *layout.strides)
        put(at + formats.BOX, *layout.box, size=4)
        put(at + formats.STEPS, *[1] * len(layout.box), size=4)

    def _bounds(self, launch: Launch) -> list[Any]:
        """Further parameters: the start and size of each array and whether it is written, and then their count."""
        bounds: list[Any] = []
        written = launch.written
        for name, view in self._views.items():
            start, end = view._replace(address=0).span
            bounds += Pointer(name, view.dtype, offset=start), as_int64(end - start), np.int64(name in written)
        return [*bounds, np.int64(len(self._views))]


def parameters_at(chip: Chip) -> int:
    """Where a kernel's parameters start in the chip's constant bank. Before CUDA 12.4 no driver tells their offsets."""
    return 0x160 if chip.capability < (9, 0) else 0x210 if chip.capability < (10, 0) else 0x380


def _line(view: View, pitch: int) -> tuple[int, int]:
    """The span of the view along those of its axes that do not step by whole pitches."""
    left, right = 0, view.dtype.itemsize
    for extent, stride in zip(view.shape, view.strides, strict=True):
        reach = where(stride % pitch == 0, 0, (extent - 1) * stride)
        left, right = left + least(reach, 0), right + most(reach, 0)
    return left, right


def _flattened(arguments: tuple[Any, ...]) -> list[Any]:
    leaves: list[Any] = []

    def add(argument: Any) -> None:
        if isinstance(argument, Array):  # the fields of a Numba array, after its owners
            sizes = map(as_int64, (math.prod(argument.shape), argument.dtype.itemsize))
            leaves.extend([*sizes, Pointer(argument.name, argument.dtype)])
            leaves.extend(map(as_int64, (*argument.shape, *argument.strides)))
        elif not isinstance(argument, Fixed):
            leaves.append(argument)

    map_arguments(add, arguments)
    return leaves


def _placed(parameters: list[Any], first: int | None) -> tuple[list[int], int]:
    """The offset of each parameter, and of the last one's end. ptxas aligns their places, which start at `first`."""
    starts, end = [], 0
    for parameter in parameters:
        size, alignment = _size_and_alignment(parameter)
        starts.append(end if first is None else end + -(first + end) % alignment)
        end = starts[-1] + size
    return starts, end


def _size_and_alignment(parameter: Any) -> tuple[int, int]:
    if isinstance(parameter, Mapped):
        return formats.TENSOR_MAP_BYTES, formats.TENSOR_MAP_ALIGNMENT
    if isinstance(parameter, Pointer):
        return 8, 8
    size = int(parameter.dtype.itemsize)
    return size, size // 2 if parameter.dtype.kind == "c" else size  # a kernel takes a complex number as two reals
