"""float64 and complex128 as residues: an exact int8 product for each modulus, behind a guard.

The guard's own product comes first. The tiles that it rejects go to a native kernel, which is otherwise launched to
do nothing. `kernels/auxiliary/residues/` has the other steps, and docs/float64.md the scheme.
"""

import functools
from dataclasses import replace
from typing import NamedTuple

from ..collective.interface import Config
from ..core.chip import Chip
from ..core.cost import LAUNCH, Estimate, Steps, nanoseconds
from ..core.dtypes import INT32
from ..core.launch import Launch
from ..core.problem import Problem
from ..core.tracing import least, most
from ..kernels import fp64, simt, sliced
from ..kernels.auxiliary.mirror import Mirror
from ..kernels.auxiliary.residues.guard import Guard, Tally
from ..kernels.auxiliary.residues.layout import Products
from ..kernels.auxiliary.residues.norms import Norms
from ..kernels.auxiliary.residues.planes import Residues
from ..kernels.auxiliary.residues.reconstruction import Reconstruction
from .gemm import Gemm
from .symmetry import each_copy_once

LEAST_SHARE = 0.3  # of the tiles that must be rejected to abandon the residues, even where they are named and slower
NEAR_PEAK = 0.8  # the share of their peak that int8 tensor cores reach
IDLE_BLOCK = 300  # an SM's nanoseconds for a native block whose tile has passed
# Blends of a complex number's lesser and greater part. If one operand takes BOTH and the other LESSER, or if each takes
# EVEN, their product is at most the size of the terms in the real part, and at most that in the imaginary part.
BOTH, LESSER, EVEN = (1.0, 1.0), (1.0, 0.0), (1.414, 0.0)


def by_residues(problem: Problem, config: Config, chip: Chip, real: str | None) -> Steps:
    """The steps for a Problem of one type. `real` names an operand that was real, and so has no lesser parts."""
    problem = replace(problem, triangle=problem.symmetric)
    products = Products.of(problem)
    a, b = products.a, products.b
    operands = a.magnitudes, b.magnitudes.transposed, products.magnitudes
    bound = Problem((1, 1, problem.batch_count), a.side, b.side, a.pitch, *operands, INT32, triangle=problem.triangle)
    exact = replace(bound, batch=products.batch, a=a.residues, b=b.residues.transposed, out=products.residues)
    rest = Gemm(replace(exact, moduli=a.basis.moduli, unless=products.abandoned), config), Reconstruction(products)
    native = Native(replace(problem, mask=products.rejected))
    share = most(1 - nanoseconds(rest, chip) / native.whole_nanoseconds(chip), LEAST_SHARE)
    return (
        *_copies(products, chip, real),
        Gemm(bound, config, products.workspace),
        Guard(products),
        Tally(products, share),
        *rest,
        native,
        *([Mirror(problem, chip.has_clusters)] if problem.symmetric else []),
    )


def wasted_nanoseconds(problem: Problem, chip: Chip) -> float:
    """About the time of the steps that run even if the guard rejects every tile, with any Config."""
    products = Products.of(replace(problem, triangle=problem.symmetric))
    magnitudes = products.elements * products.a.pitch / (NEAR_PEAK * chip.rates.int8 * chip.sm_count)
    return nanoseconds((*_copies(products, chip, None), Guard(products)), chip) + magnitudes + 4 * LAUNCH


def _copies(products: Products, chip: Chip, real: str | None) -> Steps:
    norms = Norms.of(products.a, chip), Norms.of(products.b, chip)
    blended = zip(norms, _blends(products.problem, real), strict=True)
    steps = tuple(step for each, blend in blended for step in (each, Residues(each, blend)))
    return each_copy_once(steps) if products.problem.symmetric else steps


def _blends(problem: Problem, real: str | None) -> tuple[tuple[float, float], tuple[float, float]]:
    if not problem.is_complex:
        return BOTH, BOTH
    if problem.symmetric:
        return EVEN, EVEN
    return (LESSER, BOTH) if real and problem.b.name.startswith(real) else (BOTH, LESSER)


class Native(NamedTuple):
    """The Step that computes the tiles of a Problem's mask, with a kernel that needs no copy."""

    problem: Problem
    workspace: None = None

    def configs(self, chip: Chip) -> list[Config]:
        problem = self.problem
        if not chip.rates.dmma:
            return list(simt.CONFIGS)
        general = (sliced.COMPLEX_CONFIGS if problem.is_complex else sliced.REAL_CONFIGS)[0]
        dmma = not (problem.is_complex or fp64.KERNEL.refusal(problem, chip))
        return [replace(general, split=1), *fp64.CONFIGS[: 2 * dmma]]

    def whole_nanoseconds(self, chip: Chip) -> float:
        """If every tile is rejected."""
        return functools.reduce(least, [x.estimate(self.problem, chip).nanoseconds for x in self.configs(chip)])

    def estimate(self, chip: Chip) -> Estimate:
        """If none is."""
        return Estimate(LAUNCH + IDLE_BLOCK * self.problem.tiles(64, 64) / chip.sm_count)

    def launch(self, chip: Chip) -> Launch:
        config = min(self.configs(chip), key=lambda config: config.estimate(self.problem, chip).nanoseconds)
        return Gemm(self.problem, config).launch(chip)
