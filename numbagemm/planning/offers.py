"""The kernels and Configs among which a Problem's estimates decide. Finding them takes no estimate."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..collective.interface import Config, Kernel
from ..core.chip import Chip
from ..core.cost import Steps, copied_bytes
from ..core.notices import warn_once
from ..core.problem import Problem
from ..kernels.registry import KERNELS
from ..lowering.conversion import with_one_type
from ..lowering.folding import folded
from ..lowering.passes import prepared
from . import limits
from .ranking import as_offered, candidates, refusal, small_batch_config
from .shortlist import Shortlist, Weight, shortlist, weight_of
from .stored import restored, workload


class Offer(NamedTuple):
    """The Configs of one kernel that may serve. If there is a `weight`, only those on its shortlist compete."""

    kernel: str
    configs: tuple[Config, ...]
    weight: Weight | None = None

    def competing(self, chip: Chip) -> tuple[Config, ...]:
        return self.among(shortlist(self.weight, chip)) if self.weight else self.configs

    def among(self, places: Shortlist) -> tuple[Config, ...]:
        listed = [self.weight.configs[place] for place in places] if self.weight else []
        return tuple(config for config in listed if config in self.configs) or self.configs


class Offers(NamedTuple):
    offers: tuple[Offer, ...]
    reasons: tuple[str, ...] = ()  # why other kernels are not among them
    decided: str = ""  # why there is no more than one Config, if it was pinned or tuned


def offers_for(problem: Problem, chip: Chip, kernel: str | None, config: Config | None) -> Offers:
    if config is not None:
        return _pinned(problem, chip, KERNELS[str(kernel)], config, "it was pinned")
    if tuned := _tuned(problem, chip, kernel):
        return tuned
    return _named(problem, chip, KERNELS[kernel]) if kernel else _default(problem, chip)


def _require_served(kernel: Kernel, problem: Problem, chip: Chip) -> None:
    if reason := refusal(kernel, problem, chip):
        raise ValueError(f"{_cannot(kernel, reason)}; `matmul` without `kernel` or `config` picks one that can")


def _cannot(kernel: Kernel, reason: str) -> str:
    return f"kernel={kernel.name!r} cannot serve this call: {reason}"


def _pinned(problem: Problem, chip: Chip, kernel: Kernel, config: Config, reason: str) -> Offers:
    _require_served(kernel, problem, chip)
    if misfit := config.misfit(with_one_type(problem), chip):
        raise ValueError(f"config={config} {misfit}")
    return Offers((Offer(kernel.name, (config,)),), decided=reason)


def _tuned(problem: Problem, chip: Chip, name: str | None) -> Offers | None:
    """The stored winner, if it can serve. As a default it must have passed its trial, and keep the bound on memory."""
    if not (chip.tuned and chip.tuned.winners and (key := workload(problem))):
        return None
    # Traced sizes can be compared, but not hashed.
    if not (winner := next((winner for each, winner in chip.tuned.winners.items() if each == key), None)):
        return None
    try:
        kernel = KERNELS[winner.kernel]
        config = restored(kernel.forms, winner.config)
        offers = _pinned(problem, chip, kernel, config, f"it was tuned, and is from {chip.tuned.file}")
    except (KeyError, TypeError, ValueError):  # the first two, for a kernel or Config of another release
        return None
    if name:
        return offers if name == kernel.name else None
    too_costly = limits.can_do_without_copies(problem) and limits.costs_too_much(problem, config, chip)
    return None if too_costly or _untried(kernel, chip) else offers


def _named(problem: Problem, chip: Chip, kernel: Kernel) -> Offers:
    _require_served(kernel, problem, chip)
    return Offers((_ways(kernel, problem, chip)[0],))


def _default(problem: Problem, chip: Chip) -> Offers:
    """The first kernel that serves, and the specialists that compete with it.

    If that kernel needs copies, the later ones that need none compete too, unless a specialist suits any size. CUDA
    cores can match tensor cores on float32 and complex numbers, so those count as needing copies. float64 as
    residues competes as a specialist does.
    """
    offered = with_one_type(problem)
    specialists = list(_specialists(problem, chip))
    general = [KERNELS[offer.kernel].suits_any_size for offer in specialists]
    reasons: dict[str, str] = {}  # each said once, by the first kernel to give it
    offers: list[Offer] = []
    for kernel in _serving(_in_order(offered, chip, not all(general)), problem, chip, reasons):
        (offer, ways), copies = _ways(kernel, problem, chip), {}
        for config, lowered, steps in ways:
            if (copying := bool(copied_bytes(steps))) and offers:
                continue
            if why := limits.objection(problem, config, lowered, steps, chip):
                reasons.setdefault(why, f"kernel={kernel.name!r} is no default here: {why}")
            else:
                copies[config] = copying
        if copies:
            offers.append(offer._replace(configs=tuple(copies)))
            if limits.has_no_rival(problem) or not (offered.is_wide or all(copies.values())):
                break
        if any(general):
            break
    if offered.in_doubles and limits.suits_residues(problem, chip):
        kernels = _serving((x for x in KERNELS.values() if x.takes_residues), problem, chip, reasons)
        specialists += [_ways(kernel, problem, chip)[0] for kernel in itertools.islice(kernels, 1)]
    elif offered.in_doubles:
        reasons["residues"] = "int8 residues would not pay"
    return Offers((*offers, *specialists), tuple(reasons.values()))


def _serving(kernels: Iterable[Kernel], problem: Problem, chip: Chip, reasons: dict[str, str]) -> Iterator[Kernel]:
    """Those that serve and may be a default. It adds to `reasons` why each of the others does not."""
    for kernel in kernels:
        if why := refusal(kernel, problem, chip):
            reasons.setdefault(why, _cannot(kernel, why))
        elif _untried(kernel, chip):
            reasons[kernel.name] = f"kernel={kernel.name!r} has not passed `numbagemm check` here"
            warn_once(
                f"{chip.name} uses a slower kernel, as {kernel.name} has not been checked on it. With that GPU, run "
                f"`numbagemm check` once to test it and make it the default; or pass kernel={kernel.name!r}"
            )
        else:
            yield kernel


def _specialists(problem: Problem, chip: Chip) -> Iterator[Offer]:
    for kernel in KERNELS.values():
        if competes(kernel, problem, chip):
            offer, ways = _ways(kernel, problem, chip)
            if not any(limits.objection(problem, *way, chip) for way in ways):
                yield offer


def competes(kernel: Kernel, problem: Problem, chip: Chip) -> bool:
    """Whether the kernel is a specialist in such products."""
    return bool(kernel.competes and kernel.competes(as_offered(problem), chip) and not refusal(kernel, problem, chip))


def _ways(kernel: Kernel, problem: Problem, chip: Chip) -> tuple[Offer, list[tuple[Config, Problem, Steps]]]:
    """All that the kernel offers; and for each Config, the Problem that it gets and the steps that make that."""
    offered = with_one_type(problem)
    if small := small_batch_config(kernel, offered, chip):
        offer = Offer(kernel.name, (small,))
    else:
        whole = folded(offered)
        offer = Offer(kernel.name, tuple(candidates(kernel, whole, chip)), weight_of(kernel, whole, chip))
    needs = [config.needs(offered, chip).operands for config in offer.configs]
    results = {each: prepared(problem, each) for each in dict.fromkeys(needs)}
    return offer, [(config, *results[each]) for config, each in zip(offer.configs, needs, strict=True)]


def _untried(kernel: Kernel, chip: Chip) -> bool:
    return kernel.on_trial and kernel.name not in chip.passed


def _in_order(problem: Problem, chip: Chip, specialised: bool) -> list[Kernel]:
    """A batch of small matrices is bound by memory, so the simplest kernel with a Config for it goes first.

    If the product is `specialised`, `stack` or `gemv` has taken that kernel's place.
    """
    small = [x for x in reversed(KERNELS.values()) if not specialised and small_batch_config(x, problem, chip)]
    others = (
        x for x in KERNELS.values() if not (x in small or x.competes or (x.takes_residues and problem.in_doubles))
    )
    return [*small, *others]
