"""The workspaces of a product by residues, and the cost of a pass over them."""

import math
from dataclasses import replace
from typing import NamedTuple

from ....core.chip import Chip
from ....core.cost import LAUNCH, OVERLAP, Estimate, byte_time, soft_max
from ....core.dtypes import FLOAT32, INT8, INT32, DType
from ....core.launch import Workspace
from ....core.problem import MASK_TILE, Operand, Problem
from ....core.tensor_map import TMA_ALIGNMENT
from ....core.tracing import where
from ....tensors.tma import L2_LINE
from .moduli import BASES, Basis

THREADS = 256
RESIDENT = 4  # blocks on an SM, or half as many for complex numbers. Unbounded, ptxas takes registers for one.
DEPTH = L2_LINE  # of K, which a block takes at once
MEMORY = 1.17  # a factor on the time of memory, fitted on an H100


class Planes(NamedTuple):
    """`a`, or the transpose of `b`, as K-major int8 matrices: the residues, and then the magnitudes.

    After those come two vectors, with each row's exponent and its threshold.
    """

    source: Operand
    batch: tuple[int, ...]
    rows: int
    k: int

    @property
    def basis(self) -> Basis:
        return BASES[self.source.dtype]

    @property
    def name(self) -> str:
        return f"{self.source.name}{' conjugated and' * self.source.conjugated} scaled"

    @property
    def matrices(self) -> int:
        """The batch is one axis here, so only an operand that all of it shares stays broadcast."""
        return math.prod(self.batch) if any(self.source.batch_strides) else 1

    @property
    def side(self) -> int:
        """The rows, with zeros below them so that TMA can store the products."""
        return self.rows + -self.rows % TMA_ALIGNMENT

    @property
    def pitch(self) -> int:
        return self.k + -self.k % DEPTH

    @property
    def lines(self) -> int:
        return self.matrices * self.side

    @property
    def plane_bytes(self) -> int:
        return self.lines * self.pitch

    @property
    def residues(self) -> Operand:
        batch = self.basis.parts, len(self.basis.moduli), self.matrices
        return replace(Operand.row_major(self.name, INT8, batch, self.side, self.pitch), padded=True)

    @property
    def magnitudes(self) -> Operand:
        plane = Operand.row_major(self.name, INT8, (1, 1, self.matrices), self.side, self.pitch)
        return replace(plane, padded=True, offset=self.basis.count * self.plane_bytes)

    @property
    def exponents(self) -> Operand:
        """A row's integers count units of two to this power."""
        return self._vector(INT32, 0)

    @property
    def thresholds(self) -> Operand:
        """An element passes the guard if its product of magnitudes reaches the sum of its row's and its column's."""
        return self._vector(FLOAT32, 1)

    @property
    def workspace(self) -> Workspace:
        return Workspace(self.name, self._vector(INT32, 2).offset, "to int8 residues")

    def _vector(self, dtype: DType, place: int) -> Operand:
        vector = Operand.row_major(self.name, dtype, (self.matrices,), self.side, 1)
        return replace(vector, offset=(self.basis.count + 1) * self.plane_bytes + place * self.lines * dtype.itemsize)


class Products(NamedTuple):
    """The results of the int8 products, and what the guard makes of them.

    The product of the magnitudes is spent before those of the residues take its place.
    """

    problem: Problem
    a: Planes
    b: Planes

    @classmethod
    def of(cls, problem: Problem) -> "Products":
        a = Planes(problem.a, problem.batch, problem.m, problem.k)
        return cls(problem, a, Planes(problem.b.transposed, problem.batch, problem.n, problem.k))

    @property
    def pitch(self) -> int:
        return self.b.side + -self.b.side % where(self.b.side > L2_LINE, L2_LINE, TMA_ALIGNMENT)

    @property
    def plane_bytes(self) -> int:
        return self.problem.batch_count * self.a.side * self.pitch

    @property
    def batch(self) -> tuple[int, int, int]:
        return self.a.basis.parts, len(self.a.basis.moduli), self.problem.batch_count

    @property
    def workspace(self) -> Workspace:
        return Workspace("int8 products", self.a.basis.count * self.plane_bytes, "of the residues")

    @property
    def residues(self) -> Operand:
        return Operand.row_major(self.workspace.name, INT8, self.batch, self.a.side, self.pitch)

    @property
    def magnitudes(self) -> Operand:
        return Operand.row_major(self.workspace.name, INT32, (1, 1, self.batch[2]), self.a.side, self.pitch)

    @property
    def elements(self) -> float:
        """Those of the result that are computed."""
        return self.problem.batch_count * self.problem.m * self.problem.n / (1 + self.problem.triangle)

    @property
    def tile_shape(self) -> tuple[int, int]:
        return -(-self.problem.m // MASK_TILE), -(-self.problem.n // MASK_TILE)

    @property
    def tiles(self) -> int:
        return self.problem.batch_count * math.prod(self.tile_shape)

    @property
    def verdicts(self) -> Workspace:
        return Workspace("verdicts", self.tiles + 1)

    @property
    def rejected(self) -> Operand:
        """A flag for each tile."""
        return Operand.row_major(self.verdicts.name, INT8, self.problem.batch, *self.tile_shape)

    @property
    def abandoned(self) -> Operand:
        """One flag, for a product in which so many tiles failed that all count as rejected."""
        return Operand(self.verdicts.name, INT8, (), 0, 0, offset=self.tiles)


def streaming(chip: Chip, moved: float, cycles: float = 0, doubles: float = 0) -> Estimate:
    """A pass that moves so many bytes. It also takes so many cycles of one SM, and instructions in float64."""
    working = (cycles / chip.design.gigahertz + doubles / chip.rates.double) / chip.sm_count
    return Estimate(LAUNCH + soft_max(OVERLAP, MEMORY * byte_time(chip) * moved, working))
