"""Inline assembly as a device function."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.core.errors import TypingError
from numba.cuda.np.numpy_support import from_dtype

from .calls import Codegen, DeviceFunction, require_literal
from .intrinsics import Registers


class Operand(NamedTuple):
    """A result or parameter of inline assembly."""

    name: str
    dtype: np.dtype[Any] | None  # None for a compile-time constant, or an array of any type
    array: bool = False  # `registers` that are read and written in place

    @property
    def constant(self) -> bool:
        return self.dtype is None and not self.array


def assembly(
    python: Callable[..., Any],
    results: Sequence[Operand],
    parameters: Sequence[Operand],
    render: Callable[[Mapping[str, str]], str],
) -> DeviceFunction:
    """A device function of inline assembly. `render` takes the spelling of each operand, and gives the text."""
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
            if parameter.constant:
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

    constants = any(parameter.constant for parameter in parameters)
    return DeviceFunction(python, typer, literals=constants)


def _accept(parameter: Operand, argument: Any) -> Any:
    """The type that Numba casts `argument` to."""
    if parameter.constant:
        require_literal(parameter.name, argument)
        return argument
    wanted = None if parameter.dtype is None else from_dtype(parameter.dtype)
    if parameter.dtype is None or parameter.array:
        if isinstance(argument, Registers) and wanted in (None, argument.dtype):
            return argument
        raise TypingError(f"`{parameter.name}` must be registers(count, {wanted or 'type'}), not {argument}")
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
    if len(fields) > 1:
        return cgutils.unpack_tuple(builder, call)
    return [call] if fields else []
