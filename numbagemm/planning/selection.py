"""Which kernel and Config serve a Problem. Each candidate is lowered to steps, and the estimates of those decide."""

import functools
from typing import Any, NamedTuple

from ..collective.interface import Config
from ..core.chip import Chip
from ..core.cost import Steps, copied_bytes
from ..core.launch import Launch, LaunchList, room
from ..core.problem import Problem
from ..kernels.auxiliary.pairs import paired
from ..kernels.registry import KERNELS
from ..lowering.conversion import with_one_type
from ..lowering.gemm import Gemm
from ..lowering.panels import within_bound
from ..lowering.passes import lower
from .limits import takes_residues
from .offers import Offer, offers_for
from .ranking import Option, as_offered, candidates, estimate, ranked, small_batch_config, with_rounded_rows
from .shortlist import MOST_KERNELS

WORTH_TIMING = 1.5  # times the best estimate


class Choice(NamedTuple):
    kernel: str
    config: Any
    reasons: tuple[str, ...]
    steps: Steps
    launches: LaunchList
    launch: Launch  # of the GEMM kernel; the last, if there are several

    @property
    def why(self) -> str:
        return "; ".join(self.reasons)

    @property
    def copies(self) -> list[str]:
        """Each workspace that a plan lists, and what it is for."""
        return [f"{name} {purpose}" for name, _, purpose in self.launches.workspaces if purpose]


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
    offers, reasons, decided = offers_for(problem, chip, kernel, config)
    if decided:
        return _choice(problem, chip, offers[0].kernel, offers[0].configs[0], [decided])
    rounded = with_rounded_rows(problem)
    contenders = [(x.kernel, ranked(rounded, x.competing(chip), chip)) for x in offers]
    (name, options), *slower = sorted(contenders, key=lambda contender: contender[1][0].nanoseconds)
    lost = (f"kernel={other!r} should take longer, {_time(x[0].nanoseconds)}" for other, x in slower)
    return _choice(problem, chip, name, options[0].config, [*reasons, *lost, _why(problem, chip, name, options)])


def _why(problem: Problem, chip: Chip, kernel: str, options: list[Option]) -> str:
    config, time = options[0]
    *strip, gemm = (step for step in lower(problem, config, chip, chunks=False) if type(step) is Gemm)
    (limit, work), parts = gemm.estimate(chip).explain(), gemm.problem.k_parts
    if parts > 1:
        work = f"K in {parts} parts and {work}"
    if moduli := gemm.problem.moduli:
        work = f"{work}, as int8 residues of {len(moduli)} moduli"
    elif strip and problem.gate:
        work = f"{work}, after the gate's product"
    elif strip:
        work = f"{work}, after a strip of the rest with K in {strip[0].problem.k_parts} part(s)"
    why = f"of {len(options)} Config(s) it should finish first"
    if small_batch_config(KERNELS[kernel], with_one_type(problem), chip):
        why = "the matrices are small, and it has a Config for those"
    return f"{why}: {_time(time)}, limited by {limit}, with {work}"


def _time(nanoseconds: float) -> str:
    return f"an estimated {nanoseconds / 1e3:.1f} us"


def _choice(problem: Problem, chip: Chip, kernel: str, config: Config, reasons: list[str]) -> Choice:
    steps, workspaces, panels = within_bound(problem, config, chip)
    launches = [step.launch(chip) for step in steps]
    gemm, launch = [(step, launch) for step, launch in zip(steps, launches, strict=True) if type(step) is Gemm][-1]
    if as_offered(problem).fold if gemm.problem.moduli else gemm.problem.fold:
        reasons[-1] = f"the stack folds into {as_offered(problem)}; {reasons[-1]}"
    if panels:
        reasons.append(f"it runs in {panels}, which share a workspace of {room(workspaces) / 2**30:.2f} GiB")
    return Choice(
        kernel, config, tuple(reasons), steps, LaunchList.of(*paired(launches), workspaces=workspaces), launch
    )


class MatmulJob(NamedTuple):
    problem: Problem
    kernel: str | None
    config: Any

    def choice(self, chip: Chip) -> Choice:
        return choose(self.problem, chip, self.kernel, self.config)

    def launches(self, chip: Chip) -> LaunchList:
        return self.choice(chip).launches

    def offers(self, chip: Chip) -> tuple[Offer, ...]:
        return offers_for(self.problem, chip, self.kernel, self.config).offers

    def launches_with(self, config: Config, chip: Chip) -> LaunchList:
        """The launches under one of the Configs that are on offer."""
        steps, workspaces, _ = within_bound(self.problem, config, chip)
        return LaunchList.of(*paired(step.launch(chip) for step in steps), workspaces=workspaces)

    def without_copies(self, chip: Chip) -> "MatmulJob | None":
        """The job with no copies, if its named kernel makes them only to be faster, or a default takes residues."""
        choice, whole = self.choice(chip), as_offered(self.problem)
        if self.config or not choice.copies or not (self.kernel or takes_residues(self.problem, choice.config, chip)):
            return None
        names = [self.kernel] if self.kernel else [offer.kernel for offer in self.offers(chip._replace(tuned=None))]
        owners = {config: name for name in names for config in candidates(KERNELS[name], whole, chip)}
        plain = [config for config in owners if not copied_bytes(lower(self.problem, config, chip, chunks=False))]
        if not plain:
            return None
        fastest = ranked(self.problem, plain, chip)[0].config
        return MatmulJob(self.problem, owners[fastest], fastest)

    def variants(self, chip: Chip) -> dict[Any, "MatmulJob"]:
        """The chosen Config, and those that are worth timing against it, of its own kernel or of one that competes."""
        chosen, whole = self.choice(chip), as_offered(self.problem)
        variants = {chosen.config: MatmulJob(self.problem, chosen.kernel, chosen.config)}
        for offer in self.offers(chip):
            if own := offer.kernel == chosen.kernel:
                options = ranked(self.problem, candidates(KERNELS[offer.kernel], whole, chip), chip)
            else:
                options = ranked(self.problem, offer.configs, chip)
            if not own or len(options) > MOST_KERNELS:
                best = options[0].nanoseconds if own else estimate(self.problem, chosen.config, chip)
                options = [option for option in options if option.nanoseconds <= WORTH_TIMING * best]
            variants |= {x.config: MatmulJob(self.problem, offer.kernel, x.config) for x in options}
        return variants
