"""Reads PyTorch's tensors through its stable C interface, in far less time than their attributes take."""

from .. import formats
from .bridge import c_function, call, host, words

tuple_item, tuple_size, append = map(c_function, ("PyTuple_GetItem", "PyTuple_Size", "PyList_Append"))
new_bytes, new_integer = map(c_function, ("PyBytes_FromStringAndSize", "PyLong_FromLongLong"))
bytearray_start, bytearray_size = map(c_function, ("PyByteArray_AsString", "PyByteArray_Size"))
incref, decref, copy = map(c_function, ("Py_IncRef", "Py_DecRef", "memcpy"))


@host
def _describe(table: int, tensor: int, at: int, end: int) -> int:
    """Write the tensor's fields, shape and strides from `at`, and give their end; or 0, if it is not dense."""
    getters, handle, fields = words(table + 8), tensor + words(table)[0], words(at)
    if at + 8 * formats.TENSOR_FIELDS > end:
        return 0
    for i in range(formats.TENSOR_FIELDS):
        fields[i] = 0
        if call(getters[i], handle, at + 8 * i) != 0:
            return 0
    # The last two fields point to the shape and the strides, which take their place.
    shape, strides, size = fields[formats.TENSOR_SHAPE], fields[formats.TENSOR_STRIDES], 8 * fields[formats.AXES]
    at += 8 * formats.TENSOR_SHAPE
    if at + 2 * size > end:
        return 0
    copy(at, shape, size)
    copy(at + size, strides, size)
    return at + 2 * size


@host
def read_tensors(none: int, arguments: int) -> int:
    """`read_tensors(table, scratch, tensors, addresses)` gives the tensors' layouts, types and devices, as bytes.

    It appends their addresses to that list. Of each, the bytes keep its alignment, and whether the tensor before has it
    too. It gives None if one is not dense, or the scratch is too short.
    """
    given = words(arguments)
    table, start = bytearray_start(given[0]), bytearray_start(given[1])
    at, end, before = start, start + bytearray_size(given[1]), 0
    for i in range(tuple_size(given[2])):
        fields = words(at)
        at = _describe(table, tuple_item(given[2], i), at, end)
        if at == 0:
            incref(none)
            return none
        address = fields[formats.ADDRESS]
        fields[formats.ADDRESS] = address & 15 | (address == before) << 4 if address != 0 else -1
        before = address
        number = new_integer(address)
        if number == 0:
            return 0
        append(given[3], number)
        decref(number)
    return new_bytes(start, at - start)
