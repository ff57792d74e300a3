"""Device functions that are written in Python."""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.cuda import types

from .calls import Codegen, DeviceFunction


class Subroutine(DeviceFunction):
    """A device function compiled from `source()`. Unlike `cuda.jit`'s, it asks for no GPU."""

    def __init__(self, python: Callable[..., Any], source: Callable[[], Callable[..., Any]]) -> None:
        super().__init__(python, lambda *arguments: _compiled(self.source(), tuple(map(types.unliteral, arguments))))
        self.source = functools.cache(source)


@functools.cache
def _compiled(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, Codegen]:
    from .pipeline import compile_function  # this import fails under Numba's simulator

    compiled = compile_function(function, arguments)

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        context.add_linking_libs([compiled.library])
        return context.call_internal(builder, compiled.fndesc, signature, values)

    return compiled.signature, codegen
