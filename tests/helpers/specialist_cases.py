"""What `gemv`, `stack`, `sliced` and the fallback must all get right. `how` is the options that name the kernel."""

from dataclasses import replace

import numpy as np
from fusion_cases import check_fused, each_option, random_options
from numba import cuda
from support import (
    C64,
    C128,
    F16,
    F32,
    assert_equal,
    check,
    fenced,
    integers,
    on_device,
    pinned,
    poison,
    problem_of,
    wide,
)

import numbagemm as ng
from numbagemm.core import dtypes
from numbagemm.lowering import panels, split_k
from numbagemm.runtime import devices


def laid_out(values, order):
    """As `fenced` does; but n and t have no gaps, o is n at the least alignment of its type, and z repeats a row."""
    if order == "t":
        return laid_out(values.mT, "n").mT
    if order == "z":
        return np.broadcast_to(laid_out(values[..., :1, :], "n"), values.shape)
    if order not in "no":
        return fenced(values, order)
    start = 256 + (order == "o") * values.real.itemsize
    view = poison((values.nbytes + 512,), np.uint8)[start : start + values.nbytes].view(values.dtype)
    view[:] = values.reshape(-1)
    return view.reshape(values.shape)


def arrays(shape, types, layout="nnn", stacks=((), ())):
    """`a`, `b` and a poisoned `out`. `types` is one for both operands, or those of both and perhaps of `out`."""
    (m, n, k), (a, b, *out) = shape, map(np.dtype, types if type(types) is tuple else (types, types))
    result = poison((*np.broadcast_shapes(*stacks), m, n), out[0] if out else dtypes.default_result(a, b))
    return tuple(
        map(laid_out, (integers((*stacks[0], m, k), a, 1), integers((*stacks[1], k, n), b, 2), result), layout)
    )


def named(value):
    """A test's id."""
    return "x".join(map(named, value)) if type(value) is tuple else str(value)


def choice_for(a, b, out, config):
    return pinned(problem_of(a, b, out), config, devices.current().chip)


def in_panels(monkeypatch, m, n, k):
    """Cuts every product so, whatever its workspaces. The test must be `planned_afresh`."""
    monkeypatch.setattr(panels, "MOST_BYTES", -1)
    monkeypatch.setattr(
        panels, "_best", lambda whole: replace(whole, shape=(*whole.shape[:-3], *map(min, whole.shape[-3:], (m, n, k))))
    )


def in_parts(monkeypatch):
    """Splits K into a workspace wherever it can be, whatever the estimates. The test must be `planned_afresh`."""
    monkeypatch.setattr(split_k, "nanoseconds", lambda steps, _: -len(steps))


def times_transpose(x, out, **options):
    on_device(x, out, function=lambda x, out: ng.matmul(x, x, out, transpose_b=True, **options))


def check_conjugated(a, b, out, conj_a, conj_b, **how):
    def run(*_):
        on_device(a, b, out, conj_a=conj_a, conj_b=conj_b, **how)

    check(a.conj() if conj_a else a, b.conj() if conj_b else b, out, run)


def check_special_values(a, b, out, **how):
    """Infinities at the end of K meet no padding, and a NaN stays in its row."""
    a[..., -1, -1], b[..., -1, :], b[..., -1, 0], a[(0,) * a.ndim] = np.inf, 1, -np.inf, np.nan
    with np.errstate(invalid="ignore"):
        check(a, b, out, **how)


def check_wrapping(a, b, out, **how):
    for x in a, b:
        limits = np.iinfo(x.dtype)
        x[...] = np.random.default_rng(x.shape).integers(limits.min, limits.max, x.shape, x.dtype)
    on_device(a, b, out, **how)
    np.testing.assert_array_equal(out, a.astype(out.dtype) @ b.astype(out.dtype))


def check_places(a, b, out, **how):
    """With a function that takes `at`, and with `amax`, neither of which may see padding."""
    forms = each_option(out.shape[:-2], *out.shape[-2:], a.shape[-1])
    check_fused(a, b, out, **forms["epilogue"][-1], **forms["amax"][0], **how)


def check_random_options(seed, a, b, out, **how):
    check_fused(a, b, out, **random_options(seed, out.shape[:-2], *out.shape[-2:], a.shape[-1], blocks=False), **how)


def normal(shape, dtype):
    real, imaginary = np.random.default_rng(shape).standard_normal((2, *shape))
    return laid_out((real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype), "n")


def assert_close(out, a, b):
    allowed = 32 * np.finfo(out.dtype).eps * (abs(wide(a)) @ abs(wide(b)))
    assert (abs(out - wide(a) @ wide(b)) <= allowed).all()


def check_equal_rows(shape, dtype, stack=(), **how):
    """Wherever a row lies in its block, it is summed in the same order."""
    m, n, k = shape
    a = laid_out(np.broadcast_to(normal((k,), dtype), (*stack, m, k)), "n")
    b = laid_out(np.broadcast_to(normal((k, n), dtype), (*stack, k, n)), "n")
    on_device(a, b, out := poison((*stack, m, n), np.promote_types(dtype, F32)), **how)
    assert_close(out, a, b)
    assert (out == out.reshape(-1, n)[0]).all()


def check_symmetric(shape, dtype, **how):
    """Of complex numbers, the result is Hermitian."""
    x, out = normal(shape, dtype), poison((*shape[:-1], shape[-2]), np.promote_types(dtype, F32))
    times_transpose(x, out, conj_b=dtype in (C64, C128), **how)
    assert_close(out, x, x.conj().mT)
    np.testing.assert_array_equal(out, out.conj().mT)


def check_far_apart(**how):
    """On a GPU, with the last of three rows more than 2**31 elements after the first."""
    values, pitch = integers((3, 8), F16), 2**31 + 32
    memory = cuda.device_array(2 * pitch + 16, np.uint8)
    for i, row in enumerate(values):
        memory[i * pitch : i * pitch + 16].copy_to_device(row.view(np.uint8))
    interface = memory.__cuda_array_interface__ | {"shape": (3, 8), "strides": (pitch, 2), "typestr": F16.str}
    far, left, right = cuda.from_cuda_array_interface(interface, memory), integers((9, 3), F16), integers((8, 2), F16)
    assert_equal(ng.matmul(far, ng.to_device(right), **how), values @ right)
    assert_equal(ng.matmul(ng.to_device(left), far, **how), left @ values)
