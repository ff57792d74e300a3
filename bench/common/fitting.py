"""Fits the Hopper kernel's Costs to timings, and scores the choices that they make. Needs no GPU."""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from rich.progress import track

from numbagemm.core.chip import Chip
from numbagemm.core.cost import nanoseconds
from numbagemm.kernels.sm90.cost import estimate
from numbagemm.kernels.sm90.costs import Costs
from numbagemm.lowering.gemm import Gemm
from numbagemm.lowering.passes import lower

from .timings import Case, problem_of

NUDGE = 1e-4  # of a constant's logarithm, for the derivatives
LEVEL = 0.3  # the weight of an error that all Configs of a product share, as it changes no choice among them
NEAR = 0.15  # a Config that is this much slower than the best, in logarithms, counts half
OUTLIER = 0.04  # beyond which an error counts less than its square
STAY, DAMPINGS = 0.02, (0.003, 0.1, 3)  # the weight of a constant's own change, which holds those that no timing sets


class Timing(NamedTuple):
    gemm: Gemm
    others: float  # the estimate of the call's other steps
    measured: float


class Timings:
    def __init__(self, chip: Chip, cases: Sequence[Case]) -> None:
        self.chip, self.cases = chip, [timings for case in cases if (timings := list(self._lowered(case, chip)))]

    @staticmethod
    def _lowered(case: Case, chip: Chip) -> Any:
        problem = problem_of(case.work)
        for config, measured in case.nanoseconds.items():
            steps = lower(problem, config, chip, chunks=False)
            (gemm,) = (step for step in steps if type(step) is Gemm)
            if math.isfinite(own := gemm.estimate(chip).nanoseconds):
                yield Timing(gemm, nanoseconds(steps, chip) - own, measured)

    def estimates(self, case: list[Timing], costs: Costs) -> np.ndarray:
        return np.array([x.others + estimate(*x.gemm[:2], self.chip, costs).nanoseconds for x in case])

    def errors(self, logarithms: np.ndarray) -> np.ndarray:
        """A row of weighted errors for each timing, with a column for each column of the constants' `logarithms`."""
        costs, rows = Costs(*np.exp(logarithms)), []
        for case in self.cases:
            measured = np.log([[x.measured] for x in case])
            errors = np.log(self.estimates(case, costs)) - measured
            weights = 1 / (1 + ((measured - measured.min()) / NEAR) ** 2)
            level = (weights * errors).sum(axis=0) / weights.sum()
            rows.append(weights * (errors - (1 - LEVEL) * level))
        return np.concatenate(rows)

    def score(self, costs: Costs, among: Collection[Any]) -> dict[str, float]:
        """The error of the estimates, and the time of their choice `among` some Configs over the best one's."""
        errors, losses = [], []
        for case in filter(None, ([x for x in case if x.gemm.config in among] for case in self.cases)):
            estimates, measured = self.estimates(case, costs), np.array([x.measured for x in case])
            errors += list(np.log(estimates / measured))
            losses.append(measured[estimates.argmin()] / measured.min())
        error, loss = math.sqrt(np.square(errors).mean()), math.exp(np.log(losses).mean())
        return {"timings": len(errors), "error": error, "loss": loss, "worst": max(losses)}


def fitted(cards: Sequence[Timings], start: Costs, rounds: int) -> Costs:
    """Levenberg and Marquardt's least squares, in logarithms, so that the constants stay positive."""
    x = origin = np.log(start)

    def errors_at(logarithms: np.ndarray) -> np.ndarray:
        return np.concatenate([timings.errors(logarithms) for timings in cards])

    for _ in track(range(rounds), "fitting"):
        errors = errors_at(x[:, None] + NUDGE * np.eye(len(x), len(x) + 1, 1))
        robust = (1 + (errors[:, :1] / OUTLIER) ** 2) ** -0.25
        slopes = np.vstack([robust * (errors[:, 1:] - errors[:, :1]) / NUDGE, STAY * np.eye(len(x))])
        gradient = slopes.T @ np.concatenate([(robust * errors[:, :1]).ravel(), STAY * (x - origin)])
        moves = [np.linalg.solve(slopes.T @ slopes + damping * np.eye(len(x)), gradient) for damping in DAMPINGS]
        tries = np.column_stack([x, *(x - move.clip(-1, 1) for move in moves)])
        losses = np.sqrt(1 + (errors_at(tries) / OUTLIER) ** 2).sum(axis=0)
        x = tries[:, np.nanargmin(losses)]
    return Costs(*(float(f"{value:.3g}") for value in np.exp(x)))
