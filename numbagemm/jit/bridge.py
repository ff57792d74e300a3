"""Device functions through Numba's extension API, and every use of llvmlite, so that a port changes little else."""

import functools
import inspect
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import cuda
from numba.cuda import cgutils, compiler, types
from numba.cuda.core import config
from numba.cuda.core.errors import TypingError
from numba.cuda.cudadrv import nvvm
from numba.cuda.datamodel import models
from numba.cuda.extending import register_model
from numba.cuda.np.numpy_support import from_dtype
from numba.cuda.typing.templates import make_intrinsic_template

# numba-cuda overloads this alias on its first compile, and NumPy 2.5 removed it.
vars(np).setdefault("row_stack", np.vstack)

SIMULATING = bool(config.ENABLE_CUDASIM)
SHARED_ALIGNMENT = 128  # the width of the banks

Codegen = Callable[[Any, ir.IRBuilder, Any, Sequence[ir.Value]], ir.Value]
Typer = Callable[..., Any]


class DeviceFunction:
    """Runs `python` when Python calls it, and what `typer` generates when a kernel does.

    `typer` takes the Numba types of the arguments, and gives a signature and a code generator.
    """

    def __init__(self, python: Callable[..., Any], typer: Typer, literals: bool = False) -> None:
        self.python, self.typer, self._literals = python, typer, literals
        self.__name__, self.__doc__ = python.__name__, python.__doc__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.python(*args, **kwargs)

    def template(self, key: Any) -> Any:
        """What makes Numba take this function for `key`."""
        signature = inspect.signature(self.python)

        def definition(context: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, Codegen] | None:
            try:
                bound = signature.bind(*args, **kwargs)
            except TypeError as error:
                raise TypingError(f"{self.__name__} takes ({', '.join(signature.parameters)}): {error}") from None
            bound.apply_defaults()
            return self.typer(*bound.arguments.values())

        context = inspect.Parameter("_context", inspect.Parameter.POSITIONAL_ONLY)
        vars(definition)["__signature__"] = inspect.Signature([context, *signature.parameters.values()])
        definition.__name__ = definition.__qualname__ = self.__name__
        return make_intrinsic_template(
            key, definition, self.__name__, prefer_literal=self._literals, kwargs={"target": "cuda"}
        )

    @functools.cached_property
    def _numba_type_(self) -> Any:
        return _Function(self.template(self))


class _Function(types.Function):
    """It has one template, so an error needs no list of the candidates around it."""

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        template = self.templates[0](context)
        if not template.prefer_literal:
            args, kws = tuple(map(types.unliteral, args)), {name: types.unliteral(kws[name]) for name in kws}
        signature = template.apply(args, kws)
        self._impl_keys[signature.args] = template.get_impl_key(signature)
        return signature


register_model(_Function)(models.OpaqueModel)


def subroutine(python: Callable[..., Any], source: Callable[[], Callable[..., Any]]) -> DeviceFunction:
    """A device function compiled from `source()`. Unlike `cuda.jit`'s, it asks for no GPU."""

    @functools.cache
    def compiled_for(arguments: tuple[Any, ...]) -> Any:
        # The compute capability only labels the result, which is IR for any chip.
        return compiler.compile_cuda(source(), None, arguments, forceinline=True, cc=(7, 5))

    def typer(*arguments: Any) -> tuple[Any, Codegen]:
        compiled = compiled_for(tuple(map(types.unliteral, arguments)))

        def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
            context.add_linking_libs([compiled.library])
            return context.call_internal(builder, compiled.fndesc, signature, values)

        return compiled.signature, codegen

    return DeviceFunction(python, typer)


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
    result = Registers(dtype.instance_type, _literal("count", count))

    def codegen(context: Any, builder: ir.IRBuilder, *_: Any) -> ir.Value:
        return cgutils.gep_inbounds(builder, reserve_registers(context, builder, result), 0, 0)

    return result(count, dtype), codegen


def reserve_registers(context: Any, builder: ir.IRBuilder, kind: Registers) -> ir.Value:
    """A pointer to the whole array."""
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
target_chip = DeviceFunction(_target, _type_target)


