"""Finds the Call that was made for the same arguments before, so that a repeated call only launches."""

import functools
from collections.abc import Mapping
from typing import Any

from ..runtime.devices import EMULATED
from ..runtime.libraries import LIBRARIES
from ..runtime.streams import capturing_stream, stream_handle
from .call import Call, remember
from .epilogue_arguments import is_number
from .matmul_call import MatmulCall, Options, arrays, checked_options

ONE = 1.0


class Dispatcher:
    """Runs calls with fixed options, and skips all planning for a call that it has seen before."""

    def __init__(self, options: Options, alpha: Any = ONE, beta: Any = None) -> None:
        self.options, self._alpha, self._beta = options, alpha, beta
        self.calls: dict[Any, Call] = {}  # one with these numbers and no other values is known by its arrays alone

    def run(self, a: Any, b: Any, out: Any, c: Any, alpha: Any, beta: Any, stream: Any, more: Mapping[str, Any]) -> Any:
        try:
            key: Any = (
                LIBRARIES[kind].keys(a, b, out) if (kind := type(a)) is type(b) is type(out) else _keys(a, b, out),
                EMULATED.get(),
            )
            if stream is not None:
                key = key, stream_handle(stream)
            if not (c is None and alpha is self._alpha and beta is self._beta) or more:
                key = (
                    key,
                    c is None or LIBRARIES[type(c)].key(c),
                    alpha,
                    beta,
                    not more or (*more, *map(_key, more.values())),
                )
            call = self.calls.get(key)
        except (TypeError, RuntimeError):  # an array with no view as it is, or a bad argument: Call sorts out which
            key = call = None
        if call is None:
            call = self.prepare(a, b, out, c, alpha, beta, stream, more)
            if key:
                remember(self.calls, key, call)
        elif call.replay:
            call.replay({"out": out, "a": a, "b": b, "c": c, **more})
            return out
        return call.run(arrays(a, b, out, c, more), stream)

    def prepare(self, *arguments: Any) -> MatmulCall:
        return MatmulCall(self.options, *arguments, multiply=_gradient_product)


def _gradient_product(a: Any, b: Any, alpha: Any, precision: str) -> Any:
    return dispatcher_for(False, False, None, None, None, None, precision).run(a, b, None, None, alpha, None, None, {})


def _keys(a: Any, b: Any, out: Any) -> tuple[Any, ...]:
    operands = LIBRARIES[type(a)].key(a), LIBRARIES[type(b)].key(b)
    return operands, out is None or LIBRARIES[type(out)].key(out), capturing_stream()


def _key(value: Any) -> Any:
    """The key of a further value. That of a number has its repr, as to Python 0 equals 0.0 and -0.0."""
    return (type(value), repr(value)) if is_number(value) else LIBRARIES[type(value)].key(value)


def dispatcher_for(*options: Any) -> Dispatcher:
    try:
        dispatcher = _cached(*options)
    except TypeError:  # a bad option, perhaps one with no hash: the next line says which
        dispatcher = None
    return dispatcher or Dispatcher(checked_options(*options))


@functools.lru_cache(maxsize=64)
def _cached(*options: Any) -> Dispatcher:
    return Dispatcher(checked_options(*options))
