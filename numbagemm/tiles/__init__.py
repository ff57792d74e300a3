"""Tensor-core tiles for your own `@cuda.jit` kernels. docs/tiles.md is the reference.

Declare tiles outside the kernel. Inside it, `split` arrays into global tiles, `copy` those to shared
tiles, `load` either into register tiles, compute on the register tiles, and `store` them.

`kernel` is a launcher in place of `cuda.jit`, whose kernels also have Hopper's TMA, pipelines and `wgmma`.
docs/hopper-tiles.md is the reference for those.
"""

from .casts import cast
from .copies import commit, copy, copy_async, wait
from .declarations import WARPGROUP, RegisterTile, SharedTile, TmaTile, Warps
from .elementwise import indices, map
from .iterators import split
from .kernels import kernel
from .products import gemm
from .reductions import argmax, argmin, reduce, sum
from .stages import Pipeline
from .tma import tma_load, tma_store, tma_store_wait
from .transfers import store
from .warp_roles import roles, sync_warpgroup
from .warpgroup_mma import wgmma, wgmma_wait

__all__ = [
    "WARPGROUP",
    "Pipeline",
    "RegisterTile",
    "SharedTile",
    "TmaTile",
    "Warps",
    "argmax",
    "argmin",
    "cast",
    "commit",
    "copy",
    "copy_async",
    "gemm",
    "indices",
    "kernel",
    "map",
    "reduce",
    "roles",
    "split",
    "store",
    "sum",
    "sync_warpgroup",
    "tma_load",
    "tma_store",
    "tma_store_wait",
    "wait",
    "wgmma",
    "wgmma_wait",
]
