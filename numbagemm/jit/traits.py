"""What a user's function returns, writes and raises, which only Numba's typing can tell."""

from typing import Any, NamedTuple

from numba.cuda import types

from .bridge.entry import ArrayOf, numba_type
from .guests import Guest, Raise, Uncompilable


class Traits(NamedTuple):
    whole: bool  # whether the function returns an integer or a bool
    written: tuple[int, ...]  # the indices of the array parameters that the function may write
    raises: tuple[Raise, ...]


def traits(function: Guest, parameters: tuple[Any, ...]) -> Traits | None:
    """The function's Traits, or None if it cannot be compiled.

    The `parameters` are as for `compile_kernel`, with each array writable.
    """

    def result(read_only: list[int]) -> Any:
        given = (x._replace(writable=False) if i in read_only else x for i, x in enumerate(parameters))
        try:
            return function.result_type(*(numba_type(x, []) for x in given))
        except Uncompilable:
            return None

    if (returned := result([])) is None:
        return None
    arrays = [i for i, x in enumerate(parameters) if isinstance(x, ArrayOf)]
    written = () if result(arrays) is not None else tuple(i for i in arrays if result([i]) is None)
    return Traits(isinstance(returned, types.Integer | types.Boolean), written, tuple(sorted(function.guests.raises)))
