"""The Jobs of spectral elements: from the layouts of a call's arrays to a Config and a launch."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

from ..core import checks
from ..core.chip import Chip
from ..core.dtypes import FLOAT64
from ..core.launch import Launch, LaunchList, Pointer, Scalar, fixed
from ..core.tracing import as_int64
from . import kernels
from .fields import Array, Field, Group, Number
from .formulas import Formula
from .lines import Contraction

POINTS = range(2, 17)  # along one axis of an element
WARPS, PACKABLE = (2, 4, 8), (2, 4)


@dataclass(frozen=True)
class Config:
    """How a block works on its cube of elements.

    Args:
        warps: 2, 4 or 8.
        packed: Whether several lines of 2 or 4 points share one product, with a block-diagonal matrix.
    """

    warps: int
    _: KW_ONLY
    packed: bool = False

    def __post_init__(self) -> None:
        vars(self).update(warps=checks.integer("warps", self.warps, WARPS, "2, 4 or 8"))
        vars(self).update(packed=checks.flag("packed", self.packed))


def checked_config(config: Any, rows: int, cols: int) -> Config | None:
    """The Config, checked against a matrix of this shape."""
    if not isinstance(config, Config | None):
        raise TypeError(f"config={config!r} is not a spectral Config; pass `spectral.Config(warps)`, or None")
    if config and config.packed and not _packable(rows, cols):
        raise ValueError(
            f"config={config} packs only a matrix of 2 x 2 or 4 x 4, not {rows} x {cols}; leave `packed` out"
        )
    return config


def _packable(rows: int, cols: int) -> bool:
    return rows == cols and rows in PACKABLE


class Strides(NamedTuple):
    """An array, or one of a stack of them. Its start and strides count elements."""

    name: str
    start: int
    strides: tuple[int, ...]


def _argument(x: Any, shape: tuple[int, ...]) -> Any:
    """The kernel's argument for an array of this shape, a number's name, or a group.

    The usual strides are compiled in.
    """
    if isinstance(x, str):
        return Scalar(x, FLOAT64)
    if not isinstance(x, Strides):
        return tuple(_argument(member, shape) for member in x)
    usual = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    strides = (
        fixed(as_int64(step)) if step in (0, own) else as_int64(step)
        for step, own in zip(x.strides, usual, strict=True)
    )
    return Field(Pointer(x.name, FLOAT64), as_int64(x.start), tuple(strides))


def _reader(x: Any) -> Any:
    if isinstance(x, Strides):
        return Array()
    return Number() if isinstance(x, str) else Group(tuple(map(_reader, x)))


@dataclass(frozen=True)
class _Job:
    shape: tuple[int, int, int, int]  # of a field
    d: Strides
    config: Config | None

    cube_points: ClassVar[int]

    @property
    def capacity(self) -> int:
        return max(1, self.cube_points // math.prod(self.shape[1:]))

    @property
    def blocks(self) -> int:
        return -(-self.shape[0] // self.capacity)

    @property
    def matrix(self) -> tuple[int, int]:
        return self.shape[1], self.shape[1]

    @property
    def default(self) -> Config:
        """The Config that is fastest on an H100. Cubes with n = 6 or 7 would leave many threads of eight warps idle."""
        return Config(4 if self.shape[3] in (6, 7) else 8, packed=self.matrix == (2, 2))

    def launch(self, chip: Chip) -> Launch:
        raise NotImplementedError

    def launches(self, chip: Chip) -> LaunchList:
        return LaunchList.of(self.launch(chip))

    def variants(self, chip: Chip) -> dict[Any, Self]:
        packings = (False, True) if _packable(*self.matrix) else (False,)
        configs = self.config or self.default, *(Config(warps, packed=packed) for packed in packings for warps in WARPS)
        return {config: replace(self, config=config) for config in configs}


@dataclass(frozen=True)
class Contracting(_Job):
    axis: int
    rows: int
    u: Strides
    old: Strides | None
    out: Strides

    cube_points = 512

    @property
    def matrix(self) -> tuple[int, int]:
        return self.rows, self.shape[self.axis]

    def launch(self, chip: Chip) -> Launch:
        config, cube = self.config or self.default, (self.capacity, *self.shape[1:])
        contraction = Contraction(cube, self.axis, self.rows, bool(self.old), config.warps, config.packed)
        result = (*self.shape[: self.axis], self.rows, *self.shape[self.axis + 1 :])
        arrays = _argument(self.u, self.shape), *_argument((self.old or self.out, self.out), result)
        arguments = _argument(self.d, self.matrix), *arrays, as_int64(self.shape[0])
        return Launch(kernels.Contract(contraction), arguments, self.blocks, pdl=chip.capability >= (9, 0))


@dataclass(frozen=True)
class Operating(_Job):
    formula: Formula
    fields: tuple[Strides, ...]
    coefficients: tuple[Any, ...]  # arrays, the names of numbers, and tuples of them
    out: tuple[Strides, ...]

    cube_points = 256

    def launch(self, chip: Chip) -> Launch:
        config, n = self.config or self.default, self.shape[1]
        cube = n, self.capacity, config.warps, config.packed
        program = kernels.Operator(self.formula, _reader(self.coefficients), len(self.fields), 1, *cube)
        if 2 * program.shared_bytes > chip.shared_bytes:  # then the fields share their coefficients through L2
            program = replace(program, together=1, apart=len(self.fields))
        if program.shared_bytes > chip.shared_bytes:
            raise ValueError(
                f"u has {n} points along an axis, which needs {program.shared_bytes} bytes of shared memory, and "
                f"{chip.arch} has {chip.shared_bytes}; use a lower order"
            )
        u, coefficients, out = _argument((self.fields, self.coefficients, self.out), self.shape)
        params = kernels.OperatorParams(_argument(self.d, self.matrix), u, coefficients, out, as_int64(self.shape[0]))
        resident = min(program.resident, chip.shared_bytes // program.shared_bytes)
        return Launch(
            program,
            (params,),
            self.blocks * program.apart,
            shared_bytes=program.shared_bytes,
            resident=resident,
            pdl=chip.capability >= (9, 0),
        )
