"""Panels: a product whose workspaces would pass a bound runs as a series of smaller ones, which use the same in turn.

This is the outermost pass. It cuts the caller's Problem along the batch, the rows, the columns and K, and lowers each
panel as a product of its own. The panels along K leave partial products, which a reduction adds up as for split-K.
They also keep the sums of residues within int32.
Of a symmetric result only the panels of the lower triangle are computed, which are square, and then mirrored.
A launch waits for the one before it, with PDL too, so no workspace is written while it is still read.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from ..collective.interface import Config, OperandNeeds
from ..collective.requirements import DEEPEST_INT8, sums_fit_int32
from ..core.chip import Chip
from ..core.cost import Step, Steps
from ..core.dtypes import INT32
from ..core.launch import Workspace, largest, room
from ..core.problem import BATCH_AXES, SCALE_BLOCK, Gate, Operand, Problem, Scale
from ..core.tensor_map import TMA_ALIGNMENT
from ..core.tracing import pinned
from ..kernels.auxiliary.mirror import Mirror
from ..kernels.auxiliary.offsets import ShiftOffsets
from ..kernels.auxiliary.reduce import Reduction
from ..kernels.auxiliary.repack import Copy
from ..kernels.auxiliary.residues.norms import Norms
from ..kernels.auxiliary.residues.planes import Residues
from .conversion import with_one_type
from .gaps import zero_gaps
from .gemm import Gemm, into_workspace
from .passes import lower
from .residue_panels import panel_shape

MOST_BYTES = 4 * 2**30  # of all the workspaces of a product
UNIT = SCALE_BLOCK  # a panel's rows, columns and K start at a multiple of this, which keeps alignment and block scales
SUMS = "sums of panels"
ROWS, COLS, K = -3, -2, -1  # the axes after those of the batch

Coordinates = tuple[int, ...]  # along all those axes


class Lowered(NamedTuple):
    steps: Steps
    workspaces: tuple[Workspace, ...]
    panels: "Panels | None" = None


def within_bound(problem: Problem, config: Config, chip: Chip) -> Lowered:
    """The steps that compute `problem` with `config`: those of `lower`, or else those of its panels."""
    steps = lower(problem, config, chip)
    by_residues = any(type(step) is Residues for step in steps)
    workspaces = largest(_workspaces(steps)) if problem.gate else _workspaces(steps)  # which may be two products
    if room(workspaces) <= MOST_BYTES and not (by_residues and problem.k > DEEPEST_INT8):
        return Lowered(steps, workspaces)
    problem = pinned(problem)
    # A kernel takes more than BATCH_AXES only if the batch folds, which a panel's may not.
    shape = (1,) * (len(problem.batch) - BATCH_AXES) + (*problem.batch[-BATCH_AXES:], problem.m, problem.n, problem.k)
    whole = Panels(problem, config, chip, shape)
    panels = _best(_for_residues(whole) if by_residues else whole)
    return Lowered(panels.steps, panels.workspaces, panels)


def _for_residues(whole: "Panels") -> "Panels":
    """With each matrix cut to fit, and to a K whose sums fit int32. The batch and other copies are left to `_best`."""
    if shape := panel_shape(with_one_type(whole.problem), MOST_BYTES):
        batch = whole.shape[:ROWS] if shape[:2] == whole.shape[ROWS:K] else (1,) * len(whole.shape[:ROWS])
        whole = replace(whole, shape=(*batch, *shape))
    while whole.shape[K] > DEEPEST_INT8:
        whole = whole.halved(K) or whole
    return whole


def _best(whole: "Panels") -> "Panels":
    """Panels along K share no copy, so a cut of K spoils the cuts before it. It is therefore also tried first."""
    shallow = whole
    while shallow.size > MOST_BYTES and (half := shallow.halved(K)) and half.size < shallow.size:
        shallow = half
    ways = map(_fitted, dict.fromkeys((whole, shallow)))
    return min(ways, key=lambda panels: (max(panels.size, MOST_BYTES), panels.nanoseconds))


def _fitted(panels: "Panels") -> "Panels":
    """Halve the panels until they fit, each time along the axis that saves bytes at the least cost in time.

    Only a product whose K is never cut can fail to fit. It takes the least that it can.
    """
    tried = [panels]
    while panels.size > MOST_BYTES and (halves := panels.halves):
        smaller = [half for half in halves if half.size < panels.size]
        tried.append(panels := min(smaller, key=panels.price, default=halves[0]))
    return min(tried, key=lambda each: each.size)


@dataclass(frozen=True)
class Panels:
    """A Problem cut into panels of one `shape`, but for shorter ones at the end of each axis."""

    problem: Problem
    config: Config
    chip: Chip
    shape: Coordinates

    def __str__(self) -> str:
        return f"{self.count} panels of {self._panel((0,) * len(self.shape))}"

    @property
    def extents(self) -> Coordinates:
        return *self.problem.batch, self.problem.m, self.problem.n, self.problem.k

    @cached_property
    def starts(self) -> list[range]:
        """Of the panels, along each axis."""
        return [range(0, extent or 1, length or 1) for extent, length in zip(self.extents, self.shape, strict=True)]

    @property
    def count(self) -> int:
        return sum(map(self._is_computed, itertools.product(*self.starts)))

    @cached_property
    def workspaces(self) -> tuple[Workspace, ...]:
        """The first and last panels of each axis have every shape, and the second row has one off the diagonal."""
        ends = [{starts[0], starts[-1]} for starts in self.starts]
        ends[ROWS].update(self.starts[ROWS][:2])
        corners = filter(self._is_computed, itertools.product(*ends))
        own = [workspace for corner in corners for workspace in _workspaces(self._lowered(corner))]
        return largest([*own, self._partial((0,) * len(self.shape))[1]] if self._cuts_k else own)

    @property
    def size(self) -> int:
        return room(self.workspaces)

    @property
    def steps(self) -> Steps:
        """The axis along which the panels share the most changes fastest."""
        order = sorted(range(-len(self.shape), 0), key=lambda axis: axis == self._fastest[1])
        places = itertools.product(*(self.starts[axis] for axis in order))
        starts = (tuple(start for _, start in sorted(zip(order, place, strict=True))) for place in places)
        steps = zero_gaps(self.problem, OperandNeeds())[1] + self._in_turn(starts)
        return (
            (*steps, Mirror(self.problem, self._pdl))
            if self.problem.symmetric and len(self.starts[ROWS]) > 1
            else steps
        )

    @property
    def nanoseconds(self) -> float:
        return self._fastest[0]

    @property
    def halves(self) -> list["Panels"]:
        """The panels halved along each axis. Each keeps a run of the batch's matrices, so that one number places it."""
        outermost = [axis for axis in range(-len(self.shape), ROWS) if self.shape[axis] > 1][:1]
        rows = self.halved(ROWS)
        # A symmetric result's quarter needs both halves of its one operand, so it may take two cuts to save anything.
        other = rows and rows.halved(ROWS) if self.problem.symmetric else self.halved(COLS)
        return [half for half in (*map(self.halved, outermost), rows, other, self.halved(K)) if half]

    def halved(self, axis: int) -> "Panels | None":
        shape, unit = list(self.shape), 1 if axis < ROWS else UNIT
        # What adds up the panels along K knows of no groups of rows, gate or reduction.
        if shape[axis] <= unit or (axis == K and (self.problem.offsets or self.problem.gate or self.problem.reduction)):
            return None
        shape[axis] = unit * -(-shape[axis] // (2 * unit))
        if self.problem.symmetric:
            shape[COLS] = shape[ROWS]
        return replace(self, shape=tuple(shape))

    def price(self, smaller: "Panels") -> tuple[float, int]:
        """The nanoseconds that the `smaller` panels add for each byte that they save; and for a tie, their size."""
        return max(0, smaller.nanoseconds - self.nanoseconds) / (self.size - smaller.size), smaller.size

    @property
    def _cuts_k(self) -> bool:
        return len(self.starts[K]) > 1

    @property
    def _pdl(self) -> bool:
        return self.config.needs(with_one_type(self.problem), self.chip).operands.pdl

    def _is_computed(self, start: Coordinates) -> bool:
        return not self.problem.symmetric or start[ROWS] >= start[COLS]

    @cached_property
    def _fastest(self) -> tuple[float, int]:
        """The time of all the panels, from that of one line or triangle of them; and the axis of the best such line."""
        symmetric, axes = self.problem.symmetric, range(-len(self.shape), 0)
        cut = [axis for axis in axes if len(self.starts[axis]) > 1]

        def time(axis: int) -> float:
            sampled = (axis, ROWS, COLS) if symmetric else (axis,)
            sample = itertools.product(*(self.starts[x] if x in sampled else [0] for x in axes))
            repeats = math.prod(len(self.starts[x]) for x in axes if x not in sampled)
            return repeats * sum(map(self._time, self._in_turn(sample)))

        if self._cuts_k:
            return time(K), K
        along_rows = symmetric or (self.problem.reduction and COLS in cut)  # a row's partials pass from panel to panel
        return min((time(axis), axis) for axis in ([COLS] if along_rows else cut or axes[:1]))

    def _time(self, step: Step) -> float:
        """A Config that splits K has no estimate for a panel that needs no split. That takes its share of the whole."""
        if (time := step.estimate(self.chip).nanoseconds) < math.inf or type(step) is not Gemm:
            return time
        whole = next(x for x in lower(self.problem, self.config, self.chip, chunks=False) if type(x) is Gemm)
        time = whole.estimate(self.chip).nanoseconds
        return time * _work(step.problem) / _work(whole.problem) if time < math.inf else 0

    def _in_turn(self, starts: Iterable[Coordinates]) -> Steps:
        return tuple(_without_repeats(step for x in starts if self._is_computed(x) for step in self._lowered(x)))

    def _lowered(self, start: Coordinates) -> Steps:
        """The steps of one panel. Its size, its time and its launches all ask for them."""
        if start not in self._steps_at:
            self._steps_at[start] = self._lower(start)
        return self._steps_at[start]

    @cached_property
    def _steps_at(self) -> dict[Coordinates, Steps]:
        return {}

    def _lower(self, start: Coordinates) -> Steps:
        panel = self._panel(start)
        product = self._partial(start)[0] if self._cuts_k else panel
        steps = lower(product, self.config, self.chip)
        if self._cuts_k and start[K] == self.starts[K][-1]:
            steps += (Reduction(panel, product.out, len(self.starts[K]), self._pdl),)
        if groups := self.problem.groups:
            first = start[ROWS if self.problem.offsets else K]
            steps = ShiftOffsets(groups, start[ROWS - 1], panel.batch_count, first), *steps
        return steps

    def _partial(self, start: Coordinates) -> tuple[Problem, Workspace]:
        """The panel's bare product, in its place among those along K; and the workspace of them all."""
        whole, panel = self.problem, self._panel(start)
        dtype = INT32 if sums_fit_int32(whole) and not whole.blocked else whole.accumulator
        bare, (name, size, _) = into_workspace(panel, SUMS, dtype)
        out = replace(bare.out, offset=self.starts[K].index(start[K]) * size, aligned=size % TMA_ALIGNMENT == 0)
        return replace(bare, out=out, symmetric=panel.symmetric), Workspace(name, len(self.starts[K]) * size)

    def _panel(self, start: Coordinates) -> Problem:
        whole = self.problem
        *batch, m, n, k = (min(x, end - at) for x, end, at in zip(self.shape, self.extents, start, strict=True))

        def moved(x: Operand, down: int, along: int, spans: tuple[int, int] = (1, 1)) -> Operand:
            """`x` has the axes `down` and `along`, and an element for each of `spans` along those."""
            axes = [(axis, stride, 1) for axis, stride in enumerate(x.batch_strides)]
            axes += (down, x.row_stride, spans[0]), (along, x.col_stride, spans[1])
            pitches = {axis: self.shape[axis] // span * stride * x.dtype.itemsize for axis, stride, span in axes}
            offset = sum(self.starts[axis].index(start[axis]) * pitch for axis, pitch in pitches.items())
            # All the panels count as aligned or none, so that they run the same kernels.
            odd = any(pitch % TMA_ALIGNMENT for axis, pitch in pitches.items() if len(self.starts[axis]) > 1)
            kept = tuple(stride * (extent > 1) for extent, stride in zip(batch, x.batch_strides, strict=True))
            return replace(x, batch_strides=kept[-BATCH_AXES:], offset=x.offset + offset, aligned=x.aligned and not odd)

        def scale(x: Scale | None, down: int) -> Scale | None:
            return x and x._replace(array=moved(x.array, down, K, (x.span, SCALE_BLOCK)))

        matrix = sum(at * math.prod(whole.batch[axis + 1 :]) for axis, at in enumerate(start[:ROWS]))
        results: dict[str, Any] = {x: moved(y, ROWS, COLS) for x in ("out", "c", "bias") if (y := getattr(whole, x))}
        down, across = (COLS, ROWS) if whole.swapped else (ROWS, COLS)  # as the caller has them
        if gate := whole.gate:
            results["gate"] = Gate(moved(gate.b, K, across), scale(gate.scale, across))
        if reduction := whole.reduction:
            weights = reduction.weights and _from_row(reduction.weights, start[COLS])
            results["reduction"] = reduction._replace(weights=weights, origin=(matrix, start[ROWS], start[COLS]))
        return replace(
            whole,
            batch=tuple(batch[-BATCH_AXES:]),
            m=m,
            n=n,
            k=k,
            a=moved(whole.a, ROWS, K),
            b=moved(whole.b, K, COLS),
            scale_a=scale(whole.scale_a, ROWS),
            scale_b=scale(whole.scale_b, COLS),
            offsets=whole.offsets and ShiftOffsets.result(whole.offsets),
            k_offsets=whole.k_offsets and ShiftOffsets.result(whole.k_offsets),
            zeroes_gaps=False,
            symmetric=whole.symmetric and start[ROWS] == start[COLS],
            origin=(matrix, start[down], start[across]) if whole.epilogue.takes_place else (),
            **results,
        )


def _from_row(x: Operand, row: int) -> Operand:
    return replace(x, offset=x.offset + row * x.row_stride * x.dtype.itemsize)


def _without_repeats(steps: Iterable[Step]) -> Iterator[Step]:
    """Leaves out each copy that its workspace still holds. A copy of a copy is the same only if its source is."""
    held: dict[str, Any] = {}
    for step in steps:
        if isinstance(step, Copy | Norms | Residues):
            contents = step, held.get(step.source.name)
            if held.get(step.workspace.name) == contents:
                continue
            held[step.workspace.name] = contents
        yield step


def _work(problem: Problem) -> int:
    return max(problem.tiles(1, 1) // problem.k_parts * problem.mean_k, 1)


def _workspaces(steps: Steps) -> tuple[Workspace, ...]:
    return tuple([step.workspace for step in steps if step.workspace])
