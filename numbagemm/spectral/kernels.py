"""The kernels of spectral elements: one contraction, and the operators that fuse a formula between several.

A block takes a *cube*: one element, or as many elements as make a few hundred points.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from numba import cuda

from ..isa import clusters
from ..jit import device, divide, float64, int32, int64, pointer, target_chip, unroll
from ..tiles.kinds import WARP, thread_among
from .fields import Array, Field, Group, Point, every, from_element, in_cube, in_mesh, one_of, transposed
from .formulas import Formula
from .lines import Contraction

MOST_HELD = 40  # the most inputs that a thread loads at its start; with more, it loads each when needed
REGISTERS = 65536  # of an SM
WORKING_REGISTERS, FEWEST_REGISTERS = 40, 64  # of a thread


@device
def follow_previous_grid() -> None:
    """PDL, from sm_90 on: a grid starts while the previous one ends, as an operator may take only microseconds."""
    if target_chip() >= 90:
        clusters.grid_dependency_wait()
        clusters.launch_dependents()


@device
def own_elements(cube: int, total: int, capacity: int) -> tuple[int, int]:
    """A cube's first element, and its number of elements."""
    first = int64(cube) * capacity
    return first, int32(1 if capacity == 1 else min(total - first, capacity))


@dataclass(frozen=True)
class Contract:
    """The kernel of `contract`: one contraction, from global memory straight to global memory."""

    contraction: Contraction

    name = "spectral"

    @property
    def threads(self) -> int:
        return WARP * self.contraction.warps

    @device
    def main(self, d: Field, u: Field, old: Field, out: Field, elements: int) -> None:
        follow_previous_grid()
        first, count = own_elements(cuda.blockIdx.x, elements, self.contraction.shape[0])
        self.contraction.apply(d, from_element(u, first), from_element(old, first), from_element(out, first), count)


class OperatorParams(NamedTuple):
    d: Field
    u: tuple[Field, ...]
    coefficients: Any
    out: tuple[Field, ...]
    elements: int


