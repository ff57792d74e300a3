"""`kernel="stack"`, for long batches of small matrices and for tall times small: its Config, its cost and its launch.

`kernel.py` is the kernel, `staging.py` has its copies and `patches.py` its products, and `layout.py` sizes them.
"""

import math
from dataclasses import dataclass, replace

from ...collective.interface import Grid, Kernel, Needs, OperandNeeds
from ...collective.pdl import with_pdl_on
from ...collective.requirements import specialist_refusal, summed_as
from ...core.chip import Chip
from ...core.cost import H100, OVERLAP, Estimate, byte_time, clock_slowdown, core_slowdown, limit, soft_max
from ...core.dtypes import FLOAT32
from ...core.launch import Launch
from ...core.problem import Operand, Problem
from ...core.tracing import as_int32, least, most, pinned
from ...epilogue.direct_store import ElementStore
from ...tensors.arithmetic import Arithmetic
from ...tensors.order import are_aligned
from ...tensors.strided import strided
from .kernel import Stack, StackParams
from .layout import MOST_BYTES, TENSOR_ROWS, THREADS, Layout, Sizes, layout_of
from .patches import MultiplyAdds, Side, TensorCores
from .staging import Staged

# Each size is a kernel to compile, which less work would not repay: matrices for each SM, and rows of a tall one.
FEWEST_MATRICES, FEWEST_ROWS = 8, 512
SHORTEST_RUN = 32  # matrices along the last axis of the batch, which a block does not cross
LONGEST_VECTOR = 32  # of a product with a vector. Attention's grow at each call, and `gemv` takes any.
WHOLE_TILE = 32  # a side of `sliced`'s
RESIDENT = 8  # blocks on an SM, which leaves a thread 64 registers
# Nanoseconds, fitted on an H200: of the launch; and of a block on a full SM, with those for each byte and instruction.
LAUNCH, BLOCK, STAGED_BYTE, ODD_BYTE = 1700, 420, 0.19, 0.67
INSTRUCTION, GATHERING = 0.79, 1.26  # the second is one around tensor cores


