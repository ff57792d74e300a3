"""A user's kernel as a device function, inlined with all that it calls into a Program of ours.

It is rebuilt from its snapshot, so the key of the disk cache names all of its code and every value that it captures.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any, Self

from .bridge import lines
from .bridge.calls import Codegen, DeviceFunction, compiled_to_ir
from .generics import BLOCK_THREADS
from .guests import Uncompilable, as_declared, numba_type_of
from .snapshots import KERNEL, Snapshot, snapshot


@dataclass(frozen=True)
class Hosted:
    name: str
    snapshot: Snapshot
    threads: int
    fastmath: bool

    @classmethod
    def of(cls, function: FunctionType, threads: int, fastmath: bool) -> Self:
        return cls(function.__name__, snapshot(function, KERNEL), threads, fastmath)

    @property
    def function(self) -> DeviceFunction:
        return _rebuilt(self)


@functools.lru_cache(maxsize=64)
def _rebuilt(hosted: Hosted) -> DeviceFunction:
    return hosted.snapshot.wrapped(functools.partial(_inlined, hosted))


def _inlined(hosted: Hosted, function: FunctionType, original: Any, signatures: Sequence[Any]) -> DeviceFunction:
    """Every function is inlined, as ptxas serialises wgmma across a call. Its lines are kept for reports."""

    @functools.cache
    def compiled_for(arguments: tuple[Any, ...]) -> Any:
        arguments, result = as_declared(function, original, signatures, arguments, KERNEL.name)
        before = BLOCK_THREADS.set(hosted.threads)
        try:
            with lines.kept_apart(hosted.fastmath):
                return compiled_to_ir(function, arguments, result, lineinfo=True, fastmath=hosted.fastmath)
        except TypeError:  # one of ours, which is already worded for the user
            raise
        except Exception as error:  # Numba's errors have no common base
            raise Uncompilable.of(function, error, KERNEL.name) from None
        finally:
            BLOCK_THREADS.reset(before)

    def typer(*arguments: Any) -> tuple[Any, Codegen]:
        compiled = compiled_for(tuple(map(numba_type_of, arguments)))

        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            context.add_linking_libs([compiled.library])
            return context.call_internal(builder, compiled.fndesc, signature, values)

        return compiled.signature, codegen

    return DeviceFunction(function, typer)