@dataclass(frozen=True)
class Operator:
    """The kernel of a fused operator: contractions along all three axes, and a formula at each point.

    Each axis has a copy of the cube in shared memory, which is contracted along that axis in place.
    Between contractions a thread touches only its own points, and so needs no barrier.
    """

    formula: Formula
    coefficients: Group
    together: int  # fields that a block takes, as if they were more elements
    apart: int  # blocks that share a cube, each with a field of its own
    n: int
    capacity: int  # of a cube, in elements
    warps: int
    packed: bool

    name = "spectral"

    @property
    def threads(self) -> int:
        return WARP * self.warps

    @property
    def turns(self) -> int:
        """The number of points that each thread handles."""
        return -(-self.capacity * self.n**3 // self.threads)

    @property
    def inputs(self) -> Group:
        return Group((Group((Array(),) * self.together), self.coefficients))

    @property
    def holds(self) -> bool:
        return self.turns * self.inputs.size <= MOST_HELD

    @property
    def resident(self) -> int:
        """The number of blocks to fit on an SM, where they hide each other's barriers.

        Without this bound, ptxas would spend the registers of three blocks on two.
        """
        kept = self.turns * self.inputs.size if self.holds else self.inputs.size + self.turns * self.together
        return max(1, REGISTERS // (self.threads * max(2 * kept + WORKING_REGISTERS, FEWEST_REGISTERS)))

    @property
    def strides(self) -> tuple[tuple[int, ...], ...]:
        """The strides of the shared cubes for r, s and t. Padding keeps the planes of t's cube in different banks."""
        n = self.n
        return tuple((n * plane, plane, n, 1) for plane in (n * n, n * n, n * n + (4 - n * n) % 8))

    @property
    def starts(self) -> tuple[int, ...]:
        return tuple(self.capacity * self.together * sum(x[0] for x in self.strides[:i]) for i in range(4))

    @property
    def shared_bytes(self) -> int:
        return 8 * self.starts[-1]

    @property
    def contractions(self) -> tuple[Contraction, ...]:
        shape = self.capacity * self.together, self.n, self.n, self.n
        return tuple(Contraction(shape, axis, self.n, False, self.warps, self.packed) for axis in (3, 2, 1))

    @device
    def main(self, params: OperatorParams) -> None:
        follow_previous_grid()
        cube, field = divide(cuda.blockIdx.x, self.apart)
        first, count = own_elements(cube, params.elements, self.capacity)
        u, out = (one_of(params.u, field), one_of(params.out, field)) if self.apart > 1 else (params.u, params.out)
        points = tuple(self.point(first, count, turn) for turn in unroll(self.turns))
        inputs = tuple(self.early((u, params.coefficients), points[turn]) for turn in unroll(self.turns))
        if self.formula.differentiates:
            for turn in unroll(self.turns):
                self.stage(inputs[turn], points[turn])
            self.contract(params.d, count)
        rest = tuple(self.evaluate(inputs[turn], points[turn], out) for turn in unroll(self.turns))
        if self.formula.integrates:
            self.contract(transposed(params.d), count)
            for turn in unroll(self.turns):
                self.add_up(rest[turn], points[turn], out)

    @device
    def early(self, arrays: Any, point: Point) -> Any:
        """The inputs' values at a point if the thread `holds` them, or else the arrays, for `late` to read."""
        return self.inputs.read(arrays, point) if self.holds else arrays

    @device
    def late(self, inputs: Any, point: Point) -> Any:
        return inputs if self.holds else self.inputs.read(inputs, point)

    @device
    def point(self, first: int, count: int, turn: int) -> Point:
        number, points = int32(turn * self.threads + thread_among(self.threads)), int32(count * self.n**3)
        own = min(number, int32(points - 1))
        counts = tuple(divide(own, self.n ** (3 - axis))[0] for axis in unroll(4))
        return Point(number < points, first, self.n, counts)

    @device
    def stage(self, inputs: Any, point: Point) -> None:
        u, _ = self.late(inputs, point)
        if point.present:
            for i in unroll(self.together):
                scatter(self.cubes(i), point, (u[i], u[i], u[i]))

    @device
    def contract(self, d: Field, count: int) -> None:
        matrix, cubes = self.contractions[0].matrix(d), self.all_fields()
        cuda.syncthreads()
        for i in unroll(3):
            self.contractions[i].apply_loaded(matrix, d, cubes[i], cubes[i], cubes[i], int32(count * self.together))
        cuda.syncthreads()

    @device
    def evaluate(self, inputs: Any, point: Point, out: Any) -> Any:
        """Evaluate the formula at a point of each field. Returns each field's term `w`, for `add_up`."""
        u, coefficients = self.late(inputs, point)
        return tuple(self.at_point(u[i], coefficients, point, i, out) for i in unroll(self.together))

    @device
    def at_point(self, u: float, coefficients: Any, point: Point, i: int, out: Any) -> float:
        if not point.present:
            return 0.0
        gradient = gather(self.cubes(i), point) if self.formula.differentiates else ()
        values = self.formula.at_point(*((u,) + gradient + coefficients))  # noqa: RUF005, as Numba lacks (x, *y)
        if self.formula.integrates:
            scatter(self.cubes(i), point, values)
        else:
            for j in range(len(out)):
                out[j].data[in_mesh(out[j], point)] = values[j]
        return values[-1]

    @device
    def add_up(self, rest: Any, point: Point, out: Any) -> None:
        if point.present:
            for i in unroll(self.together):
                r, s, t = gather(self.cubes(i), point)
                out[i].data[in_mesh(out[i], point)] = r + s + t + rest[i]

    @device
    def all_fields(self) -> Any:
        """The shared cubes for r, s and t, with the elements of all the block's fields."""
        data = pointer(cuda.shared.array(0, float64))
        return tuple(Field(data, self.starts[i], self.strides[i]) for i in unroll(3))

    @device
    def cubes(self, field: int) -> Any:
        """One field's elements in the shared cubes for r, s and t."""
        cubes = self.all_fields()
        return tuple(every(cubes[i], field, self.together) for i in unroll(3))


@device
def gather(cubes: Any, point: Point) -> Any:
    return tuple(cubes[i].data[in_cube(cubes[i], point)] for i in unroll(3))


@device
def scatter(cubes: Any, point: Point, values: Any) -> None:
    for i in range(len(cubes)):
        cubes[i].data[in_cube(cubes[i], point)] = values[i]
