"""The store of the TMA kernels, and which kind suits a result."""

from dataclasses import replace

from ...core.problem import Problem
from ...core.tensor_map import TMA_ALIGNMENT
from ...tensors.tma import tma_fault
from ..fusion import PAIR, Epilogue
from .complex import ComplexStore
from .converting import StoreParams
from .reducing import ReducingStore
from .sending import Held, Staging, TmaStore
from .transposed import TransposedStore

__all__ = [
    "Held",
    "Staging",
    "StoreParams",
    "TmaStore",
    "store_for",
    "suits_tma",
    "suits_transposed_store",
]


def suits_tma(problem: Problem) -> bool:
    """Whether TMA can store the result.

    It writes 16 bytes at a time, so it would overrun a row that ends in between.
    """
    out, m, n = problem.out, problem.m, problem.n
    return n * out.dtype.itemsize % TMA_ALIGNMENT == 0 and not tma_fault(out, problem.batch, m, n)


def suits_transposed_store(problem: Problem) -> bool:
    """Whether the columns of a 16-bit result are made of aligned vectors."""
    return problem.out.dtype.itemsize == 2 and problem.swapped and suits_tma(problem.transposed)


def store_for(problem: Problem, width: int, shared_bytes: int) -> TmaStore:
    """With as many buffers as are useful and fit in `shared_bytes`."""
    if problem.reduction:
        return ReducingStore.of(problem, width)
    strip = width, problem.out.dtype, Epilogue.of(problem, PAIR)
    if problem.out.dtype.kind == "c":
        return ComplexStore(*strip, by_tma=False)
    store = TmaStore(*strip, suits_tma(problem), bool(problem.offsets))
    if not store.by_tma and suits_transposed_store(problem):
        store = TransposedStore(*strip, by_tma=True)
    if store.by_tma:
        return replace(store, buffers=min(store.chunks, shared_bytes // store.chunk_bytes))
    return replace(store, downwards=problem.swapped and problem.out.row_stride == 1)
