"""The Call that launches a user's `tiles.kernel`: it makes the tensor maps, and checks the kernel against the chip."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..collective import occupancy
from ..core import dtypes
from ..core.chip import Chip
from ..core.launch import GRID, Array, Launch, LaunchList, Mapped, Scalar
from ..core.tensor_map import TMA_ALIGNMENT, TensorMap, addressing_fault
from ..core.tracing import as_int32
from ..core.views import HOST, View
from ..planning.shapes import checked_type
from ..runtime.libraries import LIBRARIES
from ..tensors.codecs import codec
from ..tiles.kernels import Kernel
from ..tiles.tma import BATCH_AXES, MappedTile
from .call import Call
from .epilogue_arguments import as_passed


def label(parameter: str) -> str:
    """The name of an argument among a Call's arrays and numbers, where `out` and `c` have meanings of their own."""
    return f"argument `{parameter}`"


@dataclass(frozen=True)
class OneLaunch:
    launch: Launch

    def launches(self, chip: Chip) -> LaunchList:
        return LaunchList.of(self.launch)

    def variants(self, chip: Chip) -> dict[Any, "OneLaunch"]:
        return {None: self}


class KernelCall(Call):
    """It has no result. Its arrays may overlap, and all that can be written may be, but for those in `loads`."""

    def __init__(self, kernel: Kernel, arrays: Mapping[str, Any], numbers: Mapping[str, Any], stream: Any) -> None:
        self._kernel, self._mapped = kernel, {label(name): kernel.tile(name) for name in kernel.maps}
        for name in self._mapped.keys() - arrays.keys():
            raise TypeError(f"{name} is the number {numbers[name]!r}, and has a TmaTile; pass an array")
        written = [name for name, array in arrays.items() if self._is_written(name, array)]
        super().__init__(arrays, next(iter(arrays), ""), stream, updated=written)
        self._keep_host_layouts()
        self._types = {name: as_passed(name, x).dtype for name, x in numbers.items() if name != GRID.name}
        self.scalars, self.tracked = self.scalars_for(numbers), False
        self.describe()

    def _is_written(self, name: str, array: Any) -> bool:
        if name in self._mapped and not self._mapped[name].writable:
            return False
        try:
            LIBRARIES[type(array)].settled(name, array, True)
        except (TypeError, ValueError):
            if name in self._mapped:
                raise
            return False
        return True

    def _keep_host_layouts(self) -> None:
        """A host array is copied as it lies if TMA takes it, or if it shares memory that may be written."""
        on_host = [name for name, view in self.views.items() if view.device == HOST]
        for pair in itertools.combinations(on_host, 2):
            if not set(pair).isdisjoint(self._updated) and self.overlap(*pair):
                self._copy_together(*pair)
        for name in (name for name in on_host if name in self._mapped):
            original = self.original(name)
            _tensor_map(name, original._replace(dtype=self.layouts[name].dtype), self._mapped[name])
            if self.on_host[name].dtype.isnative:
                self._copy_together(name)

    def scalars_for(self, numbers: Mapping[str, Any]) -> Mapping[str, Any]:
        types = self._types
        return {name: types[name].type(x) if name in types else x for name, x in numbers.items()}

    def describe(self) -> None:
        kernel, chip = self._kernel, self.device.chip
        ranks = {name: len(self.layouts[label(name)].shape) for name in kernel.maps}
        arguments = tuple(self._argument(label(name)) for name in kernel.signature.parameters)
        program, has_grid = kernel.program(ranks, chip.has_clusters), GRID.name in self.scalars
        blocks = kernel.cluster if has_grid else self._resident_blocks(chip)
        launch = Launch(
            program, (arguments,), blocks, kernel.cluster, kernel.shared_bytes, chip.has_clusters, kernel.blocks_per_sm,
            has_grid=has_grid,
        )  # fmt: skip
        self.job = OneLaunch(launch)

    def _argument(self, name: str) -> Any:
        if name in self._types:
            return Scalar(name, self._types[name])
        view, written = self.layouts[name], name in self._updated
        dtype = checked_type(name, view)
        if name in self._mapped:
            layout = _tensor_map(name, self.views[name] if name in self.copies else view, self._mapped[name])
            return Mapped(name, layout, written=written), tuple(map(as_int32, view.shape))
        return Array(name, dtype, view.shape, view.strides, written, codec(dtype) if dtype in dtypes.FP8 else None)

    def admit(self) -> None:
        kernel, chip = self._kernel, self.device.chip
        if not chip.runs_ptx:
            raise RuntimeError(f"{kernel.name} is built on PTX, which {chip.name} cannot run; use `numbagemm.emulate`")
        if kernel.hopper_features and not chip.has_clusters:
            raise RuntimeError(
                f"{kernel.name} uses {', '.join(kernel.hopper_features)}: like wgmma they came with Hopper, and "
                f'{chip.name} is {chip.arch}; run it on an H100 or H200, or inside `numbagemm.emulate("sm_90a")`'
            )
        if kernel.shared_bytes > chip.shared_bytes:
            raise ValueError(
                f"{kernel.name} takes {kernel.shared_bytes} bytes of shared memory, and a block of {chip.name} has "
                f"{chip.shared_bytes}; use fewer stages or smaller tiles"
            )

    def _resident_blocks(self, chip: Chip) -> int:
        kernel = self._kernel
        on_an_sm = min(kernel.blocks_per_sm, occupancy.in_shared(kernel.shared_bytes, chip))
        return kernel.cluster * occupancy.clusters(kernel.cluster, on_an_sm, chip)

    def hazards(self) -> Iterator[tuple[str, str, bool]]:
        return iter(())

    @property
    def results(self) -> dict[str, View]:
        return {}


