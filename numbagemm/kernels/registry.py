"""The GEMM kernels by name, the fastest first. Specialists compete with the first of the others that serves."""

from . import fp64, gemv, register_tile, simt, sliced, sm75, sm80, sm90, sm100, stack

KERNELS = {x.KERNEL.name: x.KERNEL for x in (sm90, sm100, sm80, sm75, register_tile, fp64, sliced, gemv, stack, simt)}
ON_TRIAL = frozenset(name for name, kernel in KERNELS.items() if kernel.on_trial)
