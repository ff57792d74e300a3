"""Arrays fenced with poison, and exact checks of a product on them, on whichever device is current."""

import itertools
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import numpy as np
import pytest
from numba import cuda
from numpy.lib.array_utils import byte_bounds

import numbagemm as ng
from numbagemm.core import dtypes
from numbagemm.core.chip import Chip
from numbagemm.dispatch import dispatcher
from numbagemm.planning.selection import choose, requested
from numbagemm.planning.shapes import describe
from numbagemm.runtime import devices
from numbagemm.runtime.cpu import Cpu
from numbagemm.runtime.emulated import Emulated, EmulatedArray
from numbagemm.runtime.memory import host_view

ROOT = Path(__file__).parents[2]
BF16, F16, F32, F64 = dtypes.BFLOAT16, dtypes.FLOAT16, dtypes.FLOAT32, dtypes.FLOAT64
E4M3, E5M2, I8, I32 = *dtypes.FP8, dtypes.INT8, dtypes.INT32
C64, C128 = dtypes.COMPLEX64, dtypes.COMPLEX128
LAYOUTS = ["NN", "NT", "TN", "TT"]
H100, B200 = Chip("H100", (9, 0), 132), Chip("B200", (10, 0), 148)
GPU = None if isinstance(devices.current(), Cpu) else devices.current().chip


def sweep(*axes, usual=None):
    """Every combination, as parameters. All are `wide` but a diagonal, which has each value of each axis.

    `usual` cuts that diagonal short, or lists the places in it to keep, as each case is a kernel to compile.
    """
    places = usual if isinstance(usual, tuple) else range(usual or max(map(len, axes)))
    diagonal = {tuple(i % len(axis) for axis in axes) for i in places}
    return [
        pytest.param(
            *(axis[i] for axis, i in zip(axes, at, strict=True)), marks=[] if at in diagonal else pytest.mark.wide
        )
        for at in itertools.product(*(range(len(axis)) for axis in axes))
    ]


def some(cases, *usual):
    """As parameters, of which all are `wide` but those at these places."""
    cases = [case if type(case) is tuple else (case,) for case in cases]
    return marked(cases, [cases[i] for i in usual])


def marked(cases, usual):
    """As parameters, of which all but the `usual` ones are `wide`."""
    return [pytest.param(*case, marks=[] if case in usual else pytest.mark.wide) for case in cases]


def chip_for(kernel):
    """The marker of the GPU, real or emulated, that a test of this kernel takes."""
    return pytest.mark.blackwell if kernel.startswith("tcgen05") else pytest.mark.hopper


def kernel_case(kernel, *values, usual=False):
    """Parameters that start with a kernel's name, on its kind of GPU. They are `wide` unless `usual`."""
    return pytest.param(kernel, *values, marks=[chip_for(kernel)] if usual else [chip_for(kernel), pytest.mark.wide])


def python(*arguments, **environment):
    """Runs it in a process of its own."""
    environment = os.environ | environment
    return subprocess.run([sys.executable, *arguments], env=environment, cwd=ROOT, capture_output=True, text=True)


def without_gpu(*arguments, **environment):
    return python(*arguments, **{"CUDA_VISIBLE_DEVICES": ""} | environment)


def cuda_tool(name):
    """The path of one of NVIDIA's programs, from its wheel or else from the toolkit."""
    wheel = Path(sysconfig.get_path("purelib"), "nvidia", "cu13", "bin")
    return shutil.which(name, path=f"{wheel}{os.pathsep}{os.environ['PATH']}")


def example(page, folder, without=""):
    """A script of the Python code on a page of the docs."""
    text, script = (ROOT / page).read_text(encoding="utf-8"), folder / "example.py"
    script.write_text("\n".join(re.findall(r"(?s)```python\n(.*?)```", text)).replace(without, ""), encoding="utf-8")
    return script


def poison(shape, dtype):
    """All ones: NaN in every float type."""
    dtype = np.dtype(dtype)
    return np.full(int(np.prod(shape)) * dtype.itemsize, 0xFF, np.uint8).view(dtype).reshape(shape)


def integers(shape, dtype, seed=0):
    """Small enough that every sum is exact in float32."""
    random, dtype = np.random.default_rng([seed, *shape]), np.dtype(dtype)
    if dtype.kind == "b":
        return random.random(shape) < 0.2
    values = random.integers(0 if dtype.kind == "u" else -3, 4, shape, np.int8)
    return (values + 1j * random.integers(-3, 4, shape) if dtype.kind == "c" else values).astype(dtype)