def _tensor_map(name: str, view: View, tile: MappedTile) -> TensorMap:
    """The map whose box is one block's share of a box of the tile. Raises if TMA cannot address the array so."""

    def refuse(fault: str, way_out: str) -> ValueError:
        return ValueError(
            f"TMA cannot address {name}, of shape {view.shape} and strides {view.strides}: {fault}; {way_out}"
        )

    if view.dtype != tile.dtype:
        raise TypeError(f"{name} is {view.dtype}, and its TmaTile is {tile.dtype}; give both one type")
    if not 2 <= len(view.shape) <= 2 + BATCH_AXES:
        raise refuse(f"it has {len(view.shape)} axes", f"reshape it to 2 to {2 + BATCH_AXES}")
    upright, size = view.transposed if tile.column_major else view, tile.dtype.itemsize
    lines, other = ("columns", "C") if tile.column_major else ("rows", "F")
    if upright.strides[-1] != size and upright.shape[-1] > 1:
        order = f'declare its TmaTile with order="{other}", or ' if upright.strides[-2] == size else ""
        raise refuse(f"its {lines} are not contiguous", f"{order}pass a copy in which they are")
    if view.address % TMA_ALIGNMENT:
        raise refuse(f"it does not start on a {TMA_ALIGNMENT}-byte boundary", "pass a copy of it")
    padding = (1,) * (2 + BATCH_AXES - len(view.shape))
    shape = (*upright.shape[::-1], *padding)
    strides = tuple(x if n > 1 else 0 for n, x in zip(shape[1:], (*upright.strides[-2::-1], *padding), strict=True))
    pad = f"pad its {lines} to a multiple of {TMA_ALIGNMENT // size} elements"
    if fault := addressing_fault(shape, strides):
        raise refuse(fault, "skip the launch" if 0 in shape else f"pass a copy, and {pad}")
    if tile.writable and shape[0] * size % TMA_ALIGNMENT:
        fault = f"it stores {TMA_ALIGNMENT} bytes at a time, and would overrun {lines} of {shape[0] * size}"
        raise refuse(fault, f"{pad}, or write it with `tiles.copy`")
    box = tile.swizzle // size, tile.upright.shape[0] // tile.sharers, *(1,) * BATCH_AXES
    return TensorMap(size, shape, strides, box)