def _literal(name: str, argument: Any) -> Any:
    if not isinstance(argument, types.Literal):
        raise TypingError(f"`{name}` must be a compile-time constant, not a run-time {argument}")
    return argument.literal_value


class Operand(NamedTuple):
    """A result or parameter of inline assembly."""

    name: str
    dtype: np.dtype[Any] | None  # None for a compile-time constant
    array: bool = False  # `registers` that are read and written in place


def assembly(
    python: Callable[..., Any],
    results: Sequence[Operand],
    parameters: Sequence[Operand],
    render: Callable[[Mapping[str, str]], str],
) -> DeviceFunction:
    """A device function that is the text `render` gives, told what stands for each operand."""
    returned = [from_dtype(result.dtype) for result in results]
    result_type = returned[0] if len(returned) == 1 else types.Tuple(returned) if returned else types.none

    def typer(*arguments: Any) -> tuple[Any, Codegen]:
        accepted = [_accept(*pair) for pair in zip(parameters, arguments, strict=True)]
        return result_type(*accepted), codegen

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        given = list(zip(parameters, signature.args, values, strict=True))
        spelling = {result.name: f"${i}" for i, result in enumerate(results)}
        outputs, arrays = list(returned), []
        inputs: list[tuple[str, ir.Value]] = []
        tied: list[tuple[str, ir.Value]] = []
        for parameter, kind, value in given:
            if parameter.array:  # each register is an output, and an input tied to that output
                slots = range(len(outputs), len(outputs) + kind.count)
                pointer = builder.bitcast(value, ir.ArrayType(value.type.pointee, kind.count).as_pointer())
                contents = builder.load(pointer)
                tied += [(str(slot), builder.extract_value(contents, i)) for i, slot in enumerate(slots)]
                outputs += [kind.dtype] * kind.count
                arrays.append((pointer, slots))
                spelling[parameter.name] = ", ".join(f"${slot}" for slot in slots)
        for parameter, kind, value in given:
            if parameter.dtype is None:
                constant = kind.literal_value
                spelling[parameter.name] = str(int(constant) if isinstance(constant, bool) else constant)
            elif not parameter.array:
                spelling[parameter.name] = f"${len(outputs) + len(inputs)}"
                inputs.append((_constraint(kind), value))
        produced = _call_assembly(context, builder, render(spelling), outputs, inputs + tied)
        for pointer, slots in arrays:
            builder.store(cgutils.pack_array(builder, [produced[slot] for slot in slots]), pointer)
        if len(results) > 1:
            return context.make_tuple(builder, result_type, produced[: len(results)])
        return produced[0] if results else context.get_dummy_value()

    constants = any(parameter.dtype is None for parameter in parameters)
    return DeviceFunction(python, typer, literals=constants)


def _accept(parameter: Operand, argument: Any) -> Any:
    """The type that Numba casts `argument` to."""
    if parameter.dtype is None:
        _literal(parameter.name, argument)
        return argument
    wanted = from_dtype(parameter.dtype)
    if parameter.array:
        if isinstance(argument, Registers) and argument.dtype == wanted:
            return argument
        raise TypingError(f"`{parameter.name}` must be registers(count, {wanted}), not {argument}")
    kinds = (types.Float,) if parameter.dtype.kind == "f" else (types.Integer, types.Boolean)
    if not isinstance(argument, kinds):
        raise TypingError(f"`{parameter.name}` must be {wanted}, not {argument}")
    return wanted


def _constraint(kind: Any) -> str:
    return ({32: "f", 64: "d"} if isinstance(kind, types.Float) else {16: "h", 32: "r", 64: "l"})[kind.bitwidth]


