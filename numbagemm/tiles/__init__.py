"""Tensor-core tiles for your own `@cuda.jit` kernels. docs/tiles.md is the reference.

Declare tiles outside the kernel. Inside it, `split` arrays into global tiles, `copy` those to shared
tiles, `load` either into register tiles, compute on the register tiles, and `store` them.
"""

from .copies import commit, copy, copy_async, wait
from .declarations import RegisterTile, SharedTile, Warps
from .elementwise import cast, indices, map
from .iterators import split
from .products import gemm
from .reductions import reduce, sum
from .transfers import store

__all__ = [
    "RegisterTile",
    "SharedTile",
    "Warps",
    "cast",
    "commit",
    "copy",
    "copy_async",
    "gemm",
    "indices",
    "map",
    "reduce",
    "split",
    "store",
    "sum",
    "wait",
]
