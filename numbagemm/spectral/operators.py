"""The public operators. Each passes over memory once.

Arrays are float64, of any library and strides, as for `matmul`. A new result is of the kind of `u`. A coefficient
is a number, or an array that broadcasts to a field. A group of coefficients, such as the six of `g`, is a stack
or a sequence.
"""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

from ..core import checks
from ..dispatch.call import CALL_MAKERS
from . import formulas
from .calls import ContractCall, OperatorCall, Request, named

Parameters = ParamSpec("Parameters")


def _public(request: Callable[Parameters, Request]) -> Callable[Parameters, Any]:
    """Turn a function that builds a Request into a public operator that runs it, and register that with `tune`."""

    @functools.wraps(request, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
    def run(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        return request(*args, **kwargs).run()

    CALL_MAKERS[run] = lambda *args, **kwargs: request(*args, **kwargs).call()
    return run


def _arrays(d: Any, u: Any, out: Any) -> dict[str, Any]:
    return {"u": u, "d": d} if out is None else {"out": out, "u": u, "d": d}


def _request(formula: formulas.Formula, given: dict[str, Any], config: Any, stream: Any, **terms: Any) -> Request:
    """The Request of a fused operator. Each of the `terms` is a coefficient and the shape of its leading axes."""
    coefficients = tuple(named(name, *term, given) for name, term in terms.items())  # type: ignore[call-arg]
    return Request(OperatorCall, given, (formula, coefficients, config), stream)


@_public
def contract(
    d: Any,
    u: Any,
    axis: int,
    out: Any = None,
    *,
    transpose: bool = False,
    accumulate: bool = False,
    config: Any = None,
    stream: Any = None,
) -> Any:
    """Apply a matrix along one axis of every element: `out[.., m, ..] = sum(d[m, l] * u[.., l, ..])`.

    Args:
        d: The matrix, which need not be square.
        u: Of shape (elements, n, n, n). The three sizes may differ, from 2 to 16.
        axis: 1, 2 or 3.
        transpose: Apply `d.T`.
        accumulate: Add to `out`.
        config: Pins a `Config`, such as `tune` finds.
        stream: By default, the current stream of the arrays' own library.
    """
    given, axis = _arrays(d, u, out), checks.integer("axis", axis, (1, 2, 3), "1, 2 or 3")
    if checks.flag("accumulate", accumulate):
        if out is None:
            raise ValueError("accumulate=True has nothing to add to; pass `out`")
        given["c"] = out
    return Request(ContractCall, given, (axis, checks.flag("transpose", transpose), config), stream)


@_public
def helmholtz(
    d: Any,
    u: Any,
    g: Any,
    out: Any = None,
    *,
    h1: Any = 1.0,
    h2: Any = None,
    mass: Any = None,
    config: Any = None,
    stream: Any = None,
) -> Any:
    """`D.T (h1 * G) D u + h2 * mass * u`: the weak form of `-div(h1 grad u) + h2 u` in each element.

    Args:
        u: One field, or a stack of three that share all the coefficients.
        g: g11, g22, g33, g12, g13 and g23.
        h2: Scales `mass`, which must then be given. With `mass`, it defaults to 1.
    """
    given, terms = _arrays(d, u, out), {"g": (g, (6,)), "h1": (h1, ())}
    if mass is not None:
        terms |= {"h2": (1.0 if h2 is None else h2, ()), "mass": (mass, ())}
    elif h2 is not None:
        raise ValueError("h2 has nothing to scale; pass `mass` too")
    return _request(formulas.Laplacian() if mass is None else formulas.Helmholtz(), given, config, stream, **terms)


@_public
def weak_gradient(
    d: Any, u: Any, metric: Any, w3: Any, out: Any = None, *, config: Any = None, stream: Any = None
) -> Any:
    """The weak gradient, a stack of three fields: `w3 * (drdx * ur + dsdx * us + dtdx * ut)`, and so for y and z.

    `metric` is 3 x 3: (drdx, dsdx, dtdx), and so for y and z.
    """
    return _request(formulas.WeakGradient(), _arrays(d, u, out), config, stream, metric=(metric, (3, 3)), w3=(w3, ()))


@_public
def derivative(
    d: Any, u: Any, metric: Any, jacinv: Any, out: Any = None, *, config: Any = None, stream: Any = None
) -> Any:
    """`jacinv * (dr * ur + ds * us + dt * ut)`, where `metric` is (dr, ds, dt) for one of x, y and z."""
    terms = {"metric": (metric, (3,)), "jacinv": (jacinv, ())}
    return _request(formulas.Derivative(), _arrays(d, u, out), config, stream, **terms)


@_public
def convection(
    d: Any, u: Any, velocity: Any, metric: Any, jacinv: Any, out: Any = None, *, config: Any = None, stream: Any = None
) -> Any:
    """`vx * du/dx + vy * du/dy + vz * du/dz`, where `velocity` is (vx, vy, vz) and `metric` is 3 x 3."""
    terms = {"velocity": (velocity, (3,)), "metric": (metric, (3, 3)), "jacinv": (jacinv, ())}
    return _request(formulas.Convection(), _arrays(d, u, out), config, stream, **terms)


@_public
def weak_divergence(
    d: Any, u: Any, metric: Any, w3: Any, out: Any = None, *, config: Any = None, stream: Any = None
) -> Any:
    """`D.T (w3 * u * dr) + D.T (w3 * u * ds) + D.T (w3 * u * dt)`, where `metric` is (dr, ds, dt)."""
    return _request(formulas.WeakDivergence(), _arrays(d, u, out), config, stream, metric=(metric, (3,)), w3=(w3, ()))
