"""`wgmma`: the asynchronous product of a warpgroup, on Hopper's tensor cores."""

from dataclasses import dataclass
from typing import Any

from ..core.dtypes import FLOAT32, FP8, INT8, INT32, PTX_BYTES, PTX_TYPES, DType
from ..isa import moves
from ..isa import wgmma as instructions
from ..jit import device, registers, reinterpret, uint32, unroll
from ..jit.generics import Kind, Lowering, Mismatch, generic
from ..jit.literals import Folded
from .fragments import Fragments, Spread
from .kinds import WARPGROUP_THREADS, WARPGROUP_WARPS, integer, is_fast, require
from .memory import Swizzled
from .strips import STRIP_ROWS, Strip
from .swizzle import SLICE_BYTES, Described

WARPGROUP_ROWS, WIDEST = WARPGROUP_WARPS * STRIP_ROWS, 256
BY_ROWS = Spread(WARPGROUP_WARPS), Spread()


@dataclass(frozen=True)
class Mma:
    """One `wgmma.mma_async`: 64 rows by `width` columns, and 32 bytes of K. `acc` is a Strip in each warp."""

    dtypes: tuple[DType, DType]
    width: int
    k_major: tuple[bool, bool]

    @property
    def acc_dtype(self) -> DType:
        return INT32 if INT8 in self.dtypes else FLOAT32

    @property
    def form(self) -> str:
        """The end of the opcode."""
        a, b = ((PTX_TYPES | PTX_BYTES).get(dtype, "tf32") for dtype in self.dtypes)
        depth, acc = SLICE_BYTES // self.dtypes[0].itemsize, "s32" if INT8 in self.dtypes else "f32"
        return f"n{self.width}k{depth}.{acc}.{a}.{b}"

    @property
    def flags(self) -> tuple[str, str]:
        """The last operands, with `a` in shared memory and with `a` in registers."""
        signs = "" if INT8 in self.dtypes else ", 1, 1"
        a, b = (f", {int(not k_major)}" * (self.dtypes[0] in PTX_TYPES) for k_major in self.k_major)
        return signs + a + b, signs + b

    @device
    def start(self, acc: Any, a: int, b: int, use_acc: int) -> None:
        """`a` and `b` are descriptors. Unless `use_acc`, `acc` starts afresh."""
        instructions.mma_async(acc, a, b, use_acc, self.form, self.flags[0])

    @device
    def start_from_registers(self, acc: Any, a: Any, i: int, b: int, use_acc: int) -> None:
        """The slice of `a` is its four words from `i` on."""
        instructions.mma_async_rs(acc, a[i], a[i + 1], a[i + 2], a[i + 3], b, use_acc, self.form, self.flags[1])


@dataclass(frozen=True)
class InFlight(Kind):
    """An accumulator that tensor cores may still be writing. Its registers are those of `tile`, as a Strip."""

    tile: Fragments

    def __str__(self) -> str:
        return f"a {self.tile.size} product that is still in flight"

    advice = "get its register tile from `tiles.wgmma_wait` first"

    @property
    def words(self) -> int:
        return self.tile.words

    @property
    def word(self) -> Any:
        return self.tile.dtype.type

    @property
    def tile_words(self) -> tuple[int, ...]:
        return Strip(self.tile.shape[1]).tile_words(self.tile.run_words)

    def converter(self, other: Kind) -> Any:
        """A loop's accumulator may start as a register tile."""
        return self.of_tile if other == self.tile else None

    @device
    def of_tile(self, x: Any, out: Any) -> None:
        for i in unroll(self.words):
            out[i] = reinterpret(x[self.tile_words[i]], self.word)
        instructions.settle(out)  # or zeros would be written again after a loop, and ptxas would serialise that


@dataclass(frozen=True)
class WarpgroupProduct:
    a: Any  # a Swizzled, or Fragments
    b: Swizzled  # transposed
    acc: InFlight

    @property
    def in_registers(self) -> bool:
        return isinstance(self.a, Fragments)

    @property
    def mma(self) -> Mma:
        return Mma((self.a.dtype, self.b.dtype), self.b.shape[0], (not self.a.column_major, not self.b.column_major))

    @property
    def slices(self) -> int:
        return self.a.shape[1] * self.a.dtype.itemsize // SLICE_BYTES

    @property
    def described(self) -> tuple[Any, ...]:
        return tuple(isinstance(x, Swizzled) and Described(x.boxes, not x.column_major) for x in (self.a, self.b))

    @property
    def steps(self) -> tuple[Any, ...]:
        return tuple(x and tuple(map(x.step, range(self.slices))) for x in self.described)

    @property
    def a_words(self) -> tuple[int, ...]:
        """The words of a register tile, four for each slice: the upper and lower block of each half of it."""
        return tuple(row * 2 * self.slices + half for half in range(2 * self.slices) for row in range(2))

    @device
    def of(self, a: Any, b: Any, out: Any) -> None:
        for i in unroll(self.acc.words):
            out[i] = reinterpret(moves.undefined(), self.acc.word)
        self.start(a, b, out, 0)

    @device
    def added_to_tile(self, a: Any, b: Any, c: Any, out: Any) -> None:
        self.acc.of_tile(c, out)
        self.start(a, b, out, 1)

    @device
    def added_to(self, a: Any, b: Any, c: Any, out: Any) -> None:
        for i in unroll(self.acc.words):
            out[i] = c[i]
        self.start(a, b, out, 1)

    @device
    def start(self, a: Any, b: Any, acc: Any, use_acc: int) -> None:
        right = self.described[1].at(self.b.start(b))
        if self.in_registers:
            left = registers(4 * self.slices, uint32)
            for i in unroll(4 * self.slices):
                left[i] = a[self.a_words[i]]
            instructions.settle(left)
        else:
            left = self.described[0].at(self.a.start(a))
        instructions.settle(acc)
        instructions.fence()
        for i in unroll(self.slices):
            if self.in_registers:
                self.mma.start_from_registers(acc, left, 4 * i, right + self.steps[1][i], 1 if i else use_acc)
            else:
                self.mma.start(acc, left + self.steps[0][i], right + self.steps[1][i], 1 if i else use_acc)
        instructions.commit()


