"""Takes a product's arguments apart into what `dispatch` needs: its form, its arrays and its numbers."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..core.bounded import Bounded
from ..jit.snapshots import Snapshot
from . import epilogue_arguments
from .dispatcher import dispatch
from .matmul_call import MatmulCall
from .options import Options, arrays, checked_options

ONE = 1.0
COMPLEX = (complex, np.complexfloating)
OPERANDS, WITH_OUT = ("a", "b"), ("out", "a", "b")
_PRODUCTS: Bounded[Any, "Product"] = Bounded(1024)


class Product:
    """Runs products with fixed options. A call with this `alpha` and `beta`, and nothing more, is the quickest."""

    def __init__(self, options: Options, alpha: Any = ONE, beta: Any = None) -> None:
        self.options, self._alpha, self._beta = options, alpha, beta

    def run(
        self,
        a: Any,
        b: Any,
        out: Any,
        c: Any,
        alpha: Any,
        beta: Any,
        stream: Any,
        more: Mapping[str, Any],
        function: Any,
        dispatch: Callable[..., Any] = dispatch,
    ) -> Any:
        arguments = a, b, out, c, alpha, beta, stream, more, function
        usual = alpha is self._alpha and beta is self._beta
        if usual and c is function is None and not more:
            if out is None:
                return dispatch(self, OPERANDS, (a, b), None, stream, self.prepare, arguments)
            return dispatch(self, WITH_OUT, (out, a, b), None, stream, self.prepare, arguments)

        if type(function) is Snapshot:
            function = epilogue_arguments.variants(function)[0]
            more = {**more, **epilogue_arguments.passed(function)}
        given, numbers, form = arrays(a, b, out, c, more), {}, [self, function]
        for name, value in more.items():
            if name not in given:
                numbers[name] = value
                form += name, type(value)
        if not usual:  # a kernel leaves out an `alpha` of 1, and a `c` that a `beta` of 0 scales
            numbers["alpha"], numbers["beta"] = alpha, int(c is not None) if beta is None else beta
            # Only a real `alpha` keeps a product Hermitian.
            form += alpha == 1, numbers["beta"] == 0, isinstance(alpha, COMPLEX) and alpha.imag != 0
        return dispatch(
            tuple(form), tuple(given), tuple(given.values()), numbers or None, stream, self.prepare, arguments
        )

    def prepare(self, *arguments: Any) -> MatmulCall:
        """The Call for the arguments of `run`."""
        *others, function = arguments
        options = self.options if function is None else self.options._replace(function=function)
        return self.call(options, *others)

    def call(self, *arguments: Any) -> MatmulCall:
        return MatmulCall(*arguments, multiply=gradient_product)


def gradient_product(a: Any, b: Any, alpha: Any, precision: str, offsets: Any = None, out_dtype: Any = None) -> Any:
    """`alpha * a @ b`. If `b` is a stack, any `offsets` cut the rows of `a` into groups.

    If `b` is one matrix they cut K, and each group has a matrix of the result: `a[:, start:stop] @ b[start:stop]`.
    """
    groups = {} if offsets is None else {"offsets" if len(b.shape) == 3 else "k_offsets": offsets}
    product = product_for(False, False, out_dtype, None, None, precision, False, False)
    return product.run(a, b, None, None, alpha, None, None, groups, None)


def product_for(*options: Any) -> Product:
    """The Product for the arguments of `checked_options`."""
    try:
        return _PRODUCTS[options]
    except KeyError:
        hashable = True
    except TypeError:  # perhaps a bad option, which the check names
        hashable = False
    product = Product(checked_options(*options))
    return _PRODUCTS.add(options, product) if hashable else product