@dataclass(frozen=True)
class Config:
    """The sizes of a product decide how its blocks cover it."""

    tag = "Config"

    def misfit(self, problem: Problem, chip: Chip) -> None:
        return None

    def needs(self, problem: Problem, chip: Chip) -> Needs:
        return Needs(OperandNeeds(tensor_cores=False, stores="any", pdl=chip.has_clusters), split_k="never")

    def grid(self, problem: Problem, chip: Chip) -> Grid:
        problem, layout = _laid_out(problem, chip)
        return Grid(math.prod(_blocks(problem, layout)), (), one_order=summed_as(problem).kind != "c")

    def estimate(self, problem: Problem, chip: Chip) -> Estimate:
        blocks, memory = self.grid(problem, chip).blocks, problem.moved_bytes * byte_time(chip)
        layout = _laid_out(problem, chip)[1]
        block = BLOCK + STAGED_BYTE * layout.size + ODD_BYTE * layout.odd
        block += (GATHERING if layout.on_tensor_cores else INSTRUCTION) * layout.instructions
        waves = most(-(-blocks // chip.sm_count) / min(RESIDENT, chip.shared_bytes // layout.size), 1)
        working = waves * block * clock_slowdown(chip) + (0 if layout.on_tensor_cores else _excess(problem, chip))
        time = soft_max(OVERLAP, working, memory)
        return Estimate(LAUNCH + time, lambda: (limit(LAUNCH, memory, time), f"{blocks} block(s)"))

    def launch(self, problem: Problem, chip: Chip) -> Launch:
        problem, layout = _laid_out(problem, chip)
        a, b, out, batch, m = problem.a, problem.b.transposed, problem.out, problem.batch, problem.m
        if tall := bool(problem.batch_count == 1):  # its rows are copied as a batch of matrices with one row each
            a, out = (replace(x, batch_strides=(0, 0, x.row_stride)) for x in (a, out))
            b, batch, m = replace(b, batch_strides=(0, 0, 0)), (1, 1, m), 1
        m, n, k = pinned((m, problem.n, problem.k))

        def staged(x: Operand, rows: int, cols: int) -> tuple[Staged, tuple[int, int, int]]:
            matrices = Staged.of(x, layout.products, rows, cols, THREADS)
            return matrices, matrices.as_rows if tall and x is not b else matrices.strides

        left = Side(*staged(a, m, k), layout.products if tall else m, layout.patch[0])
        right = Side(*staged(b, n, k), n, layout.patch[1])
        kind, store = TensorCores if layout.on_tensor_cores else MultiplyAdds, ElementStore.of(problem)
        cores = kind(left, right, k, Arithmetic.of(a, b, summed_as(problem)))
        program, blocks = Stack(cores, *staged(out, m, n), layout.products, tall, store), _blocks(problem, layout)
        counts = tuple(map(as_int32, batch)), tuple(map(as_int32, blocks))
        params = StackParams(strided(a), strided(b), strided(out), *counts, store.epilogue.arguments(problem))
        launch = Launch(program, (params,), math.prod(blocks), resident=RESIDENT)
        return with_pdl_on(launch, chip)


def _excess(problem: Problem, chip: Chip) -> float:
    """The time that the multiply-adds take besides, on an SM that has fewer CUDA cores for them than an H100's."""
    number = summed_as(problem)
    each = number.itemsize / 4 * (2 if number.kind == "c" else 1) / H100.rates.single
    each *= core_slowdown(chip, number) - clock_slowdown(chip)
    return each / chip.sm_count * problem.batch_count * problem.m * problem.n * problem.k


def _oriented(problem: Problem) -> Problem:
    """A single matrix has its long side as its rows."""
    return problem.transposed if problem.batch_count == 1 and problem.n > problem.m else problem


def _sizes(problem: Problem, chip: Chip) -> Sizes:
    itemsizes = problem.a.dtype.itemsize, problem.b.dtype.itemsize, problem.out.dtype.itemsize
    number = summed_as(problem)
    in_halves = problem.in_halves and problem.a.dtype == problem.b.dtype and number == FLOAT32
    m = 0 if problem.batch_count == 1 else problem.m
    return Sizes(m, problem.n, problem.k, itemsizes, number, in_halves and chip.capability >= (8, 0))


def _laid_out(problem: Problem, chip: Chip) -> tuple[Problem, Layout]:
    problem = _oriented(problem)
    return problem, layout_of(pinned(_sizes(problem, chip)))


def _blocks(problem: Problem, layout: Layout) -> tuple[int, ...]:
    """Along each axis of the batch."""
    *outer, last = (1, 1, problem.m) if problem.batch_count == 1 else problem.batch
    return *outer, -(-last // layout.products)


def _refusal(problem: Problem, chip: Chip) -> str | None:
    sizes = _sizes(_oriented(problem), chip)
    if sum(sizes.bytes(sizes.m or TENSOR_ROWS)) > MOST_BYTES:
        return f"it takes matrices of up to {MOST_BYTES} bytes for each product, or tall times small, not {problem}"
    return specialist_refusal(problem, chip)


def _competes(problem: Problem, chip: Chip) -> bool:
    m, n, k, enough = problem.m, problem.n, problem.k, FEWEST_MATRICES * chip.sm_count
    if problem.batch_count == 1:
        problem = _oriented(problem)
        if problem.m < FEWEST_ROWS * chip.sm_count:
            return False
        a, out, n = problem.a, problem.out, problem.n
        dense = a.row_stride == k and out.row_stride == n
        return bool(dense and (n > 1 or k <= LONGEST_VECTOR))
    if problem.batch_count < enough or problem.batch[-1] < least(SHORTEST_RUN, enough):
        return False
    side = TENSOR_ROWS if problem.in_halves else WHOLE_TILE if chip.rates.dmma else 0
    if side and m % side == n % side == 0 and k >= side and are_aligned(problem):
        return False  # the tensor-core kernels fill their tiles with those
    return bool(least(m, n) > 1 or most(most(m, n), k) <= LONGEST_VECTOR)


KERNEL = Kernel("stack", (Config,), (), _refusal, lambda *_: (Config(),), competes=_competes)
