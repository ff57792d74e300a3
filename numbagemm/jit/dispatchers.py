"""A user's `@cuda.jit` kernel: its code and its arguments as Numba would launch it, with no GPU."""

import contextlib
import enum
import inspect
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
from numba import cuda
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.typing.typeof import typeof

from ..core.checks import unmasked

# Forcing `lineinfo` would leave it in helpers that Numba caches, which then fail to link with its float16 library.
KEPT_OPTIONS = ("fastmath", "launch_bounds", "lineinfo")


def leaves(kernel: Any, arguments: Sequence[Any]) -> list[np.ndarray | np.generic]:
    """The arrays and numbers that the kernel is passed, in order. Raises if the arguments do not suit it."""
    if not isinstance(kernel, cuda.dispatcher.CUDADispatcher) or kernel.targetoptions.get("device"):
        raise TypeError(
            f"kernel={kernel!r} is not a kernel of Numba's; pass a function decorated with `@cuda.jit`, or call a "
            "`tiles.kernel` itself"
        )
    names = list(inspect.signature(kernel.py_func).parameters)
    if len(names) != len(arguments):
        raise TypeError(f"{kernel.__name__} takes the arguments {names}, and was given {len(arguments)}; pass them all")
    return [leaf for name, argument in zip(names, arguments, strict=True) for leaf in _leaves(name, argument)]


def _leaves(name: str, argument: Any) -> Iterator[np.ndarray | np.generic]:
    if isinstance(argument, tuple):
        for i, field in enumerate(argument):
            yield from _leaves(f"{name}[{i}]", field)
    elif isinstance(argument, enum.Enum):
        yield from _leaves(name, argument.value)
    elif isinstance(argument, np.ndarray):
        if not argument.dtype.isnative or argument.dtype.hasobject:
            raise TypeError(
                f"{name} is an array of {argument.dtype}, which GPUs lack; convert it to a native number type"
            )
        yield unmasked(name, argument)
    elif isinstance(argument, int) and not -(2**63) <= argument < 2**64:
        raise ValueError(f"{name}={argument} does not fit 64 bits; pass a float")
    elif isinstance(argument, np.number | np.bool | int | float | complex):
        yield np.array(argument)[()]
    else:
        raise TypeError(f"{name} is a {type(argument).__name__}; pass NumPy arrays, numbers and tuples of them")


def packed(leaf: np.ndarray | np.generic) -> bytes:
    if isinstance(leaf, np.generic):
        return leaf.tobytes()
    owners = 0, 0
    return np.array([*owners, leaf.size, leaf.itemsize, leaf.ctypes.data, *leaf.shape, *leaf.strides]).tobytes()


def types_of(arguments: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(map(typeof, arguments))


@contextlib.contextmanager
def as_if_on(cc: tuple[Any, ...]) -> Iterator[None]:
    """Make Numba see a GPU of capability `cc`.

    A `@cuda.jit(device=True)` function asks for the GPU when it is first called, if only to label its IR.
    """
    device = SimpleNamespace(compute_capability=cc[:2])
    with global_compiler_lock, mock.patch.object(cuda.dispatcher, "get_current_device", lambda: device):
        yield


def compile_all(kernel: Any, types: tuple[Any, ...], cc: tuple[Any, ...]) -> list[Any]:
    """LTO-IR for the kernel, and for the libraries that it calls."""
    options = {name: value for name, value in kernel.targetoptions.items() if name in KEPT_OPTIONS}
    with as_if_on(cc):
        codes, _ = cuda.compile_all(
            kernel.py_func, types, device=False, abi="numba", cc=cc, debug=False, opt=True, **options
        )
    return list(codes)
