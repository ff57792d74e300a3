"""Which kernel and Config serve a Problem."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from ..collective.group_scheduler import zero_gaps
from ..core.chip import Chip
from ..core.launch import Launch
from ..core.notices import warn_once
from ..core.problem import Problem
from ..kernels import fp64, register_tile, simt, sm75, sm80, sm90, sm100
from ..lowering.chunks import chunked
from ..lowering.folding import folded
from .stored import restored, workload
from .worth import copies_too_much, objection


class KernelModule(Protocol):
    """It may also have `candidates(problem, chip)`: the Configs for tuning to time, in place of all CONFIGS."""

    @property
    def FORMS(self) -> tuple[Any, ...]: ...

    @property
    def CONFIGS(self) -> Sequence[Any]: ...

    def refusal(self, problem: Problem, chip: Chip) -> str | None:
        """Why it cannot serve the problem on this chip."""

    def choose(self, problem: Problem, chip: Chip) -> tuple[Any, str]:
        """The best Config, and the reason for it."""

    def launch(self, problem: Problem, config: Any, chip: Chip) -> Launch: ...


KERNELS: dict[str, KernelModule] = {  # the fastest first
    "wgmma": sm90,
    "tcgen05": sm100,
    "mma": sm80,
    "mma_turing": sm75,
    "register_tile": register_tile,
    "dmma": fp64,
    "simt": simt,
}
ON_TRIAL = frozenset({"tcgen05"})  # they have never met their hardware, so a default must pass `numbagemm check`
FOR_SMALL_BATCHES = {"register_tile": register_tile.is_small_batch, "mma": sm80.is_small_batch}
PINNED = "it was pinned"


class Choice(NamedTuple):
    kernel: str
    config: Any
    reasons: tuple[str, ...]
    launch: Launch


def requested(kernel: Any, config: Any) -> str | None:
    """The kernel that the caller names, or whose Config they pin."""
    if kernel is not None and (not isinstance(kernel, str) or kernel not in KERNELS):
        raise ValueError(f"kernel={kernel!r} is unknown; use None or one of {', '.join(map(repr, KERNELS))}")
    if config is None:
        return kernel
    for name, module in KERNELS.items():
        if isinstance(config, module.FORMS) and kernel in (None, name):
            return name
    owner = f"the {kernel} kernel" if kernel else "any kernel"
    raise TypeError(f"config={config!r} is not a Config of {owner}; take one from `plan(...).config`")


@functools.lru_cache(maxsize=1024)
def choose(problem: Problem, chip: Chip, kernel: str | None = None, config: Any = None) -> Choice:
    if config is None and (tuned := _tuned(problem, chip, kernel)):
        return tuned
    refusals: dict[str, str] = {}  # each said once, by the first kernel to give it
    for name in [kernel] if kernel else _in_order(problem, chip):
        module = KERNELS[name]
        shaped = _shaped(problem, module, chip, config)
        if refusal := module.refusal(shaped, chip):
            refusals.setdefault(refusal, f"kernel={name!r} cannot serve this call: {refusal}")
            continue
        if not kernel and name in ON_TRIAL - chip.passed:
            refusals[name] = f"kernel={name!r} has not passed `numbagemm check` here"
            warn_once(
                f"{chip.name} uses a slower kernel, as {name} has not been checked on it. With that GPU, run "
                f"`numbagemm check` once to test it and make it the default; or pass kernel={name!r}"
            )
            continue
        chosen, reason = (config, PINNED) if config else module.choose(shaped, chip)
        launch = module.launch(shaped, chosen, chip)
        if not kernel and module is not simt and (why := objection(shaped, launch, chip)):
            refusals.setdefault(why, why)
            continue
        launch = chunked(shaped, launch, functools.partial(module.launch, config=chosen, chip=chip))
        if shaped.fold:
            reason = f"the stack folds into {shaped}; {reason}"
        if problem.zeroes_gaps:
            launch = replace(launch, before=(zero_gaps(problem, chip), *launch.before))
        return Choice(name, chosen, (*refusals.values(), reason), launch)
    raise ValueError(f"{refusals.popitem()[1]}; `matmul` without `kernel` or `config` picks one that can")


def _in_order(problem: Problem, chip: Chip) -> list[str]:
    """A stack of small 16-bit matrices is bound by memory, and would leave most of a large tile empty."""
    whole = folded(problem)
    first = [name for name, is_small in FOR_SMALL_BATCHES.items() if problem.in_halves and is_small(whole, chip)]
    return list(dict.fromkeys([*first, *KERNELS]))


def _tuned(problem: Problem, chip: Chip, kernel: str | None) -> Choice | None:
    """The stored winner, if it can serve. As a default it must have passed its trial, and keep the bound on memory."""
    if not (chip.tuned and (key := workload(problem)) and (winner := chip.tuned.winners.get(key))):
        return None
    if kernel not in (None, winner.kernel) or (not kernel and winner.kernel in ON_TRIAL - chip.passed):
        return None
    try:
        choice = choose(problem, chip, winner.kernel, restored(KERNELS[winner.kernel].FORMS, winner.config))
    except (KeyError, TypeError, ValueError):  # the first two, for a kernel or Config of another release
        return None
    if not kernel and problem.is_wide and copies_too_much(problem, choice.launch):
        return None
    why = f"it was tuned, and is from {chip.tuned.file}"
    return choice._replace(reasons=tuple(reason.replace(PINNED, why) for reason in choice.reasons))


def _shaped(problem: Problem, module: KernelModule, chip: Chip, config: Any) -> Problem:
    """Folded, if the kernel takes it so and is the faster for it."""
    whole = folded(problem)
    if not whole.fold or module.refusal(whole, chip) or (module is fp64 and fp64.keeps_batch(problem, chip, config)):
        return problem
    return whole


class MatmulJob(NamedTuple):
    """The Job of a product."""

    problem: Problem
    kernel: str | None
    config: Any

    def choice(self, chip: Chip) -> Choice:
        return choose(self.problem, chip, self.kernel, self.config)

    def launch(self, chip: Chip) -> Launch:
        return self.choice(chip).launch

    def variants(self, chip: Chip) -> dict[Any, "MatmulJob"]:
        kernel, own, *_ = self.choice(chip)
        module = KERNELS[kernel]
        configs = module.CONFIGS
        if hasattr(module, "candidates"):
            configs = module.candidates(_shaped(self.problem, module, chip, None), chip)
        variants = {config: MatmulJob(self.problem, kernel, config) for config in (own, *configs)}
        return {config: variant for config, variant in variants.items() if variant._fits(chip)}

    def _fits(self, chip: Chip) -> bool:
        with contextlib.suppress(ValueError):
            return bool(self.launch(chip))
        return False