def fenced(values, order="N", shift=0):
    """`values` amid poison. N is row-major and T column-major, both as TMA needs them unless shifted.

    R has every stride negative, and S has a gap after every element.
    """
    if order == "T" and values.ndim > 1:
        return fenced(values.mT, "N", shift).mT
    if order == "R":
        return np.flip(fenced(np.flip(values), "N", shift))
    step = 2 if order == "S" else 1
    *outer, width = values.shape or (1,)
    backing = poison((*(extent + 2 for extent in outer), -(-width * step // 16) * 16 + 48), values.dtype)
    view = backing[(*(slice(1, -1) for _ in outer), slice(16 + shift, 16 + shift + width * step, step))]
    view = view if values.ndim else view.reshape(())
    view[...] = values
    return view


def backing_bytes(view):
    while view.base is not None:
        view = view.base
    return view.reshape(-1).view(np.uint8)


def offset_in_backing(view):
    return view.ctypes.data - byte_bounds(backing_bytes(view))[0]


def upload(view):
    """A Numba array laid out as `view`, fence and all, and the bytes that it is part of."""
    memory = cuda.to_device(backing_bytes(view))
    address = memory.__cuda_array_interface__["data"][0] + offset_in_backing(view)
    interface = {"data": (address, False), "shape": view.shape, "strides": view.strides, "version": 3}
    return cuda.from_cuda_array_interface(interface | {"typestr": view.dtype}, memory), memory


def placed(view):
    """An array for the current device that is laid out as `view`."""
    if type(devices.current()) is Emulated:
        return view.view(EmulatedArray)
    return view if isinstance(devices.current(), Cpu) else upload(view)[0]


def overwrite(array, values):
    np.copyto(array, values) if isinstance(array, np.ndarray) else array.copy_to_device(ng.to_device(values))


def on_device(*arrays, function=ng.matmul, **options):
    """Runs a product with the layouts as they are. From a GPU, it brings all the memory of each array back."""
    uploaded = []

    def place(value):
        if type(value) is tuple:
            return tuple(map(place, value))
        if not isinstance(value, np.ndarray) or isinstance(devices.current(), Cpu):
            return value
        uploaded.append((value, *upload(value)))
        return uploaded[-1][1]

    arrays = place(arrays)
    assert function(*arrays, **{name: place(value) for name, value in options.items()}) is arrays[-1]
    for host, _, memory in uploaded:
        if (backing := backing_bytes(host)).flags.writeable:
            backing[:] = memory.copy_to_host()


def wide(array):
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def assert_equal(result, expected):
    assert result.shape == expected.shape
    np.testing.assert_array_equal(wide(ng.to_host(result)), wide(expected))


def rounded(values, dtype):
    values = np.asarray(values)
    if dtype in dtypes.FP8:
        largest = 448 if dtype == dtypes.FP8[0] else 57344
        values = values.clip(-largest, largest)
    return (values.astype(np.int64) if np.dtype(dtype).kind in "iu" else values).astype(dtype)


def check(a, b, out, run=on_device, **options):
    """The result must be float64's rounded once, and no byte around it may change."""
    exact = wide(a @ b) if a.dtype == b.dtype == bool else wide(a) @ wide(b)
    exact = options.get("alpha", 1) * exact
    if beta := options.get("beta", int("c" in options)):
        exact = exact + beta * wide(options.get("c", out))
    expected, before = np.broadcast_to(rounded(exact, out.dtype), out.shape), out.copy()
    fence = backing_bytes(out).copy()
    run(a, b, out, **options)
    np.testing.assert_array_equal(wide(out), wide(expected))
    out[...] = before
    assert np.array_equal(backing_bytes(out), fence), "wrote outside the result"


def check_einsum(subscripts, *operands, order="N", **options):
    """As `check` does, for an `out` of that order and of the first operand's type."""
    exact = np.asarray(np.einsum(subscripts, *map(wide, operands)))
    out = fenced(poison(exact.shape, operands[0].dtype), order)
    fence = backing_bytes(out).copy()
    on_device(*operands, out, function=lambda *x: ng.einsum(subscripts, *x[:-1], out=x[-1], **options))
    np.testing.assert_array_equal(wide(out), wide(rounded(exact, out.dtype)))
    out[...] = poison(out.shape, out.dtype)
    assert np.array_equal(backing_bytes(out), fence), "wrote outside the result"


def operands(m, n, k, dtype=BF16, out_dtype=None, layout="NNN", stacks=((), ())):
    """Fenced `a`, `b` and poisoned `out`."""
    a_order, b_order, out_order = layout.ljust(3, "N")
    shape = (*np.broadcast_shapes(*stacks), m, n)
    return (
        fenced(integers((*stacks[0], m, k), dtype, 1), a_order),
        fenced(integers((*stacks[1], k, n), dtype, 2), b_order),
        fenced(poison(shape, dtype if out_dtype is None else out_dtype), out_order),
    )


def problem_of(a, b, out=None, c=None, **options):
    """The Problem for host arrays, as if they were on the device."""
    return describe(
        *(None if x is None else host_view(x)._replace(device=0).layout for x in (a, b, out, c)), **options
    )[0]


def pinned(problem, config, chip=H100):
    """Planning's Choice for this Config."""
    return choose(problem, chip, requested(None, config), config)


def splits_k(choice):
    multicast = choice.config.blocks if choice.kernel == "wgmma" else 1
    return choice.launch.cluster > multicast or "partial sums" in workspaces(choice)


def workspaces(choice):
    return [each.name for each in choice.launches.workspaces]


def launch(kernel, grid, block, *args, shared_bytes=0):
    """Runs a `@cuda.jit` kernel on the GPU if there is one, else in the emulator. Arrays keep layout and fence."""
    if not GPU:
        with ng.emulate(seed=0) as gpu:
            return gpu.launch(kernel, grid, block, *args, shared_bytes=shared_bytes)
    uploaded = {i: upload(arg) for i, arg in enumerate(args) if isinstance(arg, np.ndarray)}
    kernel[grid, block, 0, shared_bytes](*(uploaded[i][0] if i in uploaded else arg for i, arg in enumerate(args)))
    for i, (_, memory) in uploaded.items():
        backing_bytes(args[i])[:] = memory.copy_to_host()


def eventually(condition, seconds=10):
    """Whether it comes true in time."""
    end = time.monotonic() + seconds
    while not condition() and time.monotonic() < end:
        time.sleep(0.01)
    return condition()


def forget_routes():
    dispatcher.ROUTES.clear()
    dispatcher.SIZED.clear()
    dispatcher.SHORTCUTS.clear()
