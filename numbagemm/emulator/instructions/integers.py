"""Integer arithmetic, logic and bit fields."""

from collections.abc import Callable

import numpy as np

from ..numbers import INTEGER, TYPES
from ..program import Instruction, Step
from ..threads import Threads
from .table import opcode

Function = Callable[..., np.ndarray]

OPERATIONS: dict[str, Function] = {
    "add": np.add,
    "sub": np.subtract,
    "mul.lo": np.multiply,
    "mad.lo": lambda a, b, c: a * b + c,
    "div": lambda a, b: (a - np.fmod(a, b)) // b,
    "rem": np.fmod,
    "min": np.minimum,
    "max": np.maximum,
    "abs": np.absolute,
    "neg": np.negative,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
}


def _bits(type: str) -> int:
    return 8 * TYPES[type].itemsize


def _one_by_one(op: Instruction, function: Callable[..., int], result: str, *sources: str) -> Step:
    """A step that calls `function` for each thread, on Python's integers, which never overflow.

    For rare instructions.
    """

    def each(*operands: np.ndarray) -> np.ndarray:
        values = map(function, *(operand.tolist() for operand in operands))
        return np.array([value % 2**64 for value in values], np.uint64).astype(TYPES[result])

    return op.computes(each, result, *sources)


@opcode(f"(?P<name>{'|'.join(OPERATIONS)}).(?P<type>{INTEGER}|pred)")
def plain(op: Instruction, name: str, type: str) -> Step:
    return op.computes(OPERATIONS[name], type, *[type] * (len(op.operands) - 1))


@opcode("(?P<name>mul|mad).wide.(?P<type>[us](16|32))")
def wide(op: Instruction, name: str, type: str) -> Step:
    result = f"{type[0]}{2 * _bits(type)}"
    if name == "mul":
        return op.computes(lambda a, b: a.astype(TYPES[result]) * b, result, type, type)
    return op.computes(lambda a, b, c: a.astype(TYPES[result]) * b + c, result, type, type, result)


@opcode("(mul|mad).hi.(?P<type>[us](16|32|64))")
def high(op: Instruction, type: str) -> Step:
    bits, types = _bits(type), [type] * len(op.operands)
    if bits == 64:
        return _one_by_one(op, lambda a, b, c=0: (a * b >> bits) + c, *types)
    return op.computes(lambda a, b, c=0: (a.astype(f"{a.dtype.kind}8") * b >> bits).astype(a.dtype) + c, *types)


@opcode("(?P<name>add|sub|mad)(?P<carry_in>c)?(.(?P<half>lo|hi))?(?P<carry_out>.cc)?.(?P<type>u32|u64)")
def with_carry(op: Instruction, name: str, carry_in: str | None, half: str, carry_out: str | None, type: str) -> Step:
    (d, *sources), flag, bits = map(op.row, op.operands), op.program.row(op.program.carry), _bits(type)

    def step(threads: Threads) -> None:
        a, *others = (threads.get(row, type).astype(object) for row in sources)
        if name == "mad":
            a = (a * others[0] >> (bits if half == "hi" else 0)) % 2**bits
        b = others[-1] + (threads.get(flag, "pred").astype(object) if carry_in else 0)
        total = a - b if name == "sub" else a + b
        threads.set(d, type, total % 2**bits)
        if carry_out:
            threads.set(flag, "pred", total >> bits != 0)

    return step


@opcode(f"sh(?P<direction>[lr]).(?P<type>{INTEGER})")
def shift(op: Instruction, direction: str, type: str) -> Step:
    function, dtype, most = np.left_shift if direction == "l" else np.right_shift, TYPES[type], np.uint32(64)
    if op.operands[2].isdecimal() and int(op.operands[2]) < _bits(type):  # most shifts are by a small constant
        return op.computes(function, type, type, type)
    return op.computes(lambda a, count: function(a, np.minimum(count, most).astype(dtype)), type, type, "u32")


@opcode("shf.(?P<direction>[lr]).(?P<mode>wrap|clamp).b32")
def funnel_shift(op: Instruction, direction: str, mode: str) -> Step:
    def shifted(low: int, high: int, count: int) -> int:
        count = min(count, 32) if mode == "clamp" else count % 32
        return (high << 32 | low) >> (32 - count if direction == "l" else count)

    return _one_by_one(op, shifted, "b32", "b32", "b32", "u32")


@opcode("(?P<name>popc|clz|brev).(?P<type>b32|b64)")
@opcode("(?P<name>bfind(.shiftamt)?).(?P<type>u32|u64)")
def scan(op: Instruction, name: str, type: str) -> Step:
    bits = _bits(type)
    functions: dict[str, Callable[[int], int]] = {
        "popc": int.bit_count,
        "clz": lambda a: bits - a.bit_length(),
        "brev": lambda a: int(f"{a:0{bits}b}"[::-1], 2),
        "bfind": lambda a: a.bit_length() - 1,
        "bfind.shiftamt": lambda a: bits - a.bit_length() if a else -1,
    }
    return _one_by_one(op, functions[name], type if name == "brev" else "u32", type)


@opcode("bfe.(?P<type>[us](32|64))")
def extract_field(op: Instruction, type: str) -> Step:
    def field(a: int, start: int, length: int) -> int:
        bits = (a >> start) % 2**length
        return bits - (2 * bits & 2**length) if type[0] == "s" else bits

    return _one_by_one(op, field, type, type, "u8", "u8")


@opcode("bfi.(?P<type>b32|b64)")
def insert_field(op: Instruction, type: str) -> Step:
    def inserted(a: int, b: int, start: int, length: int) -> int:
        return b ^ (b ^ a << start) & (2**length - 1) << start

    return _one_by_one(op, inserted, type, type, type, "u8", "u8")


@opcode("prmt.b32")
def permute_bytes(op: Instruction) -> Step:
    def permuted(low: np.ndarray, high: np.ndarray, selectors: np.ndarray) -> np.ndarray:
        source = np.stack([low, high], axis=1).view(np.int8)
        source = np.concatenate([source, source >> 7], axis=1)  # selectors from 8 up give a byte's sign
        return np.take_along_axis(source, selectors[:, None] >> np.arange(0, 16, 4) & 15, axis=1).view(np.uint32)[:, 0]

    return op.computes(permuted, "b32", "b32", "b32", "b32")


@opcode("dp(4a|2a.(?P<half>lo|hi)).(?P<left>[us])32.(?P<right>[us])32")
def dot_product(op: Instruction, half: str | None, left: str, right: str) -> Step:
    """The dot product of four bytes with four, or of two 16-bit numbers with the low or high two bytes."""

    def parts(words: np.ndarray, type: str) -> np.ndarray:
        return np.ascontiguousarray(words).view(TYPES[type]).reshape(len(words), -1).astype(np.int64)

    def dot(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
        x, y = parts(a, f"{left}{16 if half else 8}"), parts(b, f"{right}8")
        first = 2 if half == "hi" else 0
        return ((x * y[:, first : first + x.shape[1]]).sum(axis=1) + c).astype(np.uint32)

    return op.computes(dot, "b32", "b32", "b32", "b32")
