"""A whole `einsum`: its operands as tensors, the order in which they are contracted, and the launches of all that."""

import functools
import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ...core.chip import Chip
from ...core.launch import LaunchList, Workspace, largest
from ...core.views import View
from ...kernels.einsum.direct import Loop
from ...tensors.labelled import Tensor
from .equations import Equation
from .ways import Products, Way, fastest, intermediate_type, moved

Path = tuple[tuple[int, ...], ...]
"""For each step, the places of the tensors that it takes from the list. Its result goes to the end of the list."""
SEARCHES = {True: "auto", "greedy": "greedy", "optimal": "optimal"}  # by their names in opt_einsum


def checked_order(optimize: Any, count: int) -> str | Path:
    """The search that `optimize` names, or its path for so many operands."""
    if isinstance(optimize, bool | np.bool | str | None):
        if optimize in SEARCHES:
            return SEARCHES[optimize]
        if optimize in (False, None):
            return (tuple(range(count)),)
    try:
        steps = optimize[1:] if optimize[0] == "einsum_path" else optimize
        path = tuple([tuple(map(operator.index, step)) for step in steps])
    except (TypeError, LookupError):
        raise ValueError(
            f"optimize={optimize!r} is unknown; use True, False, 'greedy', 'optimal' or a path from `np.einsum_path`"
        ) from None
    left = count
    for step in path:
        if not step or len(set(step) & set(range(left))) < len(step):
            raise ValueError(f"optimize={optimize!r} has the step {step}; name some of the {left} tensors left, once")
        left -= len(step) - 1
    if left > 1:
        raise ValueError(f"optimize={optimize!r} leaves {left} tensors of {count}; pass a path that leaves one")
    return path


class EinsumJob(NamedTuple):
    equation: Equation
    names: tuple[str, ...]
    operands: tuple[View, ...]
    out: View
    free: bool  # whether the axes of the result may take any order in memory, in place of that of `out`
    order: str | Path
    products: Products

    def steps(self, chip: Chip) -> Way:
        return () if 0 in self.out.shape else _steps(self, chip)

    def result(self, chip: Chip) -> View:
        """The layout that the steps give the result."""
        if not (self.free and (steps := self.steps(chip))):
            return self.out
        own, size, axes = steps[-1].target.strides, self.out.dtype.itemsize, (self.equation.output, self.out.strides)
        return self.out._replace(strides=tuple([own[x] * size if x in own else y for x, y in zip(*axes, strict=True)]))

    def launches(self, chip: Chip) -> LaunchList:
        return _launches(self, chip)

    def variants(self, chip: Chip) -> dict[Any, Self]:
        return {None: self}


@functools.lru_cache(maxsize=256)
def _launches(job: EinsumJob, chip: Chip) -> LaunchList:
    """Steps whose workspaces have one name share it, as they run in turn."""
    lists = [step.launches(chip) for step in job.steps(chip)]
    targets = [step.target for step in job.steps(chip) if step.target.name != "out"]
    workspaces = [Workspace(x.name, x.span * x.dtype.itemsize) for x in targets]
    workspaces += [workspace for each in lists for workspace in each.workspaces]
    return LaunchList.of(*(launch for each in lists for launch in each.launches), workspaces=largest(workspaces))


@functools.lru_cache(maxsize=256)
def _steps(job: EinsumJob, chip: Chip) -> Way:
    extents = job.equation.extents([view.shape for view in job.operands])
    out = _tensor("out", job.equation.output, job.out, extents)
    tensors = [_tensor(*each, extents) for each in zip(job.names, job.equation.inputs, job.operands, strict=True)]
    if out.dtype.kind != "b":  # so bools are counted
        tensors = [x._replace(dtype=np.dtype(np.uint8)) if x.dtype.kind == "b" else x for x in tensors]
    if empty := [label for label, extent in extents.items() if not extent]:
        return (Loop((tensors[0]._replace(strides={}),), out, out.labels, empty[0]),)
    if len(tensors) == 1:
        return moved(tensors[0], out, chip)

    tensors, steps = _without_broadcasts(tensors), list[Any]()
    for places in _pairs(_path(job.order, tensors, out), len(tensors)):
        taken = {x.name for x in tensors}
        (a, b), tensors = (tensors[i] for i in places), [x for i, x in enumerate(tensors) if i not in places]
        target = out
        if tensors:
            name = next(name for i in itertools.count() if (name := f"intermediate {i}") not in taken)
            needed = {label for x in (*tensors, out) for label in x.strides}
            labels = "".join(dict.fromkeys(b.among(needed) + a.among(needed)))
            target = out.dense(name, labels, intermediate_type(a.dtype, b.dtype, out.dtype))
        steps += fastest(a, b, target, job.free or target is not out, job.products, chip)
        tensors.append(steps[-1].target)
    return tuple(steps)


def _tensor(name: str, labels: str, view: View, extents: Mapping[str, int]) -> Tensor:
    """A repeated label is a diagonal, whose stride is the sum of its axes' strides."""
    strides: dict[str, int] = {}
    for label, extent, stride in zip(labels, view.shape, view.strides, strict=True):
        if extent > 1:
            strides[label] = strides.get(label, 0) + stride // view.dtype.itemsize
    return Tensor(name, view.dtype, extents, strides, view.address % 16 == 0)


def _without_broadcasts(tensors: list[Tensor]) -> list[Tensor]:
    """A tensor needs no axis along which it is constant, if another varies along that."""
    varying = {label for x in tensors for label, stride in x.strides.items() if stride}
    return [x._replace(strides={y: step for y, step in x.strides.items() if step or y not in varying}) for x in tensors]


def _path(order: str | Path, tensors: Sequence[Tensor], out: Tensor) -> Path:
    if not isinstance(order, str):
        return order
    if len(tensors) == 2:
        return ((0, 1),)
    from opt_einsum import paths  # late, as few programs need it

    return paths.get_path_fn(order)([frozenset(x.strides) for x in tensors], frozenset(out.strides), out.extents)


def _pairs(path: Path, count: int) -> Iterator[tuple[int, int]]:
    """The path in steps of two tensors. A step of more goes from left to right, and one of one only moves it."""
    listed, real, fresh = list(range(count)), list(range(count)), itertools.count(count)
    for step in path:
        first, *others = (listed[place] for place in sorted(step))
        listed = [x for place, x in enumerate(listed) if place not in step]
        for other in others:
            yield real.index(first), real.index(other)
            real = [x for x in real if x not in (first, other)]
            real.append(first := next(fresh))
        listed.append(first)