def _call_assembly(
    context: Any, builder: ir.IRBuilder, text: str, outputs: list[Any], inputs: list[tuple[str, ir.Value]]
) -> list[ir.Value]:
    fields = [context.get_value_type(kind) for kind in outputs]
    returns = ir.LiteralStructType(fields) if len(fields) > 1 else fields[0] if fields else ir.VoidType()
    constraints = [f"={_constraint(kind)}" for kind in outputs] + [letter for letter, _ in inputs]
    function = ir.InlineAsm(
        ir.FunctionType(returns, [value.type for _, value in inputs]),
        text,
        ",".join([*constraints, "~{memory}"]),
        side_effect=True,
    )
    call = builder.call(function, [value for _, value in inputs], attrs=("convergent",))
    return cgutils.unpack_tuple(builder, call) if len(fields) > 1 else [call][: len(fields)]


class PointerTo(NamedTuple):
    """A kernel parameter that the kernel indexes like a flat array."""

    dtype: np.dtype[Any]


class Opaque(NamedTuple):
    """A kernel parameter of `size` bytes passed by value. The kernel gets its address."""

    size: int
    alignment: int


def compile_kernel(
    name: str, body: Callable[..., Any], parameters: tuple[Any, ...], threads: int, cc: Any
) -> tuple[bytes, str]:
    """LTO-IR for `body`, and NVVM IR for an entry point that says what Numba cannot.

    `parameters` are dtypes, `PointerTo`s and `Opaque`s, in tuples and NamedTuples to any depth.
    The entry point takes them in order, flattened, and a complex number as two.
    """
    leaves: list[Any] = []

    def numba_type(parameter: Any) -> Any:
        if isinstance(parameter, np.dtype):
            parts = [np.finfo(parameter).dtype] * 2 if parameter.kind == "c" else [parameter]
            leaves.extend(map(from_dtype, parts))
            return from_dtype(parameter)
        if isinstance(parameter, PointerTo):
            leaves.append(types.CPointer(from_dtype(parameter.dtype)))
            return leaves[-1]
        if isinstance(parameter, Opaque):
            leaves.append(parameter)
            return types.int64
        return types.BaseTuple.from_types([numba_type(field) for field in parameter], type(parameter))

    signature = types.void(*map(numba_type, parameters))
    code, _ = cuda.compile(
        body, signature, abi="c", abi_info={"abi_name": "body"}, output="ltoir",
        cc=cc, forceinline=True, debug=False, opt=True,
    )  # fmt: skip
    return code, _entry_point(name, leaves, threads)


def _entry_point(name: str, leaves: list[Any], threads: int) -> str:
    from numba.cuda.descriptor import cuda_target  # which the simulator lacks

    module = ir.Module(name)
    module.triple, module.data_layout = "nvptx64-nvidia-cuda", nvvm.NVVM().data_layout
    nvvm.add_ir_version(module)
    fields = [
        ir.ArrayType(ir.IntType(8), leaf.size).as_pointer()
        if isinstance(leaf, Opaque)
        else cuda_target.target_context.get_argument_type(leaf)
        for leaf in leaves
    ]
    entry = ir.Function(module, ir.FunctionType(ir.VoidType(), fields), name)
    builder = ir.IRBuilder(entry.append_basic_block())
    i32 = ir.IntType(32)
    values, by_value = list(entry.args), []
    for i, leaf in enumerate(leaves):
        if isinstance(leaf, Opaque):
            entry.args[i].add_attribute("byval")
            entry.args[i].attributes.align = leaf.alignment
            values[i] = builder.ptrtoint(values[i], ir.IntType(64))
            by_value.append(i32(i + 1))
    returns = ir.IntType(8).as_pointer()  # Numba's None
    builder.call(ir.Function(module, ir.FunctionType(returns, [x.type for x in values]), "body"), values)
    builder.ret_void()

    nvvm.set_cuda_kernel(entry)
    annotations = {"maxntidx": i32(threads), "minctasm": i32(1)}  # `setmaxnreg` needs both
    if by_value:
        annotations["grid_constant"] = module.add_metadata(by_value)
    for key, value in annotations.items():
        module.add_named_metadata("nvvm.annotations", [entry, key, value])
    return re.sub(r"byval\(.*?\)", "byval", str(module))  # NVVM reads LLVM 7, where it has no type
