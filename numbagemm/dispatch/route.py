"""The quick path of all the calls with one signature: from sizes to a script, and from addresses to its launch."""

import copy
import functools
import struct
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..core.tracing import Untraceable
from ..core.views import View
from ..epilogue.user_function import FAULT
from ..planning.selection import MatmulJob
from ..runtime import drivers, faults, formats, host_code
from ..runtime.libraries import LIBRARIES
from ..runtime.script import Script
from ..runtime.traces import Record, Sizes, Traces
from . import weights
from .call import Call
from .choosing import Chooser
from .loading import functions, placed

Blank = tuple[Callable[..., tuple[Any, int]], tuple[int, ...], tuple[int, ...], int]
Sized = tuple[bytearray, list[Blank], Any]
"""A Route's script for some sizes; each new result's allocator, shape, strides and bytes; what the script needs."""
Shortcut = Callable[[list[int], Mapping[str, Any] | None, Any], Any]
"""Runs one script. From the addresses, the numbers and any `out`, it gives what `Route.run` would."""
UNFIT = (Untraceable, ValueError, TypeError, OverflowError, MemoryError, RuntimeError)  # a Call mends or explains it


class Leaf(NamedTuple):
    """What the scripts of one trace share."""

    results: list[tuple[Any, int, struct.Struct]]  # each new one's allocator, and where and how its sizes are stored
    functions: list[Any]


