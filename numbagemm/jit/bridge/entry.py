"""A kernel's body, and the entry point that calls it."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.cuda import types
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.cudadrv import nvvm
from numba.cuda.np.numpy_support import from_dtype

from . import lines


class PointerTo(NamedTuple):
    """A kernel parameter that the kernel indexes like a flat array."""

    dtype: np.dtype[Any]


class ArrayOf(NamedTuple):
    """A Numba array. The entry point takes its size, itemsize, address, shape and strides."""

    dtype: np.dtype[Any]
    ndim: int
    order: str
    writable: bool
    codec: Any


class Opaque(NamedTuple):
    """A kernel parameter of `size` bytes passed by value. The kernel gets its address."""

    size: int
    alignment: int


class Constant(NamedTuple):
    """An integer that is built into the entry point, which passes it to the body."""

    dtype: np.dtype[Any]
    value: int


def numba_type(parameter: Any, leaves: list[Any]) -> Any:
    """The Numba type in which the body gets `parameter`. The entry point's parameters for it are added to `leaves`."""
    from .arrays import Coded  # this import fails under Numba's simulator

    if isinstance(parameter, np.dtype):
        parts = [np.finfo(parameter).dtype] * 2 if parameter.kind == "c" else [parameter]
        leaves.extend(map(from_dtype, parts))
        return from_dtype(parameter)
    if isinstance(parameter, PointerTo):
        leaves.append(types.CPointer(from_dtype(parameter.dtype)))
        return leaves[-1]
    if isinstance(parameter, ArrayOf):
        element = from_dtype(parameter.codec.storage if parameter.codec else parameter.dtype)
        # The array has no meminfo and no parent.
        leaves.extend([None, None, types.int64, types.int64, types.CPointer(element)])
        leaves.extend([types.int64] * 2 * parameter.ndim)
        array = types.Array(element, parameter.ndim, parameter.order, readonly=not parameter.writable)
        return Coded(parameter.dtype.name, array, parameter.codec) if parameter.codec else array
    if isinstance(parameter, Opaque | Constant):
        leaves.append(parameter)
        return types.int64 if isinstance(parameter, Opaque) else from_dtype(parameter.dtype)
    return types.BaseTuple.from_types([numba_type(field, leaves) for field in parameter], type(parameter))


def compile_kernel(
    name: str,
    body: Callable[..., Any],
    parameters: tuple[Any, ...],
    threads: int,
    resident: int,
    cc: Any,
    fastmath: bool = False,
    has_lines: bool = False,
) -> tuple[list[Any], str]:
    """LTO-IR for `body` and any library that it calls, and NVVM IR for an entry point that Numba cannot express.

    `parameters` are dtypes, `PointerTo`s, `ArrayOf`s, `Opaque`s and `Constant`s, in (Named)tuples to any depth.
    The entry point takes them in order, flattened, and a complex number as two.
    """
    from numba.cuda.cudadrv import nvrtc
    from numba.cuda.cudadrv.linkable_code import LinkableCode

    from .pipeline import collector_paused, compile_function  # this import fails under Numba's simulator

    leaves: list[Any] = []
    with global_compiler_lock, collector_paused():
        library = compile_function(
            body, tuple(numba_type(parameter, leaves) for parameter in parameters), "body"
        ).library
        modules = [str(module) for module in dict.fromkeys(library.modules)]  # Numba lists one for each way to reach it
    modules = list(map(lines.linkable, modules)) if has_lines else modules
    codes = [nvvm.compile_ir(modules, arch=nvrtc.get_arch_option(*cc), opt=3, gen_lto=None, fastmath=fastmath)]
    for file in library._linking_files:  # such as Numba's float16 arithmetic
        source = LinkableCode.from_path_or_obj(file)
        codes.append(nvrtc.compile(source.data, source.name, cc, ltoir=True, lineinfo=has_lines)[0])
    entry = _entry_point(name, leaves, threads, resident, has_lines)
    # Before Blackwell NVVM reads LLVM 7, where `byval` has no type.
    return codes, entry if cc >= (10,) else re.sub(r"byval\(.*?\)", "byval", entry)


def _entry_point(name: str, leaves: list[Any], threads: int, resident: int, has_lines: bool) -> str:
    from numba.cuda.descriptor import cuda_target  # Numba's simulator lacks this module

    module = ir.Module(name)
    module.triple, module.data_layout = "nvptx64-nvidia-cuda", nvvm.NVVM().data_layout
    nvvm.add_ir_version(module)
    taken = [leaf for leaf in leaves if leaf is not None and not isinstance(leaf, Constant)]
    fields = [
        ir.ArrayType(ir.IntType(8), leaf.size).as_pointer()
        if isinstance(leaf, Opaque)
        else cuda_target.target_context.get_argument_type(leaf)
        for leaf in taken
    ]
    entry = ir.Function(module, ir.FunctionType(ir.VoidType(), fields), name)
    builder = ir.IRBuilder(entry.append_basic_block())
    if has_lines:
        lines.mark(builder)
    i32 = ir.IntType(32)
    values, by_value = list(entry.args), []
    for i, leaf in enumerate(taken):
        if isinstance(leaf, Opaque):
            entry.args[i].add_attribute("byval")
            entry.args[i].attributes.align = leaf.alignment
            values[i] = builder.ptrtoint(values[i], ir.IntType(64))
            by_value.append(i32(i + 1))
    for i, leaf in enumerate(leaves):
        if isinstance(leaf, Constant):
            values.insert(i, ir.IntType(8 * leaf.dtype.itemsize)(leaf.value))
        elif leaf is None:
            values.insert(i, ir.IntType(8).as_pointer()(None))
    returns = ir.IntType(8).as_pointer()  # Numba's None
    builder.call(ir.Function(module, ir.FunctionType(returns, [x.type for x in values]), "body"), values)
    builder.ret_void()

    nvvm.set_cuda_kernel(entry)
    annotations = {"maxntidx": i32(threads), "minctasm": i32(resident)}  # `setmaxnreg` needs both
    if by_value:
        annotations["grid_constant"] = module.add_metadata(by_value)
    for key, value in annotations.items():
        module.add_named_metadata("nvvm.annotations", [entry, key, value])
    return lines.linkable(str(module))
