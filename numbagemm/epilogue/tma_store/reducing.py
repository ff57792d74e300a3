"""What the TMA kernels have in place of a store, if the product is reduced."""

from dataclasses import dataclass, field
from typing import Any, Self

from ...core.problem import Problem
from ...jit import device
from ...tensors.indexing import Tile
from ..reductions.reducer import Reducer
from .converting import StoreParams
from .sending import Unstaged


@dataclass(frozen=True)
class ReducingStore(Unstaged):
    reducer: Reducer = field(kw_only=True)

    @classmethod
    def of(cls, problem: Problem, width: int) -> Self:
        assert problem.reduction
        reducer = Reducer.of(problem, width * problem.reduction.sharers)
        return cls(width, problem.out.dtype, reducer.epilogue, by_tma=False, buffers=0, reducer=reducer)

    def parameters(self, problem: Problem, width: int = 0) -> StoreParams:
        params = self.reducer.parameters(problem)
        return StoreParams((), params, params.last_col, params.epilogue)

    @device
    def convert(self, acc: Any, words: Any, state: Any, params: StoreParams, strip: Tile) -> None:
        self.reducer.reduce(acc, params.array, strip)
