"""A long batch of small matrices. A block copies some whole ones to shared memory, multiplies them, and copies back.

The sizes of a matrix are compiled in, as working out addresses would take longer than the loads.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from numba import cuda

from ...epilogue.direct_store import ElementStore
from ...isa import conversions, cp_async
from ...jit import device, divide, int32, pointer, registers, target_chip, uint32, unroll
from ...tensors.indexing import batch_coordinates
from ...tensors.strided import Strided
from ...tiles.kinds import VECTOR_BYTES
from .patches import Side
from .staging import Staged


class StackParams(NamedTuple):
    a: Strided
    b: Strided  # with K along its rows
    out: Strided
    batch: tuple[int, ...]
    blocks: tuple[int, ...]  # along each axis of the batch
    epilogue: tuple[Any, ...]


@dataclass(frozen=True)
class Stack:
    cores: Any
    out: Staged
    strides: tuple[int, int, int]  # of the results in shared memory
    count: int  # of the products in a block
    tall: bool  # whether they are the rows of one tall matrix, and are multiplied as one
    store: ElementStore

    name = "stack"

    @property
    def threads(self) -> int:
        return self.out.threads

    @property
    def a(self) -> Side:
        return self.cores.a

    @property
    def b(self) -> Side:
        return self.cores.b

    @property
    def sizes(self) -> tuple[int, ...]:
        """Of the operands' arrays, in whole vectors, as the compiler may widen the last load to one."""
        units = (VECTOR_BYTES // side.matrices.itemsize for side in (self.a, self.b))
        return tuple(size + -size % unit for size, unit in zip(self.cores.sizes, units, strict=True))

    @device
    def main(self, params: StackParams) -> None:
        a = cuda.shared.array(self.sizes[0], self.a.matrices.storage, alignment=16)
        b = cuda.shared.array(self.sizes[1], self.b.matrices.storage, alignment=16)
        out = cuda.shared.array(self.out.size, self.out.storage, alignment=16)
        outer, middle, block = batch_coordinates(int32(cuda.blockIdx.x), params.blocks)
        batch = outer, middle, int32(block * self.count)
        count = min(int32(params.batch[2] - batch[2]), int32(self.count))
        self.a.matrices.move(params.a, batch, conversions.shared_address(a.ctypes.data), count, True)
        self.b.matrices.move(params.b, batch, conversions.shared_address(b.ctypes.data), count, True)
        if target_chip() >= 80:
            cp_async.commit()
            cp_async.wait(0)
        cuda.syncthreads()

        state = registers(self.store.epilogue.state_words, uint32)
        self.store.epilogue.start(params.epilogue, state)
        patch, lane = divide(int32(cuda.threadIdx.x), int32(self.cores.team))
        while patch < int32((1 if self.tall else count) * (self.a.patches * self.b.patches)):
            self.make(params, pointer(a), pointer(b), pointer(out), batch, patch, lane, state)
            patch = int32(patch + self.threads // self.cores.team)
        self.store.epilogue.end(params.epilogue, state)
        cuda.syncthreads()
        self.out.move(params.out, batch, conversions.shared_address(out.ctypes.data), count, False)

    @device
    def make(
        self, params: StackParams, a: Any, b: Any, out: Any, batch: Any, patch: int, lane: int, state: Any
    ) -> None:
        """Multiply one patch, and put it in shared memory after the epilogue."""
        rest, across = divide(patch, int32(self.b.patches))
        matrix, down = divide(rest, int32(self.a.patches))
        acc = registers(self.cores.count, self.cores.arithmetic.number.type)
        for i in range(self.cores.count):
            acc[i] = 0
        self.cores.multiply(acc, a, b, matrix, down, across, lane)
        for i in unroll(self.cores.count):
            self.put(params, out, acc[i], batch, matrix, self.cores.place(down, across, lane, i), state)

    @device
    def put(self, params: StackParams, out: Any, acc: Any, batch: Any, matrix: int, place: Any, state: Any) -> None:
        (row, col), number = place, int32(batch[2] + matrix)
        if (self.a.rows % self.a.extent == 0 or row < self.a.rows) and (
            self.b.rows % self.b.extent == 0 or col < self.b.rows
        ):
            at = uint32(matrix * self.strides[0]) + row * self.strides[1] + col * self.strides[2]
            if self.tall:
                last, first = int32(params.batch[2] - 1 - batch[2]), (int32(0), int32(0), int32(0))
                number = int32(batch[2] + min(row, last))
                result = self.store.encoded(acc, first, number, col, row <= last, params.epilogue, state)
                if self.strides[1] or row == 0:  # with a stride of 0, the padding would overwrite the one row
                    out[at] = result
            else:
                out[at] = self.store.encoded(acc, (batch[0], batch[1], number), row, col, True, params.epilogue, state)
