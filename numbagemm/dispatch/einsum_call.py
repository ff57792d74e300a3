"""A Call of `einsum` or `tensordot`."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..core import checks, dtypes
from ..core.tracing import pinned
from ..core.views import dense
from ..planning.einsum.equations import Equation, Shapes
from ..planning.einsum.network import EinsumJob, checked_order
from ..planning.einsum.ways import Product, Products
from ..planning.shapes import checked_type
from ..runtime.libraries import LIBRARIES
from ..runtime.libraries.native import CuPy, Torch
from .call import Call
from .choosing import config_for
from .dispatcher import dispatch
from .options import checked_options

LITERALS = frozenset((bool, int, float, complex, list, tuple))  # operands that NumPy would make arrays of
ANY_ORDER = (CuPy, Torch)  # the libraries that can do all with an array whose axes are permuted in memory


class Form(NamedTuple):
    """All that tells one contraction from another, besides its arrays."""

    read: Callable[[Any, Shapes], Equation]  # from `spec` and the operands' shapes
    spec: Any
    names: tuple[str, ...]  # of the operands
    out_dtype: Any
    precision: Any
    optimize: Any


class Derivative(NamedTuple):
    """What autograd needs of a contraction."""

    equation: Equation
    contract: Callable[..., Any]  # `(equation, operands)`, with which backward makes the gradients


def contract(form: tuple[Any, ...], operands: tuple[Any, ...], out: Any, stream: Any) -> Any:
    """`form` has the fields of a Form, which itself would take longer to make."""
    names, arguments = form[2], (form, operands, out, stream)
    if not LITERALS.isdisjoint(map(type, operands)):
        call = EinsumCall(*arguments)
        return call.run(_arrays(names, operands, out), stream)
    if out is None:
        return dispatch(form, names, operands, None, stream, EinsumCall, arguments)
    return dispatch(form, ("out", *names), (out, *operands), None, stream, EinsumCall, arguments)


@functools.cache
def operand_names(count: int) -> tuple[str, ...]:
    return tuple(f"operands[{place}]" for place in range(count))


def _arrays(names: tuple[str, ...], operands: tuple[Any, ...], out: Any) -> dict[str, Any]:
    given = {} if out is None else {"out": out}
    for name, x in zip(names, operands, strict=True):
        given[name] = np.asarray(checks.unmasked(name, x)) if type(x) in LITERALS else x
    return given


class EinsumCall(Call):
    job: EinsumJob

    def __init__(self, form: tuple[Any, ...], operands: tuple[Any, ...], out: Any, stream: Any) -> None:
        self._form = _, spec, names, out_dtype, precision, optimize = Form(*form)
        if not operands:
            raise ValueError(f"subscripts={spec!r} has no operands; pass an array for each term")
        options = checked_options(False, False, out_dtype, None, None, precision)
        self._order, self.scalars = checked_order(optimize, len(names)), {}
        self._products = Products(options.fast, config_for)
        given = _arrays(names, operands, out)
        is_array = [type(x) not in LITERALS and not isinstance(x, np.generic) for x in operands]
        super().__init__(given, names[is_array.index(any(is_array))], stream)
        self._dtype = self._result_type(options.out_dtype)
        self._free = out is None and isinstance(LIBRARIES[type(given[self.model])], ANY_ORDER)
        self.describe()

    def _result_type(self, named: dtypes.DType | None) -> dtypes.DType:
        types = {name: checked_type(name, view) for name, view in self.layouts.items()}
        inputs = [types[name] for name in self._form.names]
        common = functools.reduce(dtypes.promote, inputs)
        if not any(dtype in (dtypes.BFLOAT16, *dtypes.FP8) for dtype in inputs):
            common = np.result_type(*inputs)  # which may be narrower than that of each pair in turn
        default = dtypes.BFLOAT16 if len(inputs) > 1 and all(dtype in dtypes.FP8 for dtype in inputs) else common
        result = types.get("out", default if named is None else named)
        if not dtypes.holds(result, common):
            raise TypeError(
                f"{'out' if 'out' in types else 'out_dtype'} is {result}, which cannot hold a contraction of "
                f"{', '.join(map(str, inputs))}; use a {dtypes.kind(common)} type"
            )
        return result

    def describe(self) -> None:
        """The order and the ways of the contractions hang on every size, so a trace of them serves no other sizes."""
        self.layouts = {name: pinned(view) for name, view in self.layouts.items()}
        read, spec, names, *_ = self._form
        operands = tuple([self.layouts[name] for name in names])
        equation = read(spec, shapes := [view.shape for view in operands])
        shape = tuple(map(equation.extents(shapes).__getitem__, equation.output))
        if (out := self.layouts.get("out") or dense(shape, self._dtype)).shape != shape:
            raise ValueError(
                f"out has shape {out.shape}, and {equation.quoted} gives {shape}; pass an out of that shape"
            )
        self.job = EinsumJob(equation, names, operands, out, self._free, self._order, self._products)
        self.result = self.job.result(self.device.chip)

    def admit(self) -> None:
        for step in self.job.steps(self.device.chip):
            if type(step) is Product:
                self.device.admit(step.problem)
            else:
                self.device.admit_points(step.target.name, tuple(map(step.target.count, step.target.strides)))
        for name in self._form.names:
            self.device.admit_points(name, self.layouts[name].shape)

    def derivative(self, numbers: Any) -> Derivative | None:
        if "out" in self.layouts:
            return None
        return Derivative(self.job.equation, functools.partial(_gradient, self._form.precision))


def _gradient(precision: str, equation: Equation, operands: tuple[Any, ...]) -> Any:
    return contract((_as_given, equation, operand_names(len(operands)), None, precision, True), operands, None, None)


def _as_given(equation: Equation, shapes: Shapes) -> Equation:
    return equation
