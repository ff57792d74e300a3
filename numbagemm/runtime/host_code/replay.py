"""Replays a tree of traces (`runtime/traces.py`) on new sizes. It keeps the GIL, which guards the tree's registers."""

from ...core import tracing
from ..formats import FIELDS, LEAF
from .bridge import c_function, floats, host, int32s, words

tuple_item, tuple_size, list_item = map(c_function, ("PyTuple_GetItem", "PyTuple_Size", "PyList_GetItem"))
new_tuple, new_list, new_float = map(c_function, ("PyTuple_New", "PyList_New", "PyFloat_FromDouble"))
set_tuple_item, set_list_item = map(c_function, ("PyTuple_SetItem", "PyList_SetItem"))
incref, decref = map(c_function, ("Py_IncRef", "Py_DecRef"))
bytes_start, bytes_size, integer = map(c_function, ("PyBytes_AsString", "PyBytes_Size", "PyLong_AsLongLong"))
bytearray_start, new_bytearray = map(c_function, ("PyByteArray_AsString", "PyByteArray_FromStringAndSize"))


@host
def _walk(tree: int, sizes: int) -> int:
    """Where in the tree's code these sizes end, or -1 if no trace serves them."""
    if bytes_size(tuple_item(tree, 0)) == 0:
        return -1
    code, registers = int32s(bytes_start(tuple_item(tree, 0))), floats(bytearray_start(tuple_item(tree, 1)))
    at = 0
    for i in range(tuple_size(sizes)):
        part = tuple_item(sizes, i)
        for j in range(tuple_size(part)):
            registers[at] = integer(tuple_item(part, j))
            if abs(registers[at]) > tracing.LARGEST:
                return -1
            at += 1
    at = 0
    while True:
        operation, x, y = code[at], registers[code[at + 2]], registers[code[at + 3]]
        if operation == tracing.ADD:
            x += y
        elif operation == tracing.SUB:
            x -= y
        elif operation == tracing.MUL:
            x *= y
            if abs(x) > tracing.LARGEST:
                return -1
        elif operation == tracing.DIV:
            x /= y
        elif operation == tracing.FLOOR_DIV or operation == tracing.MOD:
            if y == 0:
                return -1
            quotient = float(int(x / y))
            quotient -= quotient > x / y
            x = quotient if operation == tracing.FLOOR_DIV else x - quotient * y
        elif operation == tracing.POW:
            x **= y
        elif operation == tracing.MIN:
            x = y if y < x else x
        elif operation == tracing.MAX:
            x = y if y > x else x
        elif operation == tracing.LESS:
            x = 1.0 if x < y else 0.0
        elif operation == tracing.AT_MOST:
            x = 1.0 if x <= y else 0.0
        elif operation == tracing.EQUAL:
            x = 1.0 if x == y else 0.0
        elif operation == tracing.SELECT:
            x = y if x != 0 else registers[code[at + 4]]
        elif operation == tracing.CEIL:
            x = float(int(x) + (int(x) < x))
        elif operation == tracing.BIT_FLOOR:
            power = 0.0 if x < 1 else 1.0
            while 0 < 2 * power <= x:
                power *= 2
            x = power
        elif operation == LEAF:
            return at
        else:
            at = at + FIELDS if (x != 0) == (code[at + 4] != 0) else code[at + 1]
            if at == 0:
                return -1
            continue
        registers[code[at + 1]] = x
        at += FIELDS


@host
def replay(none: int, arguments: int) -> int:
    """`replay(cell, sizes)` gives the leaf's value and its record for these sizes, or None."""
    tree = list_item(words(arguments)[0], 0)
    at = _walk(tree, words(arguments)[1])
    if at < 0:
        incref(none)
        return none
    code, registers = int32s(bytes_start(tuple_item(tree, 0))), floats(bytearray_start(tuple_item(tree, 1)))
    leaf = tuple_item(tuple_item(tree, 2), code[at + 1])
    value, template = tuple_item(leaf, 0), tuple_item(leaf, 1)
    record = new_bytearray(bytes_start(template), bytes_size(template))
    if record == 0:
        return 0
    start = bytearray_start(record)
    for _ in range(code[at + 4]):
        at += FIELDS
        if code[at] == 4:
            int32s(start + code[at + 1])[0] = int(registers[code[at + 2]])
        else:
            words(start + code[at + 1])[0] = int(registers[code[at + 2]])
    incref(value)
    pair = new_tuple(2)  # last, as it may run the collector, and so another thread
    if pair != 0:
        set_tuple_item(pair, 0, value)
        set_tuple_item(pair, 1, record)
    return pair


@host
def estimates(none: int, arguments: int) -> int:
    """`estimates(cells, sizes)` lists the number that each tree gives for these sizes. It is None if one gives none."""
    cells = words(arguments)[0]
    found = new_list(tuple_size(cells))
    for i in range(tuple_size(cells) if found else 0):
        tree, number = list_item(tuple_item(cells, i), 0), -1.0
        at = _walk(tree, words(arguments)[1])
        if at >= 0:
            register = int32s(bytes_start(tuple_item(tree, 0)))[at + 2]
            number = floats(bytearray_start(tuple_item(tree, 1)))[register]
        if number < 0:
            decref(found)
            incref(none)
            return none
        set_list_item(found, i, new_float(number))
    return found
