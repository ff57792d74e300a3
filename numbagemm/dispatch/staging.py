"""A call's arrays as its kernels see them: where they lie, or else as copies on the device."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np

from ..core import dtypes
from ..core.launch import LaunchList
from ..core.views import CPU, HOST, View, dense
from ..kernels.auxiliary import rearrange
from ..runtime import devices, memory
from ..runtime.device import Allocation, Bound
from ..runtime.libraries import LIBRARIES

OUTPUTS = ("out", "amax", "scales", "indices")  # the arrays that are written without being read
ON_HOST, MISALIGNED = "is on the host", "is not aligned to its elements"  # reasons for a copy


class Staging:
    # The Call, which is a subclass, works these out.
    result: View
    stream: int

    conjugable: Collection[str] = ()  # the arrays that kernels can conjugate as they read them
    adds_in_place = True  # whether each element of `c` is read only by the thread that then writes it in `out`

    def __init__(self, given: Mapping[str, Any], unread: Collection[str], updated: Collection[str]) -> None:
        """The arrays that are `unread` are only checked.

        Kernels may change any part of the arrays that are `updated`, so one of those on the host is copied both ways.
        """
        self.stand_ins: dict[str, Any] = {}  # for arrays that could not be viewed as they came
        self.lazy_conjugates: set[str] = set()  # the `conjugable` arrays whose views hold their conjugates
        self._updated = [name for name in updated if name in given]
        found = {name: self._settled(name, array) for name, array in given.items()}
        self.on_host = {name: x for name, x in found.items() if not isinstance(x, View)}
        on_device = {name: view for name, view in found.items() if isinstance(view, View) and name not in unread}
        self.device = devices.of(on_device)
        views = {name: x if isinstance(x, View) else self._host_view(name, x) for name, x in found.items()}
        self.layouts = {name: view.packed if _is_misaligned(view) else view.layout for name, view in views.items()}
        self.views = {name: view for name, view in views.items() if name not in unread}
        self.copies = {name: why for name, view in self.views.items() if (why := self._needs_copy(name, view))}
        self._changed: list[str] = []  # the caller's arrays that are written
        self.counted: list[tuple[str, Callable[[Any], None]]] = []  # those whose library must be told, and how
        for name in given.keys() & OUTPUTS:
            self._changes(name, given[name])
        self._aliased: set[str] = set()  # host arrays that are copied together, as they share memory

    def _changes(self, name: str, array: Any) -> None:
        self._changed.append(name)
        if count := LIBRARIES[type(array)].count_writes:
            self.counted.append((name, count))

    def writes(self, name: str, array: Any, beside: Collection[str]) -> None:
        """Note that kernels write this `updated` array, and see each other's writes in the arrays `beside` it."""
        LIBRARIES[type(array)].settled(name, array, True)
        self._changes(name, array)
        for other in self.views.keys() - {name}:
            if not self.overlap(name, other):
                continue
            if other in OUTPUTS:
                raise ValueError(f"{name} is written, and overlaps {other}; pass an array of its own")
            if other not in beside:
                self.copies.setdefault(other, f"overlaps {name}")
            elif name in self.copies or other in self.copies:
                self._copy_together(name, other)

    def hazards(self) -> Iterator[tuple[str, str, bool]]:
        """Each array that is written, with each other one; and whether the two may have one address."""
        for i, written in enumerate(self._changed):
            for name in (name for name in self.views if name not in self._changed[: i + 1]):
                yield written, name, self._is_in_place(name, self.layouts[name], written, self.layouts[written])

    def overlap(self, first: str, second: str) -> bool:
        """Whether two arrays share memory."""
        return self.original(first).overlaps(self.original(second))

    def original(self, name: str) -> View:
        """The caller's own array. Among the `views`, a NumPy array may be a copy."""
        return memory.host_view(self.on_host[name]) if name in self.on_host else self.views[name]

    def _copy_together(self, *names: str) -> None:
        for name in names:
            array = self.on_host.get(name)
            if array is None or self.copies.get(name) != ON_HOST or not (array.flags.aligned and array.dtype.isnative):
                raise ValueError(
                    f"{' and '.join(names)} share memory that is written, and {name} would be copied apart from it; "
                    "pass aligned arrays of one library, in native byte order"
                )
            self.stand_ins[name], self.views[name] = array, memory.host_view(array)
            self.layouts[name] = self.views[name].layout
        self._aliased.update(names)

    def _settled(self, name: str, given: Any) -> np.ndarray | View:
        """The argument as a NumPy array, or as the view of a device array."""
        library = LIBRARIES[type(given)]
        if name in self.conjugable and library.is_lazy_conjugate(given):
            self.lazy_conjugates.add(name)
            given = given.conj()  # a plain view of the same memory
        array = library.settled(name, given, name in OUTPUTS)
        if type(array) is np.ndarray:
            return array
        if array is not given:
            self.stand_ins[name] = array
        return LIBRARIES[type(array)].view(array)

    def _host_view(self, name: str, array: np.ndarray) -> View:
        dtype = dtypes.checked(name, array.dtype)
        self.stand_ins[name] = array
        if self.device.reaches_host and array.dtype.isnative:
            return memory.host_view(array, CPU)
        if name == "out" and name not in self._updated:
            return dense(array.shape, dtype)
        self.stand_ins[name] = memory.compacted(array)
        return memory.host_view(self.stand_ins[name])

    def _needs_copy(self, name: str, view: View) -> str | None:
        if view.device == HOST:
            return ON_HOST
        for output in OUTPUTS:
            out = name not in OUTPUTS and self.views.get(output)
            if out and out.device != HOST and not self._is_in_place(name, view, output, out) and view.overlaps(out):
                return f"overlaps {output}"
        return MISALIGNED if _is_misaligned(view) else None

    def _is_in_place(self, name: str, view: View, output: str, out: View) -> bool:
        """Whether this is a `c` that is `out` itself, and may be."""
        return self.adds_in_place and (name, output) == ("c", "out") and view[:4] == out[:4] and 0 not in out.strides

    def _blank(self, layout: View) -> tuple[View, Allocation]:
        """New memory with this layout. The layout's address counts only if it is on a device."""
        return memory.blank(self.device, layout._replace(device=self.device.ordinal), self.stream)

    def _inputs(self) -> tuple[dict[str, View], dict[Any, Any]]:
        """The views once the device can reach them all, and the memory of any copies."""
        views, workspace = self.views.copy(), dict[Any, Any]()
        if self._aliased:
            copies, blocks = memory.duplicate_together(self.device, {x: views[x] for x in self._aliased}, self.stream)
            views, workspace = views | copies, {("together", i): block for i, block in enumerate(blocks)}
        for name in (name for name in self.copies if name not in self._aliased):
            if name == "out" and name not in self._updated:
                views[name], workspace[name] = self._blank(self.result)
            elif _is_misaligned(views[name]):
                views[name], workspace[name] = self._blank(self.layouts[name])
                for step in self._rearranging(self.views[name], views[name]):
                    step.run()
            else:
                views[name], workspace[name] = memory.duplicate(self.device, views[name], self.stream)
        return views, workspace

    def _rearranging(self, source: View, out: View) -> list[Bound]:
        launches = LaunchList.of(rearrange.launch(source, out)).launches
        return [self.device.load(x).bind({"source": source, "out": out}, {}, self.stream) for x in launches]


def _is_misaligned(view: View) -> bool:
    """Whether a device array's elements are not aligned to their size. The copy of a host array always is aligned."""
    return view.device != HOST and view.splits_elements
