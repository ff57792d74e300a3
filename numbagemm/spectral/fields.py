"""Fields of spectral elements inside a kernel, and where a point lies in one."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ..jit import device, unroll


class Field(NamedTuple):
    """An array of float64 in any memory. Strides count elements."""

    data: Any
    start: int
    strides: tuple[int, ...]


@device
def gap(x: Field, outer: int, inner: int, length: int) -> int:
    """The padding between one line of `length` along the axis `inner` and the next line along `outer`.

    Where the padding is a constant 0, an offset needs no division.
    """
    return x.strides[outer] - length * x.strides[inner]


@device
def transposed(d: Field) -> Field:
    return Field(d.data, d.start, (d.strides[1], d.strides[0]))


@device
def from_element(x: Field, first: int) -> Field:
    return Field(x.data, x.start + first * x.strides[0], x.strides)


@device
def every(x: Field, first: int, step: int) -> Field:
    """`x[first::step]`"""
    return Field(x.data, from_element(x, first).start, (step * x.strides[0], x.strides[1], x.strides[2], x.strides[3]))


@device
def one_of(stack: Any, i: int) -> tuple[Field]:
    """`stack[i : i + 1]`, for the fields of one array."""
    return (Field(stack[0].data, stack[0].start + i * (stack[1].start - stack[0].start), stack[0].strides),)


class Point(NamedTuple):
    """One of a thread's points. Past the end of the cube the last point stands in, so that loads need no branch."""

    present: bool
    first: int  # the cube's first element
    n: int
    counts: tuple[int, ...]  # how many elements, planes, rows and points come before this point in the cube


@device
def in_cube(x: Field, point: Point) -> int:
    elements, planes, rows, points = point.counts
    gaps = elements * gap(x, 0, 1, point.n) + planes * gap(x, 1, 2, point.n) + rows * gap(x, 2, 3, point.n)
    return x.start + points * x.strides[3] + gaps


@device
def in_mesh(x: Field, point: Point) -> int:
    return in_cube(from_element(x, point.first), point)


@dataclass(frozen=True)
class Number:
    """An input that is one number. Number, Array and Group are the kinds of input; each reads its value at a point."""

    size = 0  # the number of loads that `read` takes

    @device
    def read(self, x: float, point: Point) -> float:
        return x


@dataclass(frozen=True)
class Array:
    size = 1

    @device
    def read(self, x: Field, point: Point) -> float:
        return x.data[in_mesh(x, point)]


@dataclass(frozen=True)
class Group:
    members: tuple["Number | Array | Group", ...]

    @property
    def count(self) -> int:
        return len(self.members)

    @property
    def size(self) -> int:
        return sum(member.size for member in self.members)

    @device
    def read(self, x: Any, point: Point) -> Any:
        return tuple(self.members[i].read(x[i], point) for i in unroll(self.count))
