"""Arrays of a type that Numba cannot compute with, whose elements are decoded and encoded as they are indexed."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from numba.cuda import types
from numba.cuda.core.imputils import lower_getattr
from numba.cuda.datamodel import models
from numba.cuda.extending import make_attribute_wrapper, register_model
from numba.cuda.typing.templates import AttributeTemplate, infer_getattr, infer_global

from .calls import Codegen, DeviceFunction
from .subroutines import Subroutine


class Coded(types.Type):
    """The Numba type of an array whose elements need a codec. At run time the value is the array `bits`.

    `codec` has the device functions `decode` and `encode`.
    """

    def __init__(self, name: str, bits: Any, codec: Any) -> None:
        self.dtype_name, self.bits, self.codec = name, bits, codec
        super().__init__(bits.name.replace(str(bits.dtype), name))


@register_model(Coded)
class _Model(models.StructModel):
    def __init__(self, manager: Any, coded: Coded) -> None:
        array = manager.lookup(coded.bits)
        super().__init__(manager, coded, [(field, array.get_type(field)) for field in array._fields])


make_attribute_wrapper(Coded, "shape", "shape")
make_attribute_wrapper(Coded, "nitems", "size")


@infer_getattr
class _Attributes(AttributeTemplate):
    key = Coded

    def resolve_bits(self, coded: Coded) -> Any:
        return coded.bits


lower_getattr(Coded, "bits")(lambda context, builder, coded, value: value)
_INDEX = Subroutine(operator.getitem, lambda: lambda bits, index: bits[index])


def _reader(codec: Any) -> Callable[..., Any]:
    decode = codec.decode
    return lambda bits, index: decode(bits[index])


def _writer(codec: Any) -> Callable[..., Any]:
    encode = codec.encode

    def write(bits: Any, index: Any, value: Any) -> None:
        bits[index] = encode(value)

    return write


def _serve(operation: Callable[..., Any], accessor: Callable[[Any], Callable[..., Any]]) -> None:
    @functools.cache
    def access(codec: Any) -> DeviceFunction:
        return Subroutine(operation, lambda: accessor(codec))

    def typer(array: Any, *others: Any) -> tuple[Any, Codegen] | None:
        if not isinstance(array, Coded):
            return None
        inner, call = _INDEX.typer(array.bits, others[0])
        if operation is operator.getitem and isinstance(inner.return_type, types.Array):
            result = Coded(array.dtype_name, inner.return_type, array.codec)
        else:
            inner, call = access(array.codec).typer(array.bits, *others)
            result = inner.return_type
        signature = result(array, *inner.args[1:])
        return signature, lambda context, builder, _, values: call(context, builder, inner, values)

    infer_global(operation, types.Function(DeviceFunction(operation, typer).template(operation)))


_serve(operator.getitem, _reader)
_serve(operator.setitem, _writer)
