"""The contraction as a device function, for users' own `@cuda.jit` kernels."""

from dataclasses import dataclass
from typing import Any

from ..core import checks
from ..isa import traps
from ..jit import device, int32, pointer, unroll
from ..jit.generics import Lowering, Mismatch, Plain, generic
from ..tiles.kinds import WARP, require_block
from .fields import Field, transposed
from .jobs import POINTS, Config, checked_config
from .lines import Contraction

MOST_ELEMENTS = 1024


def contraction(
    shape: tuple[int, int, int, int],
    axis: int,
    config: Config,
    *,
    rows: int | None = None,
    transpose: bool = False,
    accumulate: bool = False,
) -> Any:
    """A device function `f(d, u, out)` that does what `contract` does, on arrays in shared or global memory.

    All `32 * config.warps` threads call `f` together. `f` has no barrier. If `d` is square, `out` may be `u`.

    Args:
        shape: The shape of `u`: (elements, n, n, n). `u` may have fewer elements, and any array may have padding.
        axis: 1, 2 or 3.
        rows: The size of `out` along `axis`, if it is not that of `u`.
    """
    if not isinstance(shape, tuple | list) or len(shape) != 4:
        raise ValueError(f"shape={shape!r} is not that of a field; pass (elements, n, n, n)")
    elements = checks.integer("shape[0]", shape[0], range(1, MOST_ELEMENTS + 1), f"1 to {MOST_ELEMENTS} elements")
    k, j, i = (checks.integer(f"shape[{x}]", shape[x], POINTS, "2 to 16 points") for x in (1, 2, 3))
    cube, axis = (elements, k, j, i), checks.integer("axis", axis, (1, 2, 3), "1, 2 or 3")
    rows = cube[axis] if rows is None else checks.integer("rows", rows, POINTS, "2 to 16 points")
    if not checked_config(config, rows, cube[axis]):
        raise TypeError("config=None does not say how many warps take part; pass `spectral.Config(warps)`")
    inner = Contraction(cube, axis, rows, checks.flag("accumulate", accumulate), config.warps, config.packed)
    return _OnArrays(inner, checks.flag("transpose", transpose)).contraction


@dataclass(frozen=True)
class _OnArrays:
    inner: Contraction
    transpose: bool

    @generic
    def contraction(self, d: Any, u: Any, out: Any) -> Lowering:
        for name, array, ndim in ("d", d, 2), ("u", u, 4), ("out", out, 4):
            if not isinstance(array, Plain) or (array.ndim, array.dtype) != (ndim, "float64"):
                raise Mismatch(f"contraction: {name} is {array}; pass a {ndim}-D array of float64")
        if not out.writable:
            raise Mismatch(f"contraction: out is {out}; pass a writable one")
        return Lowering(self.apply)

    @device
    def apply(self, d: Any, u: Any, out: Any) -> None:
        require_block(WARP * self.inner.warps)
        fits = (len(u) <= self.inner.shape[0]) & (len(u) <= len(out))
        fits &= (d.shape[+self.transpose] >= self.inner.rows) & (d.shape[1 - self.transpose] >= self.inner.length)
        for axis in unroll(1, 4):
            fits &= u.shape[axis] >= self.inner.shape[axis]
            fits &= out.shape[axis] >= (self.inner.rows if axis == self.inner.axis else self.inner.shape[axis])
        traps.unless(fits, "pass_arrays_that_fit_the_contractions_shape")
        matrix = Field(pointer(d), 0, (d.strides[0] >> 3, d.strides[1] >> 3))
        result = _field(out)
        self.inner.apply(transposed(matrix) if self.transpose else matrix, _field(u), result, result, int32(len(u)))


@device
def _field(x: Any) -> Field:
    return Field(pointer(x), 0, (x.strides[0] >> 3, x.strides[1] >> 3, x.strides[2] >> 3, x.strides[3] >> 3))
