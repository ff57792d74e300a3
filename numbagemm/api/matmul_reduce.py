"""`matmul_reduce`: a product that is reduced along one axis as it is made."""

import functools
from typing import Any

from ..core.dtypes import INT64
from ..core.views import dense
from ..dispatch.call import CALL_MAKERS, Call
from ..dispatch.matmul_call import MatmulCall
from ..dispatch.products import Product
from ..planning.reductions import TOP_K, Reducing, checked_reducing
from ..runtime.libraries.native import untraced
from .matmul import unpacked


@untraced
def matmul_reduce(
    a: Any,
    b: Any,
    op: str,
    axis: int = -1,
    *,
    weights: Any = None,
    k: int | None = None,
    out: Any = None,
    **options: Any,
) -> Any:
    """Reduce what `matmul(a, b, **options)` would give along `axis`, in float32 or wider, and never store it.

    Args:
        op: "sum", "max", "min" or "logsumexp"; "argmax" or "argmin", which give int64; or "largest" or "smallest",
            which give `(values, indices)` of the best `k`, in order.
        axis: -1 or -2.
        weights: For "sum": a vector as long as `axis`, or a matrix of up to 16 such columns.
        k: For "largest" and "smallest": from 1 to 32.
        out: Where to store the result, or `(values, indices)`. By default it is a new array of the kind of `a`.
        options: Those of `matmul`.
    """
    product, out, values = _arguments(op, axis, weights, k, out, options)
    return product.run(a, b, out, *values)


def _arguments(op: Any, axis: Any, weights: Any, k: Any, out: Any, options: Any) -> tuple[Product, Any, list[Any]]:
    """The Product, its `out`, and what its `run` takes after that."""
    reducing, arrays = checked_reducing(op, axis, k, weights is not None), {}
    if weights is not None:
        arrays["weights"] = weights
    if op in TOP_K and out is not None:
        if not isinstance(out, tuple | list) or len(out) != 2:
            raise TypeError(f"out is a {type(out).__name__}, and op={op!r} has two results; pass `(values, indices)`")
        out, arrays["indices"] = out
    if options.get("beta") and options.get("c") is None:
        raise ValueError(f"beta={options['beta']} has nothing to scale; pass `c`")
    product, *values = unpacked("matmul_reduce", options, **arrays)
    return _reduced(product, reducing), out, values


class _ReducedProduct(Product):
    def call(self, *arguments: Any) -> MatmulCall:
        return _ReducingCall(*arguments)


@functools.lru_cache(maxsize=1024)
def _reduced(product: Product, reducing: Reducing) -> Product:
    return _ReducedProduct(product.options._replace(reducing=reducing))


class _ReducingCall(MatmulCall):
    adds_in_place = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if "indices" in self.views and self.overlap("out", "indices"):
            raise ValueError("out's values and indices overlap; pass two arrays of their own")

    def describe(self) -> None:
        super().describe()
        if self.problem.reduction and self.problem.reduction.op in TOP_K:
            self.by_products = {"indices": self.layouts.get("indices") or dense(self.result.shape, INT64)}

    def admit(self) -> None:
        if not self.device.chip.runs_ptx:
            raise RuntimeError(f"matmul_reduce is built on PTX, which {self.device.chip.name} cannot run")
        super().admit()


def _call(
    a: Any,
    b: Any,
    op: str,
    axis: int = -1,
    *,
    weights: Any = None,
    k: int | None = None,
    out: Any = None,
    **options: Any,
) -> Call:
    product, out, values = _arguments(op, axis, weights, k, out, options)
    return product.prepare(a, b, out, *values)


CALL_MAKERS[matmul_reduce] = _call
