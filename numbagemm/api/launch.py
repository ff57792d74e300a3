"""The launch of a user's `tiles.kernel`, through the same dispatch as a product."""

import functools
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..core.launch import GRID, LARGEST_GRID
from ..dispatch.dispatcher import dispatch
from ..dispatch.epilogue_arguments import is_numbers_type
from ..dispatch.kernel_call import KernelCall, label
from ..runtime.libraries.native import untraced
from ..tiles.kernels import Kernel

PERSISTENT = "persistent"


class _Form(NamedTuple):
    """Which of a launch's arguments are arrays, and which are numbers."""

    array_names: tuple[str, ...]
    array_places: tuple[int, ...]
    numbers: tuple[tuple[str, int], ...]
    number_types: tuple[type, ...]


@untraced
def launch(kernel: Kernel, arguments: tuple[Any, ...], named: Mapping[str, Any], grid: Any, stream: Any) -> None:
    if named or len(arguments) != len(kernel.signature.parameters):
        arguments = _bound(kernel, arguments, named)
    names, places, number_places, number_types = _form(kernel, tuple(map(type, arguments)))
    arrays, values = tuple([arguments[i] for i in places]), {name: arguments[i] for name, i in number_places}
    if not (persistent := type(grid) is str and grid == PERSISTENT):
        if (extents := _extents(tuple(grid) if type(grid) in (list, np.ndarray) else grid, kernel.cluster)) is None:
            return
        values[GRID.name] = extents
    form = kernel, number_types, persistent
    dispatch(form, names, arrays, values or None, stream, _call, (kernel, names, arrays, values, stream))


def _call(kernel: Kernel, names: Any, arrays: Any, values: Any, stream: Any) -> KernelCall:
    for name, value in values.items():
        if isinstance(value, int) and not -(2**63) <= value < 2**63:
            raise ValueError(f"{name} is {value}, which does not fit an int64; pass a float, or a NumPy uint64")
    return KernelCall(kernel, dict(zip(names, arrays, strict=True)), values, stream)


def _bound(kernel: Kernel, arguments: tuple[Any, ...], named: Mapping[str, Any]) -> tuple[Any, ...]:
    try:
        bound = kernel.signature.bind(*arguments, **named)
    except TypeError as error:
        wanted = ", ".join([*kernel.signature.parameters, "grid=..."])
        raise TypeError(f"{error}; call {kernel.name}({wanted})") from None
    bound.apply_defaults()
    return bound.args


@functools.lru_cache(maxsize=1024)
def _form(kernel: Kernel, types: tuple[type, ...]) -> _Form:
    names = [label(name) for name in kernel.signature.parameters]
    for name, kind in zip(names, types, strict=True):
        if issubclass(kind, tuple | list | str | None):
            raise TypeError(f"{name} is a {kind.__name__}; pass an array or a number")
    arrays = tuple(i for i, kind in enumerate(types) if not is_numbers_type(kind))
    others = [i for i in range(len(types)) if i not in arrays]
    numbers = tuple((names[i], i) for i in others)
    return _Form(tuple(names[i] for i in arrays), arrays, numbers, tuple(types[i] for i in others))


@functools.lru_cache(maxsize=1024)
def _extents(grid: Any, cluster: int) -> np.void | None:
    """The grid as the driver takes it, or None if it is empty."""
    extents = (*grid, 1, 1)[: max(len(grid), 3)] if isinstance(grid, tuple) else (grid, 1, 1)
    if len(extents) != 3 or not all(isinstance(extent, numbers.Integral) for extent in extents):
        raise TypeError(f'grid={grid!r} is not a grid; pass a number of blocks, up to three, or "{PERSISTENT}"')
    if not all(0 <= extent <= most for extent, most in zip(extents, LARGEST_GRID, strict=True)):
        raise ValueError(f"grid={grid!r} is out of range; pass sizes from 0 to {LARGEST_GRID}")
    if extents[0] % cluster:
        raise ValueError(f"grid={grid!r} is not made of clusters of {cluster}; round its first size up to a multiple")
    return np.array(extents, np.uint32).view(GRID.dtype)[0] if all(extents) else None


Kernel.launch = launch