class Route:
    """Made from the first Call of its signature, which has checked and settled all that sizes do not change."""

    def __init__(self, call: Call, names: tuple[str, ...], arrays: tuple[Any, ...]) -> None:
        self._call, self._names, self._device = call, names, call.device
        self._libraries = {name: LIBRARIES[type(array)] for name, array in zip(names, arrays, strict=True)}
        self._choices = Traces(self._trace_choice)
        self._scripts = functools.cache(lambda config: Traces(functools.partial(self._trace_script, config)))
        self._weight = isinstance(call.job, MatmulJob) and (2 * names.index("a"), 2 * names.index("b"))

        self._launch, self._numbers = host_code.functions().launch, b"".join(call.scalars.values())
        self._new = [name for name in call.results if name not in names]
        self._given = [names.index(name) for name in call.results if name in names]
        self._fault = [faults.shared_word(call.device).address] if call.may_fault else []
        self._counted = [(names.index(name), count) for name, count in call.counted]
        home = call.stream_array if self._new and self._libraries[call.model].keeps_its_stream else None
        self._home = (self._libraries[home].stream_owner, names.index(home)) if home else None
        self._plain = not (call.other_streams or call.keep or call.tracked or call.may_fault or call.by_products)

    def sized(self, sizes: Sizes) -> Sized | None:
        """The script for these sizes, or None if they need a Call of their own, as bad and empty ones do."""
        chooser, numbers = self._choices(sizes)
        try:
            leaf, script = chooser.choose(numbers)(sizes) if chooser else (None, bytearray())
        except Untraceable:
            return None
        if not leaf:
            return None
        if self._weight:
            rows, weight = self._weight
            weights.met((self, *sizes[weight : weight + 2]), sizes[rows], self._device, self._job, sizes)
        blanks = []
        for allocate, at, layout in leaf.results:
            stored = layout.unpack_from(script, at)
            blanks.append((allocate, stored[:-1:2], stored[1::2], stored[-1]))
        return script, blanks, leaf

    def run(
        self,
        sized: Sized,
        arrays: tuple[Any, ...],
        addresses: list[int],
        numbers: Mapping[str, Any] | None,
        stream: Any,
    ) -> Any:
        """The call's result; or None, with nothing written, if these addresses or numbers need a Call of their own."""
        if faults.WATCHED:
            faults.check()
        call, made, (script, blanks, _) = self._call, [], sized
        try:
            packed = self._numbers if numbers is None else b"".join(call.scalars_for(numbers).values())
            owner = self._home[0](arrays[self._home[1]]) if self._home else stream
            for allocate, shape, strides, size in blanks:
                array, address = allocate(shape, strides, size, owner)
                made.append(array)
                addresses.append(address)
        except UNFIT:
            return None
        if not self._plain:
            return self._run_with_more(script, packed, arrays, addresses, numbers, made)
        if status := self._launch(script, call.stream, packed, addresses):
            return _refused(status)
        for place, count in self._counted:
            count(arrays[place])
        return made[0] if made else arrays[self._given[0]] if self._given else ()

    def shortcut(self, sized: Sized, stream: int) -> Shortcut | None:
        """For a caller that tells its own library of writes. None unless the call has one result, and only `stream`."""
        if not self._plain or self._home or self._call.stream != stream:
            return None
        launch, usual, scalars_for = self._launch, self._numbers, self._call.scalars_for

        def run(addresses: list[int], numbers: Mapping[str, Any] | None, result: Any) -> Any:
            try:
                packed = usual if numbers is None else b"".join(scalars_for(numbers).values())
                for allocate, shape, strides, size in sized[1]:
                    result, address = allocate(shape, strides, size, None)
                    addresses.append(address)
            except UNFIT:
                return None
            return _refused(status) if (status := launch(sized[0], stream, packed, addresses)) else result

        return run

    def _run_with_more(
        self, script: bytearray, packed: bytes, arrays: Any, addresses: list[int], numbers: Any, made: list[Any]
    ) -> Any:
        """For a call with several streams or results, a user's function, or tensors that autograd tracks."""
        call, given = self._call, dict(zip(self._names, arrays, strict=True))
        if call.other_streams:
            with self._device:
                waited = call.follow_other_streams()
                if not (status := self._launch(script, call.stream, packed, addresses + self._fault)):
                    call.protect(given, {}, waited, done=False)
        elif not (status := self._launch(script, call.stream, packed, addresses + self._fault)) and call.keep:
            call.keep(arrays)
        if status:
            return _refused(status)
        return call.finish(given, given | dict(zip(self._new, made, strict=True)), numbers)

    def _described(self, sizes: Any) -> Call:
        """The first Call, as it would be with these sizes."""
        call = copy.copy(self._call)
        call.layouts = {}
        for name, shape, strides in zip(self._names, sizes[::2], sizes[1::2], strict=True):
            address, _, _, dtype, *_ = self._call.layouts[name]
            unit = dtype.itemsize if self._libraries[name].counts_elements else 1
            call.layouts[name] = view = View(address, tuple(shape), tuple(unit * step for step in strides), dtype)
            if 0 in view.shape or (unit == 1 and view.splits_elements):
                raise Untraceable
        call.layouts |= {name: call.layouts[original] for name, original in call.aliases.items()}
        call.describe()
        call.admit()
        return call

    def _job(self, sizes: Sizes) -> Any:
        return self._described(sizes).job

    def _trace_choice(self, sizes: Any) -> tuple[Chooser, Record]:
        return Chooser.of(self._job(sizes), self._device.chip, self._scripts)

    def _trace_script(self, config: Any, sizes: Any) -> tuple[Leaf, Record]:
        call, device = self._described(sizes), self._device
        job: Any = call.job
        launches, workspaces = job.launches(device.chip) if config is None else job.launches_with(config, device.chip)
        views = {name: call.layouts[name] for name in self._names} | {name: call.results[name] for name in self._new}
        views |= {FAULT.name: faults.shared_word(device)} if call.may_fault else {}
        script = Script(device, views, {name: number.dtype for name, number in call.scalars.items()})
        for name, original in call.aliases.items():
            script.alias(name, original)
        script.workspaces(*placed(workspaces))
        for written, other, in_place in call.hazards():
            script.apart(written, other, in_place)
        for name in call.cleared:
            script.clear(name)
        loaded = functions(job, launches, device)
        for launch, function in zip(launches, loaded, strict=True):
            script.launch(launch, function)
        record = script.ended()
        return Leaf([self._blank(record, call.results[name]) for name in self._new], loaded), record

    def _blank(self, record: Record, view: View) -> tuple[Any, int, struct.Struct]:
        library = self._libraries[self._call.model]
        unit = view.dtype.itemsize if library.counts_elements else 1
        axes = [x for extent, stride in zip(view.shape, view.strides, strict=True) for x in (extent, stride // unit)]
        allocate = library.allocator(view.dtype, self._device, self._call.stream)
        return allocate, record.append(*axes, view.span[1]), struct.Struct(f"<{len(axes) + 1}q")


def _refused(status: int) -> None:
    """Raise for the host code's status, unless a Call can do better: by copying an array, or by making room."""
    if status not in (formats.REFUSED, formats.OUT_OF_MEMORY):
        drivers.raise_for(status)
