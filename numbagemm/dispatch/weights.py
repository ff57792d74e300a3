"""Notices a weight that meets several numbers of rows, so that its other kernels are compiled ahead."""

from collections.abc import Callable, Hashable
from typing import Any

from ..core.bounded import Bounded
from ..runtime import builds
from ..runtime.device import Device
from . import ahead

_ROWS: Bounded[Hashable, tuple[Hashable, ...]] = Bounded(4096)  # the first three that each weight has met


def met(weight: Hashable, rows: Hashable, device: Device, job: Callable[[Any], Any], argument: Any) -> None:
    """`job(argument)` gives the MatmulJob, which is seldom needed."""
    if (earlier := _ROWS.get(weight)) is None:
        _ROWS.add(weight, (rows,))
    elif len(earlier) < 3 and rows not in earlier and device.target:
        _ROWS[weight] = *earlier, rows
        if len(earlier) == 1:
            ahead.compile_other_rows(job(argument), device.chip, device.target)
        elif not job(argument).problem.a.by_columns:  # else `b` is apt to be an activation, in a weight's gradient
            # By now every weight of a model has met its second number of rows, so one wait serves them all.
            builds.finish_background()
