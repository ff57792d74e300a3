"""Makes `planning.selection.choose`'s choice of a Config for new sizes, from traces of the same estimates."""

import contextlib
import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any, Self

from ..core.bounded import Bounded
from ..core.chip import Chip
from ..core.problem import Operand, Problem
from ..core.tracing import Untraceable, filled, skeleton_of
from ..planning.ranking import estimate, with_rounded_rows
from ..planning.selection import MatmulJob, choose
from ..planning.shortlist import SAMPLES, Shortlist, own_estimate
from ..runtime.traces import Estimates, Record, Traces

Contest = tuple[Estimates, list[Any]]  # of the Configs that compete: their estimates, and their outcomes

_CHOICES: Bounded[Any, Any] = Bounded(8192)
_BY_WEIGHTS: Bounded[Any, Contest] = Bounded(4096)
_BY_SHORTLISTS: Bounded[Any, Contest] = Bounded(4096)


class Chooser:
    """Chooses for the Problems that have one skeleton and the same offers."""

    def __init__(self, problem: Any, offers: Sequence[Any], counts: Sequence[int], chip: Chip, outcome: Any) -> None:
        """`problem` and `offers` are skeletons, with so many slots. A choice gives `outcome(config)`."""
        self._problem, self._offers, self._chip, self._outcome = problem, offers, chip, outcome
        self._layouts = [struct.Struct(f"<{8 * sum(counts[:i])}x{count}q") for i, count in enumerate(counts)]
        self._sizes = self._layouts[0].unpack_from
        self._weights = struct.Struct(f"<{8 * counts[0]}x{sum(counts[1:])}q").unpack_from
        configs = [config for offer in offers for config in offer.configs] or [None]
        self._only = outcome(configs[0]) if len(configs) == 1 else None

    @classmethod
    def of(cls, job: Any, chip: Chip, outcome: Callable[[Any], Any]) -> tuple[Self, Record]:
        """For a job with traced sizes: its Chooser, and the record that `choose` takes."""
        offers = job.offers(chip) if isinstance(job, MatmulJob) else ()
        parts = [skeleton_of(part) for part in (with_rounded_rows(job.problem) if offers else (), *offers)]
        record = Record()
        record.append(*(size for _, sizes in parts for size in sizes))
        (problem, *others), counts = (skeleton for skeleton, _ in parts), [len(sizes) for _, sizes in parts]
        return cls(problem, others, counts, chip, outcome), record

    def choose(self, record: bytearray) -> Any:
        return self._only or _CHOICES.get(key := (self, bytes(record))) or _CHOICES.add(key, self._fastest(record))

    def _fastest(self, record: bytearray) -> Any:
        key = self, self._weights(record)
        estimates, outcomes = _BY_WEIGHTS.get(key) or _BY_WEIGHTS.add(key, self._contest(record))
        times = estimates((self._sizes(record),))
        return outcomes[times.index(min(times))]

    def _contest(self, record: bytearray) -> Contest:
        listed = zip(self._shortlists, self._layouts[1:], strict=True)
        key = (
            self,
            tuple([shortlists(layout.unpack_from(record)) if shortlists else () for shortlists, layout in listed]),
        )
        return _BY_SHORTLISTS.get(key) or _BY_SHORTLISTS.add(key, self._contest_among(key[1]))

    def _contest_among(self, shortlists: Sequence[Shortlist]) -> Contest:
        listed = zip(self._offers, shortlists, strict=True)
        entries = [self._entry(config) for offer, shortlist in listed for config in offer.among(shortlist)]
        return Estimates([traces for traces, _ in entries]), [outcome for _, outcome in entries]

    @functools.cached_property
    def _entry(self) -> Callable[[Any], tuple[Traces, Any]]:
        traces = _estimators(self._problem, self._chip)
        return functools.cache(lambda config: (traces(config), self._outcome(config)))

    @functools.cached_property
    def _shortlists(self) -> list[Any]:
        return [offer.weight and _shortlists(offer.weight, self._chip) for offer in self._offers]


def config_for(problem: Problem, chip: Chip) -> Any:
    """The Config that `choose` gives a product with no epilogue, for a caller that has no Route of its own to it."""
    operands = problem.a, problem.b, problem.out
    strides = [(*x.batch_strides, x.row_stride, x.col_stride) for x in operands]
    kinds = tuple([(x.dtype, x.aligned) for x in operands])
    choices = _choices(kinds, problem.accumulator, problem.fast, len(problem.batch), chip)
    chooser, record = choices(((*problem.batch, problem.m, problem.n, problem.k), *strides))
    with contextlib.suppress(Untraceable):
        if chooser:
            return chooser.choose(record)
    return choose(problem, chip).config


@functools.lru_cache(maxsize=256)
def _choices(kinds: Any, accumulator: Any, fast: bool, axes: int, chip: Chip) -> Traces:
    def trace(sizes: Any) -> tuple[Chooser, Record]:
        named = zip(("a", "b", "out"), kinds, sizes[1:], strict=True)
        a, b, out = (Operand(name, dtype, x[:axes], x[-2], x[-1], aligned) for name, (dtype, aligned), x in named)
        m, n, k = sizes[0][axes:]
        problem = Problem(sizes[0][:axes], m, n, k, a, b, out, accumulator, fast=fast)
        return Chooser.of(MatmulJob(problem, None, None), chip, lambda config: config)

    return Traces(trace)


@functools.lru_cache(maxsize=256)
def _estimators(problem: Any, chip: Chip) -> Callable[[Any], Traces]:
    """The traces of each Config's estimate, which all Routes with this skeleton of a Problem share."""
    return functools.cache(
        lambda config: Traces(lambda sizes: (True, estimate(filled(problem, sizes[0]), config, chip)))
    )


@functools.lru_cache(maxsize=256)
def _shortlists(weight: Any, chip: Chip) -> Callable[[tuple[int, ...]], Shortlist]:
    """`planning.shortlist.shortlist` for the skeleton of a Weight, from the sizes in its slots."""

    def function(config: Any, sizes: Any) -> tuple[bool, float]:
        return True, own_estimate(filled(weight, sizes[0]), sizes[1], config, chip)

    estimates = Estimates([Traces(functools.partial(function, config)) for config in weight.configs])
    return functools.lru_cache(maxsize=1024)(lambda own: weight.shortlist([estimates((own, x)) for x in SAMPLES]))
