"""A float64 model of every option of a product, and seeded random combinations of them."""

import math
from types import SimpleNamespace

import ml_dtypes
import numpy as np
from support import BF16, F16, F32, backing_bytes, fenced, integers, on_device, poison, rounded, wide

import numbagemm as ng

ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * (1 + np.vectorize(math.erf, "d")(x / 2**0.5)) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
}


def halved(x):
    return x / 2 + 1


def by_place(x, at, by_row, by_col, weight):
    """Like all these functions, it takes whole NumPy arrays too."""
    return x + by_row[at.row] - weight * by_col[0, at.col] + 2 * at.batch


def powers(shape, dtype=F32, seed=0):
    """Scales that leave every sum exact."""
    return (2.0 ** np.random.default_rng([seed, *shape]).integers(-2, 1, shape)).astype(dtype)


def dequantized(values, scale):
    """`scale` has one number for each element, or for each 128, along each of the last two axes."""
    scale = wide(np.atleast_2d(1 if scale is None else scale))
    for axis in -2, -1:
        if scale.shape[axis] not in (1, values.shape[axis]):
            scale = scale.repeat(128, axis).take(range(values.shape[axis]), axis)
    return wide(values) * scale


def model(
    a, b, shape, alpha=1, beta=None, c=0, bias=0, scale_a=None, scale_b=None, epilogue=None, epilogue_args=(), **_
):
    """x, for a result of this shape."""
    x = alpha * dequantized(a, scale_a) @ dequantized(b, scale_b) + wide(np.asarray(bias))
    x = np.broadcast_to(x + (1 if beta is None else beta) * wide(np.asarray(c)), shape)
    if not epilogue_args:
        return ACTIVATIONS.get(epilogue, epilogue or np.positive)(x)
    row, col = np.indices(shape[-2:])
    at = SimpleNamespace(row=row, col=col, batch=np.arange(math.prod(shape[:-2])).reshape(*shape[:-2], 1, 1))
    return epilogue(x, at, *(wide(np.asarray(value)) for value in epilogue_args))


def gated_model(a, b, shape, gate=None, **options):
    if gate is None:
        return model(a, b, shape, **options)
    of_gate = options | {"scale_b": options.get("scale_gate", options.get("scale_b"))}
    return model(a, gate, shape, **of_gate) * model(a, b, shape, **options | {"epilogue": None, "epilogue_args": ()})


def check_fused(a, b, out, offsets=None, **options):
    """Exactly, but for an activation that is not linear. Nothing outside the result or its groups may change."""
    inside = np.ones(out.shape, bool)
    if offsets is None:
        x = gated_model(a, b, out.shape, **options)
    else:
        group = np.searchsorted(offsets, np.arange(len(a)), side="right") - 1
        inside &= ((group >= 0) & (group < len(b)))[:, None]
        x = gated_model(a, b, (len(b), *out.shape), **options)[group.clip(0, len(b) - 1), np.arange(len(a))]
    before, fence = out.copy(), backing_bytes(out).copy()
    if offsets is None:
        on_device(a, b, out, **options)
    else:
        on_device(a, b, offsets, out, function=ng.grouped_matmul, **options)

    exact = x * wide(np.asarray(options.get("scale_out", 1))).item()
    if out.dtype.kind == "i" and options.keys() & {"scale_a", "scale_b", "scale_out", "epilogue"}:
        exact = np.rint(exact).clip(np.iinfo(out.dtype).min, np.iinfo(out.dtype).max)
    expected, relative, absolute = wide(np.where(inside, rounded(exact, out.dtype), before)), 0, 0
    if options.get("epilogue") in ("gelu", "gelu_tanh", "silu"):
        stored = SimpleNamespace(eps=0, smallest_subnormal=1) if out.dtype.kind == "i" else ml_dtypes.finfo(out.dtype)
        relative, absolute = max(float(stored.eps), 1e-6), float(stored.smallest_subnormal)
        factor = abs(model(a, b, (a @ b).shape, **options | {"epilogue": None})).max() if "gate" in options else 1
        absolute += factor * (2e-5 if out.itemsize <= 2 else 1e-6)
    np.testing.assert_allclose(wide(out), expected, rtol=relative, atol=absolute)
    if "amax" in options:
        np.testing.assert_allclose(options["amax"].item(), abs(x[inside]).max(initial=0), rtol=1e-5 * bool(absolute))
    out[...] = before
    assert np.array_equal(backing_bytes(out), fence), "wrote outside the result"


def each_option(stack, m, n, k, narrow=BF16):
    """For each argument, the forms that it can take. Each form is a dict of options."""
    blocks, lead = -(-k // 128), stack[-1:]
    extras = fenced(integers((m,), F32, 4), "S"), fenced(integers((1, n), narrow, 5)), 3
    return {
        "alpha": [{"alpha": -0.5}],
        "c": [{"c": fenced(integers((m, n), F16, 3), "T"), "beta": 2}],
        "bias": [
            {"bias": fenced(integers((n,), narrow, 6), shift=1)},
            {"bias": fenced(integers((*lead, 1, n), F32, 6), "R")},
            {"bias": fenced(integers((*stack, m, 1), F16, 6))},
        ],
        "scale_a": [
            {"scale_a": 0.25},
            *({"scale_a": fenced(powers(shape))} for shape in [(), (m, 1), (*lead, 1, 1)]),
            {"scale_a": fenced(powers((m, blocks)))},
            {"scale_a": fenced(powers((*stack, -(-m // 128), blocks), narrow), "T")},
        ],
        "scale_b": [
            {"scale_b": np.float32(2)},
            *({"scale_b": fenced(powers(shape, seed=1))} for shape in [(1,), (*lead, 1, n)]),
            {"scale_b": fenced(powers((*lead, blocks, -(-n // 128)), seed=1), "T")},
            {"scale_b": fenced(powers((blocks, n), seed=1))},
        ],
        "epilogue": [
            *({"epilogue": name} for name in ACTIVATIONS),
            {"epilogue": halved},
            {"epilogue": by_place, "epilogue_args": extras},
        ],
        "scale_out": [{"scale_out": 0.125}, {"scale_out": fenced(np.array([0.5], narrow))}],
        "amax": [{"amax": fenced(poison((1,), F32))}],
    }


def is_blocked(options):
    return any(np.shape(options.get(name))[axis:][:1] > (1,) for name, axis in (("scale_a", -1), ("scale_b", -2)))


def random_options(seed, stack, m, n, k, blocks=True):
    """Two thirds of the arguments, each in any of its forms."""
    random, options = np.random.default_rng(seed), {}
    for forms in each_option(stack, m, n, k).values():
        if random.random() < 2 / 3:
            forms = [form for form in forms if blocks or not is_blocked(form)]
            options |= forms[random.integers(len(forms))]
    return options
