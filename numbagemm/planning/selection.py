"""Which kernel and Config serve a Problem. Each candidate is lowered to steps, and the estimates of those decide."""

import functools
from typing import Any, NamedTuple

from ..collective.interface import Config, Kernel
from ..core.chip import Chip
from ..core.cost import Steps, copied_bytes, launch_list
from ..core.launch import Launch, LaunchList
from ..core.notices import warn_once
from ..core.problem import Problem
from ..kernels.registry import KERNELS
from ..lowering.conversion import with_one_type
from ..lowering.folding import folded
from ..lowering.gemm import Gemm
from ..lowering.passes import lower
from . import limits
from .ranking import Option, options_of, ranked, refusal, small_batch_config
from .shortlist import MOST_KERNELS, candidates
from .stored import restored, workload

WORTH_TIMING = 1.5  # times the best estimate


class Choice(NamedTuple):
    kernel: str
    config: Any
    reasons: tuple[str, ...]
    steps: Steps
    launches: LaunchList
    launch: Launch  # of the GEMM kernel; the last, if there are several


def requested(kernel: Any, config: Any) -> str | None:
    """The kernel that the caller names, or whose Config they pin."""
    if kernel is not None and (not isinstance(kernel, str) or kernel not in KERNELS):
        raise ValueError(f"kernel={kernel!r} is unknown; use None or one of {', '.join(map(repr, KERNELS))}")
    if config is None:
        return kernel
    for name, each in KERNELS.items():
        if isinstance(config, each.forms) and kernel in (None, name):
            return name
    owner = f"the {kernel} kernel" if kernel else "any kernel"
    raise TypeError(f"config={config!r} is not a Config of {owner}; take one from `plan(...).config`")


@functools.lru_cache(maxsize=1024)
def choose(problem: Problem, chip: Chip, kernel: str | None = None, config: Any = None) -> Choice:
    if config is not None:
        return _pinned(problem, chip, KERNELS[str(kernel)], config, "it was pinned")
    if tuned := _tuned(problem, chip, kernel):
        return tuned
    return _named(problem, chip, KERNELS[kernel]) if kernel else _default(problem, chip)


def _require_served(kernel: Kernel, problem: Problem, chip: Chip, config: Config | None = None) -> None:
    if reason := refusal(kernel, problem, chip, config):
        raise ValueError(f"{_cannot(kernel, reason)}; `matmul` without `kernel` or `config` picks one that can")


def _cannot(kernel: Kernel, reason: str) -> str:
    return f"kernel={kernel.name!r} cannot serve this call: {reason}"


def _pinned(problem: Problem, chip: Chip, kernel: Kernel, config: Config, reason: str) -> Choice:
    _require_served(kernel, problem, chip, config)
    if misfit := config.misfit(with_one_type(problem), chip):
        raise ValueError(f"config={config} {misfit}")
    return _choice(problem, chip, kernel, config, [reason])


def _tuned(problem: Problem, chip: Chip, name: str | None) -> Choice | None:
    """The stored winner, if it can serve. As a default it must have passed its trial, and keep the bound on memory."""
    if not (chip.tuned and (key := workload(problem)) and (winner := chip.tuned.winners.get(key))):
        return None
    try:
        kernel, why = KERNELS[winner.kernel], f"it was tuned, and is from {chip.tuned.file}"
        choice = _pinned(problem, chip, kernel, restored(kernel.forms, winner.config), why)
    except (KeyError, TypeError, ValueError):  # the first two, for a kernel or Config of another release
        return None
    if name:
        return choice if name == kernel.name else None
    too_large = limits.can_do_without_copies(problem) and limits.copies_too_much(problem, choice.steps)
    return None if too_large or _untried(kernel, chip) else choice


def _named(problem: Problem, chip: Chip, kernel: Kernel) -> Choice:
    """A named kernel makes no copy that it can do without, so that naming one is a way to save memory."""
    _require_served(kernel, problem, chip)
    options = options_of(kernel, problem, chip)
    return _fastest(problem, chip, kernel, [x for x in options if not copied_bytes(x.steps)] or options, [])