@generic
def wgmma(a: Any, b: Any, c: Any = None, precision: Any = None) -> Lowering:
    """Start `a @ b + c`. The whole warpgroup calls this, and gets the result from `wgmma_wait`.

    `a` has 64 rows, in a TMA tile or in the registers of `Warps(4, 1)`, and `b` is a TMA tile.
    """
    acc = InFlight(_result(a, b, is_fast("tiles.wgmma", precision), c is not None))
    product = WarpgroupProduct(a, b.transposed, acc)
    if c is None:
        return Lowering(product.of, acc)
    if c not in (acc, acc.tile):
        raise Mismatch(f"tiles.wgmma: c is {c}, and the product is {acc.tile}; declare c like it, with `Warps(4, 1)`")
    return Lowering(product.added_to if c == acc else product.added_to_tile, acc)


def _result(a: Any, b: Any, fast: bool, accumulates: bool) -> Fragments:
    def check(holds: bool, complaint: str) -> None:
        if not holds:
            raise Mismatch(f"tiles.wgmma: {complaint}\n  a is {a}\n  b is {b}")

    require("tiles.wgmma", "a", a, Swizzled | Fragments, "a TmaTile in shared memory, or a register tile")
    require("tiles.wgmma", "b", b, Swizzled, "a TmaTile in shared memory")
    (rows, depth), width, dtype = a.shape, b.shape[1], a.dtype
    check(depth == b.shape[0], f"a's {depth} columns must match b's {b.shape[0]} rows; a tile's `.T` transposes it")
    check(dtype == b.dtype or {dtype, b.dtype} == {*FP8}, "a and b must be of one type, or both FP8; use `tiles.cast`")
    check(dtype in (*PTX_TYPES, *PTX_BYTES, FLOAT32), "it takes float16, bfloat16, FP8, int8 or float32")
    check(rows == WARPGROUP_ROWS, f"a warpgroup takes 64 rows of a, not {rows}; use `tiles.split(a, 64, {depth})`")
    step = 16 if dtype == INT8 else 8
    check(width <= WIDEST and width % step == 0, f"b has {width} columns; give it a multiple of {step} up to {WIDEST}")
    check(depth * dtype.itemsize % SLICE_BYTES == 0, f"K must be a multiple of {SLICE_BYTES // dtype.itemsize}")
    check(
        dtype in PTX_TYPES or (b.column_major and not a.column_major),
        f'in {dtype}, K must be contiguous; declare a with order="C" and b with order="F"',
    )
    check(fast or dtype != FLOAT32, 'it cuts float32 to TF32; allow that with precision="fast", or use `tiles.gemm`')
    check(
        fast or dtype not in FP8 or not accumulates,
        'an FP8 product keeps about 14 bits of c; allow that with precision="fast", or add c after the wait',
    )
    if isinstance(a, Fragments):
        held = not a.column_major and a.spreads == BY_ROWS and a.threads == WARPGROUP_THREADS
        check(held, 'in registers, a must have order="C" and `Warps(4, 1)`')
        check(dtype != FLOAT32, "a float32 a must be in shared memory; store it to a TmaTile")
    for name, x, k_major in ("a", a, not a.column_major), ("b", b, b.column_major):
        if isinstance(x, Swizzled):
            size, swizzle = x.line_bytes, x.swizzle
            whole = size % swizzle == 0 or (k_major and swizzle % size == 0)
            check(whole, f"{name} is cut across its boxes; split it at multiples of {x.boxes.cols} elements")
    return Fragments(INT32 if dtype == INT8 else FLOAT32, (rows, width), False, BY_ROWS, WARPGROUP_THREADS)


@dataclass(frozen=True)
class _Wait:
    pending: int
    acc: Any = None

    @device
    def wait(self) -> None:
        instructions.wait_for_groups(self.pending)

    @device
    def result(self, product: Any, out: Any) -> None:
        instructions.wait(product, self.pending)
        for i in unroll(self.acc.words):
            out[self.acc.tile_words[i]] = reinterpret(product[i], uint32)


@generic
def wgmma_wait(product: Any = None, pending: Folded = None) -> Lowering:
    """Wait for all but this warpgroup's last `pending` products, and give `product`, one of those, as a tile."""
    count = 0 if pending is None else integer("tiles.wgmma_wait", "pending", pending)
    if count not in range(8):
        raise Mismatch(f"tiles.wgmma_wait: pending is {count}; pass 0 to 7")
    if product is None:
        return Lowering(_Wait(count).wait)
    if isinstance(product, Fragments):  # as typing first sees a loop's accumulator
        complaint = f"tiles.wgmma_wait: product is {product}, which is not in flight; pass what `tiles.wgmma` gave"
        return Lowering(None, product, late_complaint=complaint)
    require("tiles.wgmma_wait", "product", product, InFlight, "what `tiles.wgmma` gave, or only `pending=...`")
    return Lowering(_Wait(count, product).result, product.tile)
