"""What Numba lacks: arrays of registers, static shared memory, bit casts, pointers, an atomic and the target chip."""

import itertools
import threading
from typing import Any

import numpy as np
from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.cudadrv import nvvm
from numba.cuda.datamodel import models
from numba.cuda.extending import register_model

from .calls import Codegen, DeviceFunction, require_literal

SHARED_ALIGNMENT = 128  # the width of the banks


class Registers(types.CPointer):
    """The type of a small array that lives in registers, provided its indices are constants."""

    def __init__(self, dtype: Any, count: int) -> None:
        super().__init__(dtype)
        self.count, self.name = count, f"registers({count}, {dtype})"

    @property
    def key(self) -> tuple[Any, int]:
        return self.dtype, self.count


register_model(Registers)(models.PointerModel)


def _registers(count: int, dtype: Any) -> Any:
    """`count` uninitialised registers, which last until the calling function returns."""
    return np.empty(count, dtype)


def _type_registers(count: Any, dtype: Any) -> tuple[Any, Codegen]:
    result = Registers(dtype.instance_type, require_literal("count", count))

    def codegen(context: Any, builder: ir.IRBuilder, *_: Any) -> ir.Value:
        return cgutils.gep_inbounds(builder, reserve_registers(context, builder, result), 0, 0)

    return result(count, dtype), codegen


def reserve_registers(context: Any, builder: ir.IRBuilder, kind: Registers) -> ir.Value:
    """Reserve an array of registers, and give a pointer to the whole array."""
    with builder.goto_entry_block():
        return builder.alloca(ir.ArrayType(context.get_value_type(kind.dtype), kind.count))


_shared_names = (f"numbagemm_shared_{i}" for i in itertools.count())


def reserve_shared(builder: ir.IRBuilder, size: int) -> ir.Value:
    """The 32-bit address of new static shared memory."""
    if not size:
        return ir.IntType(32)(0)
    array = ir.ArrayType(ir.IntType(8), size)
    variable = cgutils.add_global_variable(builder.module, array, next(_shared_names), nvvm.ADDRSPACE_SHARED)
    variable.linkage = "internal"  # Numba links a function once for each way to reach it
    variable.align, variable.initializer = SHARED_ALIGNMENT, ir.Constant(array, ir.Undefined)
    return builder.ptrtoint(variable, ir.IntType(32))


def _reinterpret(value: Any, dtype: Any) -> Any:
    """The bits of `value`, a number or a pointer, as a `dtype` of the same size."""
    return value.view(dtype)


def _type_reinterpret(value: Any, dtype: Any) -> tuple[Any, Codegen]:
    def codegen(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
        convert = builder.ptrtoint if isinstance(value, types.CPointer) else builder.bitcast
        return convert(values[0], context.get_value_type(dtype.instance_type))

    return dtype.instance_type(value, dtype), codegen


def _pointer(array: Any) -> Any:
    """A pointer to an array's first element. Unlike an address, it tells the compiler which memory the array is in."""
    return array


def _type_pointer(array: Any) -> tuple[Any, Codegen]:
    def codegen(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), codegen


_updating = threading.Lock()  # for the threads of Numba's simulator


def _atomic_max(target: Any, value: int) -> None:
    """Atomically set the uint32 that `target` points to, to the larger of itself and `value`."""
    with _updating:
        target[0] = max(target[0], value)


def _type_atomic_max(target: Any, value: Any) -> tuple[Any, Codegen]:
    def codegen(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
        builder.atomic_rmw("umax", *values, "monotonic")
        return context.get_dummy_value()

    return types.none(target, types.uint32), codegen


def _target() -> int:
    """The chip that the kernel is compiled for: 75 for sm_75. A branch on it is gone before there is PTX."""
    raise NotImplementedError("only a compiled kernel has a target")


def _type_target() -> tuple[Any, Codegen]:
    def codegen(context: Any, builder: ir.IRBuilder, *_: Any) -> ir.Value:
        name, i32 = context.insert_string_const_addrspace(builder, "__CUDA_ARCH"), ir.IntType(32)
        reflect = cgutils.get_or_insert_function(builder.module, ir.FunctionType(i32, [name.type]), "__nvvm_reflect")
        return builder.udiv(builder.call(reflect, [name]), i32(10))

    return types.int32(), codegen


registers = DeviceFunction(_registers, _type_registers, literals=True)
reinterpret = DeviceFunction(_reinterpret, _type_reinterpret)
pointer = DeviceFunction(_pointer, _type_pointer)
atomic_max = DeviceFunction(_atomic_max, _type_atomic_max)
target_chip = DeviceFunction(_target, _type_target)
