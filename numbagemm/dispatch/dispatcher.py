"""Dispatch in three levels, each of which depends on as little as it can.

A call's *signature* (options, types, alignments, streams) finds its Route. Its *sizes* (shapes and strides) give that
Route's script. Its addresses and numbers are written into the script as it runs, and are in no key. The
signature says only whether `a` and `b` have the same address, as they do in a symmetric product.
"""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from ..core.bounded import Bounded
from ..runtime.devices import EMULATED
from ..runtime.libraries import READERS
from ..runtime.streams import stream_handle
from ..runtime.traces import Sizes
from .call import Call
from .route import Route, Shortcut, Sized

ROUTES: Bounded[Any, Route] = Bounded(1024)
SIZED: Bounded[tuple[Route, Sizes], Sized] = Bounded(4096)
SHORTCUTS: Bounded[Any, Shortcut] = Bounded(4096)  # by keys of their callers' own, which cover both levels


def dispatch(
    form: Hashable,
    names: tuple[str, ...],
    arrays: tuple[Any, ...],
    numbers: Mapping[str, Any] | None,
    stream: Any,
    make: Callable[..., Call],
    arguments: tuple[Any, ...],
) -> Any:
    """Do what `make(*arguments)` would, and make that Call only if no Route serves.

    Args:
        form: All that tells this Call from another, besides its arrays and the values of its numbers.
        names: Those of the `arrays`.
        numbers: By name; or None if `form` settles them.
    """
    signature, sizes, addresses, route, sized = _found(form, names, arrays, stream)
    if route and sized and (result := route.run(sized, arrays, addresses, numbers, stream)) is not None:
        return result

    call = make(*arguments)
    result = call.run(dict(zip(names, arrays, strict=True)), stream)
    if signature and signature not in ROUTES and call.only_launches:
        _sized(ROUTES.add(signature, Route(call, names, arrays)), sizes)  # now, while the GPU is busy
    return result


def shortcut(stream: int, form: Hashable, names: tuple[str, ...], arrays: tuple[Any, ...], *_: Any) -> Shortcut | None:
    """Takes the arguments of `dispatch`, and runs nothing. There is none before a call has made the Route."""
    route, sized = _found(form, names, arrays, None)[-2:]
    return sized and route.shortcut(sized, stream)


def _found(form: Hashable, names: tuple[str, ...], arrays: tuple[Any, ...], stream: Any) -> tuple[Any, ...]:
    """The call's signature, sizes, addresses, Route and script, with None for each that it lacks."""
    try:
        kinds, sizes, addresses = READERS[types := tuple(map(type, arrays))](arrays)
        one_address = "b" in names and addresses[b := names.index("b")] == addresses[b - 1]
        signature = form, names, types, kinds, one_address, EMULATED.get(), stream is None or (stream_handle(stream),)
        route = ROUTES.get(signature)
    except (TypeError, RuntimeError):  # an array with no view as it is, or a bad argument: the Call finds out which
        return None, None, None, None, None
    return signature, sizes, addresses, route, route and (SIZED.get((route, sizes)) or _sized(route, sizes))


def _sized(route: Route, sizes: Sizes) -> Sized | None:
    return (sized := route.sized(sizes)) and SIZED.add((route, sizes), sized)
