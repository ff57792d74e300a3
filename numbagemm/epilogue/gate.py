"""The gate: an operation that makes one element of two accumulators, as `f(x @ gate) * (x @ b)`."""

from dataclasses import dataclass
from typing import Any, Self

from ..core.problem import Problem
from ..jit import device, unroll
from .activations import Activation
from .linear import Alpha, Scales
from .operation import Chain, Fragment, Operation, Site, chain
from .user_function import UserFunction


@dataclass(frozen=True)
class Gated(Operation):
    """Its fragments have twice their width in values: first those of the product with `b`, and then the gate's."""

    gate: Chain
    product: Chain

    prefetches = True

    @classmethod
    def of(cls, problem: Problem, site: Site) -> Self:
        return cls(site, *(Chain(chain((Alpha, Scales, Activation, UserFunction), x, site)) for x in problem.factors))

    def arguments(self, problem: Problem) -> Any:
        gate, product = problem.factors
        return self.gate.arguments(gate), self.product.arguments(product)

    @property
    def needs_coordinates(self) -> bool:  # type: ignore[override]
        return self.gate.needs_coordinates or self.product.needs_coordinates

    @property
    def reads_much(self) -> bool:  # type: ignore[override]
        return self.gate.reads_much

    @device
    def prefetch(self, arguments: Any, batch: Any, row: int, col: int) -> None:
        self.gate.prefetch(arguments[0], batch, row, col)
        self.product.prefetch(arguments[1], batch, row, col)

    @device
    def step(self, fragment: Fragment, arguments: Any, state: Any) -> Fragment:
        x = tuple(fragment.values[i] for i in unroll(self.site.width))
        gates = tuple(fragment.values[self.site.width + i] for i in unroll(self.site.width))
        gated = self.gate.through(Fragment(gates, *fragment[1:]), arguments[0], state).values
        scaled = self.product.through(Fragment(x, *fragment[1:]), arguments[1], state).values
        return Fragment(tuple(self.number(gated[i] * scaled[i]) for i in unroll(self.site.width)), *fragment[1:])
