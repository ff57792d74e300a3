"""The GEMM kernels by name, the fastest first."""

from . import fp64, register_tile, simt, sm75, sm80, sm90, sm100

KERNELS = {x.KERNEL.name: x.KERNEL for x in (sm90, sm100, sm80, sm75, register_tile, fp64, simt)}
ON_TRIAL = frozenset(name for name, kernel in KERNELS.items() if kernel.on_trial)