def _default(problem: Problem, chip: Chip) -> Choice:
    """The first kernel that serves, unless it needs copies and a later one that needs none should be faster.

    CUDA cores can match tensor cores on float32 and complex numbers, so those always meet the later kernels.
    """
    offered = with_one_type(problem)
    reasons: dict[str, str] = {}  # each said once, by the first kernel to give it
    contenders: list[tuple[Kernel, list[Option]]] = []
    for kernel in _in_order(offered, chip):
        if why := refusal(kernel, problem, chip):
            reasons.setdefault(why, _cannot(kernel, why))
            continue
        if _untried(kernel, chip):
            reasons[kernel.name] = f"kernel={kernel.name!r} has not passed `numbagemm check` here"
            warn_once(
                f"{chip.name} uses a slower kernel, as {kernel.name} has not been checked on it. With that GPU, run "
                f"`numbagemm check` once to test it and make it the default; or pass kernel={kernel.name!r}"
            )
            continue
        options = []
        for option in options_of(kernel, problem, chip, copying=not contenders):
            if why := limits.objection(problem, option.steps, chip):
                reasons.setdefault(why, f"kernel={kernel.name!r} is no default here: {why}")
            else:
                options.append(option)
        if options:
            contenders.append((kernel, options))
            if limits.has_no_rival(problem) or not (offered.is_wide or all(copied_bytes(x.steps) for x in options)):
                break
    contenders.sort(key=lambda contender: contender[1][0].nanoseconds)
    (kernel, options), *slower = contenders
    lost = (f"kernel={other.name!r} should take longer, {_time(x[0].nanoseconds)}" for other, x in slower)
    return _fastest(problem, chip, kernel, options, [*reasons.values(), *lost])


def _untried(kernel: Kernel, chip: Chip) -> bool:
    return kernel.on_trial and kernel.name not in chip.passed


def _in_order(problem: Problem, chip: Chip) -> list[Kernel]:
    """A batch of small matrices is bound by memory, so the simplest kernel with a Config for it goes first."""
    small = [x for x in reversed(KERNELS.values()) if small_batch_config(x, problem, chip)]
    return small + [kernel for kernel in KERNELS.values() if kernel not in small]


def _fastest(problem: Problem, chip: Chip, kernel: Kernel, options: list[Option], reasons: list[str]) -> Choice:
    config, steps, time = options[0]
    gemm = next(step for step in steps if type(step) is Gemm)
    (_, limit, work), parts = gemm.estimate(chip), gemm.problem.k_parts
    if parts > 1:
        work = f"K in {parts} parts and {work}"
    why = f"of {len(options)} Config(s) it should finish first"
    if small_batch_config(kernel, with_one_type(problem), chip):
        why = "the matrices are small, and it has a Config for those"
    return _choice(problem, chip, kernel, config, [*reasons, f"{why}: {_time(time)}, limited by {limit}, with {work}"])


def _time(nanoseconds: float) -> str:
    return f"about {nanoseconds / 1e3:.1f} us at an H100's rates"


def _choice(problem: Problem, chip: Chip, kernel: Kernel, config: Config, reasons: list[str]) -> Choice:
    steps = lower(problem, config, chip)
    launches = [step.launch(chip) for step in steps]
    gemm, launch = [(step, launch) for step, launch in zip(steps, launches, strict=True) if type(step) is Gemm][-1]
    if gemm.problem.fold:
        reasons[-1] = f"the stack folds into {folded(with_one_type(problem))}; {reasons[-1]}"
    return Choice(kernel.name, config, tuple(reasons), steps, launch_list(steps, launches), launch)


class MatmulJob(NamedTuple):
    problem: Problem
    kernel: str | None
    config: Any

    def choice(self, chip: Chip) -> Choice:
        return choose(self.problem, chip, self.kernel, self.config)

    def launches(self, chip: Chip) -> LaunchList:
        return self.choice(chip).launches

    def variants(self, chip: Chip) -> dict[Any, "MatmulJob"]:
        name, own, *_ = self.choice(chip)
        options = ranked(self.problem, candidates(KERNELS[name], folded(with_one_type(self.problem)), chip), chip)
        if len(options) >= MOST_KERNELS:
            options = [option for option in options if option.nanoseconds <= WORTH_TIMING * options[0].nanoseconds]
        return {config: MatmulJob(self.problem, name, config) for config in (own, *(x.config for x in options))}
