"""What NumPy makes of a stored product under each op of `matmul_reduce`, and a check against that amid poison."""

import numpy as np
from support import F32, F64, backing_bytes, fenced, integers, on_device, poison, wide

import numbagemm as ng

OPS = ["sum", "max", "min", "logsumexp", "argmax", "argmin", "largest", "smallest"]
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0])


def expected(product, op, axis=-1, k=None, weights=None):
    """As a tuple of results. NaN sorts as the largest number, and of equals the first comes first."""
    with np.errstate(all="ignore"):
        if weights is not None:
            return (np.tensordot(product, wide(weights), (axis, 0)),)
        if op == "logsumexp":
            total = np.logaddexp.reduce(product, axis, initial=-np.inf)
            return (np.where(np.isnan(product).any(axis), np.nan, total),)
        if k is None:
            return (np.asarray(getattr(np, op)(product, axis)),)
    nan = np.isnan(product)
    keys = (np.where(nan, 0, product), nan) if op == "smallest" else (np.where(nan, 0, -product), ~nan)
    indices = np.take(np.lexsort(keys, axis), range(k), axis)
    return np.take_along_axis(product, indices, axis), indices


def check_reduce(a, b, op, axis=-1, product=None, order="N", **options):
    """`product` is what `matmul` would store, by default `a @ b`. Only logsumexp may differ from NumPy's result."""
    if op in ("largest", "smallest"):
        options.setdefault("k", 5)
    product = wide(a) @ wide(b) if product is None else product
    wanted = expected(product, op, axis, options.get("k"), options.get("weights"))
    floats = F64 if a.dtype == F64 or a.dtype.kind in "biu" else F32
    results = [fenced(poison(x.shape, np.int64 if x.dtype.kind == "i" else floats), order) for x in wanted]
    fences = [backing_bytes(x).copy() for x in results]

    def run(a, b, *out, **options):
        given = ng.matmul_reduce(a, b, op, axis, out=out if len(out) > 1 else out[0], **options)
        return given[-1] if len(out) > 1 else given

    on_device(a, b, *results, function=run, **options)
    for result, each, fence in zip(results, wanted, fences, strict=True):
        tolerance = 8 * np.finfo(F64 if a.dtype == F64 else F32).eps if op == "logsumexp" else 0
        np.testing.assert_allclose(result, each, tolerance, tolerance)
        result[...] = poison(result.shape, result.dtype)
        assert np.array_equal(backing_bytes(result), fence), "wrote outside the result"


def with_special_values(m, n, dtype=F32):
    """A `c` that gives rows and columns of every kind: with NaN, with infinities, and with nothing else."""
    random, c = np.random.default_rng([m, n]), integers((m, n), dtype, 3)
    for line in (*c[: m // 2], *c.T[: n // 8]):
        line[random.integers(len(line), size=2)] = random.choice(SPECIAL, 2)
    c[-3:] = SPECIAL[:3, None][-m:]
    return fenced(c)
