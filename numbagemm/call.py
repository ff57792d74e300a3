"""One call from start to end: check, plan, move data, launch, and return the result."""

import functools
import numbers
from typing import Any, NamedTuple

import numpy as np

from . import dtypes
from .planning.choice import Choice, choose
from .planning.shapes import describe
from .problem import Problem
from .runtime import cpu, devices, memory
from .runtime.device import Bound, Device, Kernel
from .runtime.libraries import LIBRARIES, stream_handle
from .views import CPU, HOST, View, dense


class Options(NamedTuple):
    """What stays the same from one call of a plan to the next."""

    transposes: tuple[bool, bool]
    out_dtype: dtypes.DType | None
    kernel: str | None
    config: Any
    scaled: bool = False  # compile `alpha` in even while it is 1


class Call:
    """Making one checks the arguments and plans. Only `run` touches memory.

    It keeps addresses and not arrays, so it serves again for any arrays with the same views.
    """

    def __init__(self, options: Options, a: Any, b: Any, out: Any, c: Any, alpha: Any, beta: Any, stream: Any) -> None:
        alpha = _number("alpha", alpha)
        beta = _number("beta", int(c is not None) if beta is None else beta)
        if beta and c is None:
            if out is None:
                raise ValueError(f"beta={beta} has nothing to scale; pass `c`, or `out` to add to it")
            c = out

        if out is None and not LIBRARIES[type(a)].can_imitate(a):
            raise TypeError(f"a is a {type(a).__name__}, and no result of that kind can be made; pass `to_device(a)`")

        self._stand_ins: list[Any] = []  # for arrays that could not be viewed as they came
        given = {"out": out, "a": a, "b": b, "c": c}
        found = {name: self._settled(name, x) for name, x in given.items() if x is not None or name in ("a", "b")}
        on_device = {name: view for name, view in found.items() if isinstance(view, View) and (beta or name != "c")}
        self.device = devices.of(on_device)
        self.views = {name: x if isinstance(x, View) else self._host_view(name, x) for name, x in found.items()}
        layouts = [self.views[name].layout if name in self.views else None for name in ("a", "b", "out", "c")]
        if c is not None and not beta:  # checked like any other, and never read
            describe(*layouts, options.transposes, options.out_dtype)
            layouts[-1] = None
            del self.views["c"]
        scaled = options.scaled or alpha != 1
        self.problem, self.result = describe(*layouts, options.transposes, options.out_dtype, scaled)
        self._scalars = _scalars(alpha, beta, self.problem.accumulator, self.result.dtype)

        homes = {view.stream: name for name, view in on_device.items()}  # each stream, and an array that is on it
        self._stream = next(filter(None, homes), 0) if stream is None else stream_handle(stream)
        self._stream_array, self._other_streams = homes.get(self._stream, "a"), homes.keys() - {self._stream}
        self._planned = (self.problem, self.device, options.kernel, options.config)
        self.copies = {name: why for name, view in self.views.items() if (why := self._needs_copy(name, view))}
        self.replay: Bound | None = None  # set by `run`, if one launch is all that the call takes

    def _settled(self, name: str, given: Any) -> np.ndarray | View:
        """A NumPy array, or the view of a device array."""
        array = LIBRARIES[type(given)].settled(name, given, name == "out")
        if isinstance(array, np.ndarray):
            return array
        if array is not given:
            self._stand_ins.append(array)
        return LIBRARIES[type(array)].view(array)

    def _host_view(self, name: str, array: np.ndarray) -> View:
        dtype = dtypes.checked(name, array.dtype)
        if self.device.ordinal == CPU and cpu.reachable(array):
            self._stand_ins.append(array)
            return memory.host_view(array)._replace(device=CPU)
        if name == "out":
            return dense(array.shape, dtype)
        self._stand_ins.append(array := memory.compacted(array))
        return memory.host_view(array)

    def _needs_copy(self, name: str, view: View) -> str | None:
        if view.device == HOST:
            return "is on the host"
        out = self.views.get("out")
        if name == "out" or not out or out.device == HOST:
            return None
        # Each element of `c` is read once, by the thread that then writes it.
        in_place = name == "c" and view[:4] == out[:4] and 0 not in out.strides
        return "overlaps out" if not in_place and view.overlaps(out) else None

    @property
    def choice(self) -> Choice:
        return _choice(*self._planned)

    @functools.cached_property
    def kernel(self) -> Kernel:
        """Compiles, if no cache has it."""
        return _kernel(*self._planned)

    def run(self, a: Any, b: Any, out: Any, c: Any, stream: Any) -> Any:
        """Takes the arguments that made the call, or others with the same views."""
        with self.device as device:
            device.admit(self.problem)
            kernel = None if 0 in self.result.shape else self.kernel
            device.announce()
            for other in self._other_streams:
                device.order(other, self._stream)

            views, scratch = self.views.copy(), {}  # which is freed on return, in stream order
            for name in self.copies.keys() - {"out"}:
                views[name], scratch[name] = memory.duplicate(device, views[name], self._stream)
            result = out
            if by_copy := "out" in self.copies or (out is None and isinstance(a, np.ndarray)):
                scratch["out"] = device.allocate(self.result.span[1], self._stream)
                views["out"] = View(scratch["out"].address, *self.result[1:])
            elif out is None:
                source = {"a": a, "b": b, "c": c}[self._stream_array]
                owner = LIBRARIES[type(source)].stream_owner(source) if stream is None else stream
                result, address = LIBRARIES[type(a)].empty(self.result, device, self._stream, owner)
                views["out"] = View(address, *self.result[1:])

            if kernel:
                launch = kernel.bind(views, self._scalars, self._stream)
                launch.run()
                if out is not None and not scratch and not self._other_streams:
                    self.replay = launch
            # A caller who names a stream orders what follows, but knows nothing of our stand-ins.
            if stream is None or self._stand_ins:
                for other in self._other_streams:
                    device.order(self._stream, other)
            if by_copy:
                return _delivered(memory.download(device, views["out"], self._stream), out)
        return result


def _delivered(result: np.ndarray, out: np.ndarray | None) -> Any:
    if out is None:
        return result[()] if result.ndim == 0 else result
    out[...] = result
    return out


@functools.lru_cache(maxsize=1024)
def _choice(problem: Problem, device: Device, kernel: str | None, config: Any) -> Choice:
    return choose(problem, device.chip, kernel, config)


@functools.lru_cache(maxsize=1024)
def _kernel(problem: Problem, device: Device, kernel: str | None, config: Any) -> Kernel:
    return device.load(_choice(problem, device, kernel, config).launch)


def _number(name: str, value: Any) -> Any:
    number = value.item() if isinstance(value, np.generic) else value
    if not isinstance(number, numbers.Complex):
        raise TypeError(f"{name}={value!r} is not a number; pass a Python or NumPy scalar")
    return number


@functools.lru_cache(maxsize=1024)
def _scalars(alpha: Any, beta: Any, accumulator: dtypes.DType, result: dtypes.DType) -> dict[str, Any]:
    """Both as the type that the kernel computes in."""
    scalars = {}
    for name, value in ("alpha", alpha), ("beta", beta):
        whole = accumulator.kind == "i"
        if accumulator.kind != "c" and (value.imag or (whole and value.real % 1 != 0)):
            kind = "complex" if value.imag else "float"
            raise ValueError(f"{name}={value} cannot scale a result of {result}; ask for a {kind} result")
        if whole:
            scalars[name] = np.uint64(int(value.real) % 2**64).astype(accumulator)
        else:
            scalars[name] = accumulator.type(value if accumulator.kind == "c" else value.real)
    return scalars
