"""float64 and complex128 as residues: an exact int8 product for each modulus, behind a guard.

The guard's own product comes first. The tiles that it rejects go to a native kernel, which is otherwise launched to
do nothing. `kernels/auxiliary/residues/` has the other steps, and docs/float64.md the scheme.
"""

from dataclasses import replace
from typing import NamedTuple

from ..collective.interface import Config, OperandNeeds
from ..collective.mma_sync.matrix import unaligned_operands
from ..core.chip import Chip
from ..core.cost import LAUNCH, Estimate, Steps, nanoseconds
from ..core.dtypes import INT32
from ..core.launch import Launch
from ..core.problem import Problem
from ..core.tracing import most
from ..kernels import fp64, simt, sliced
from ..kernels.auxiliary.mirror import Mirror
from ..kernels.auxiliary.residues.guard import Guard, Tally
from ..kernels.auxiliary.residues.layout import Products
from ..kernels.auxiliary.residues.norms import Norms
from ..kernels.auxiliary.residues.planes import Residues
from ..kernels.auxiliary.residues.reconstruction import Reconstruction
from .gemm import Gemm
from .residue_panels import repeated_lines
from .symmetry import each_copy_once, one_operand

LEAST_SHARE = 0.3  # of the tiles that must be rejected to abandon the residues, even where they are named and slower
MOST_WASTE = 0.19  # of the native kernel's time
UNALIGNED = 0.02  # of that time, for each operand that a call with no residues would repack
NEAR_PEAK = 0.8  # the share of their peak that int8 tensor cores reach
IDLE_BLOCK = 170  # an SM's nanoseconds for a native block whose tile has passed
# Blends of a complex number's lesser and greater part. If one operand takes BOTH and the other LESSER, or if each takes
# EVEN, their product is at most the size of the terms in the real part, and at most that in the imaginary part.
BOTH, LESSER, EVEN = (1.0, 1.0), (1.0, 0.0), (1.414, 0.0)


def by_residues(problem: Problem, config: Config, chip: Chip, real_b: bool) -> Steps:
    """The steps for a Problem of one type. With `real_b`, the caller's `b` has no imaginary parts."""
    problem = replace(problem, triangle=problem.symmetric)
    products = Products.of(problem)
    a, b = products.a, products.b
    operands = a.magnitudes, b.magnitudes.transposed, products.magnitudes
    bound = Problem((1, 1, problem.batch_count), a.side, b.side, a.pitch, *operands, INT32, triangle=problem.triangle)
    exact = replace(bound, batch=products.batch, a=a.residues, b=b.residues.transposed, out=products.residues)
    # Past this share of the tiles, the native kernel would be done with all of them sooner.
    share = most(
        1 - a.basis.count * _int8_nanoseconds(products, chip) / _native_nanoseconds(products, chip), LEAST_SHARE
    )
    return (
        *_copies(products, chip, real_b),
        Gemm(bound, config, products.workspace),
        Guard(products),
        Tally(products, share),
        Gemm(replace(exact, moduli=a.basis.moduli, unless=products.abandoned), config),
        Reconstruction(products),
        Native(replace(problem, mask=products.rejected)),
        *([Mirror(problem, chip.has_clusters)] if problem.symmetric else []),
    )


def risks_little(problem: Problem, chip: Chip) -> bool:
    """Whether the steps that run even if the guard rejects every tile add at most MOST_WASTE to the native time."""
    problem = replace(one_operand(problem, OperandNeeds())[0], triangle=problem.symmetric)
    products = Products.of(problem)
    native = _native_nanoseconds(products, chip)
    if MOST_WASTE * native < 8 * LAUNCH:  # which settles most products at once
        return False
    unaligned = unaligned_operands(problem) if chip.rates.dmma and not problem.is_complex else 0
    allowed = (MOST_WASTE - UNALIGNED * unaligned) * native
    copies = nanoseconds(_copies(products, chip, False), chip) * (1 + repeated_lines(problem) / (problem.m + problem.n))
    guard = _int8_nanoseconds(products, chip) + Guard(products).estimate(chip).nanoseconds + 4 * LAUNCH
    return copies + guard <= allowed


def _int8_nanoseconds(products: Products, chip: Chip) -> float:
    """Roughly, of one plane's product."""
    return products.elements * products.problem.k / (NEAR_PEAK * chip.sm_count * (chip.rates.int8 or chip.rates.single))


def _native_nanoseconds(products: Products, chip: Chip) -> float:
    """At the chip's peak."""
    work = products.elements * products.problem.k * products.a.basis.parts**2
    return work / (chip.sm_count * (chip.rates.dmma or chip.rates.double))


def _copies(products: Products, chip: Chip, real_b: bool) -> Steps:
    norms = Norms.of(products.a, chip), Norms.of(products.b, chip)
    blended = zip(norms, _blends(products.problem, real_b), strict=True)
    steps = tuple(step for each, blend in blended for step in (each, Residues(each, blend)))
    return each_copy_once(steps) if products.problem.symmetric else steps


def _blends(problem: Problem, real_b: bool) -> tuple[tuple[float, float], tuple[float, float]]:
    if not problem.is_complex:
        return BOTH, BOTH
    if problem.symmetric:
        return EVEN, EVEN
    return (LESSER, BOTH) if real_b != problem.swapped else (BOTH, LESSER)


class Native(NamedTuple):
    """The Step that computes the tiles of a Problem's mask, with a kernel that needs no copy."""

    problem: Problem
    workspace: None = None

    def configs(self, chip: Chip) -> list[Config]:
        problem = self.problem
        if not chip.rates.dmma:
            return list(simt.CONFIGS)
        general = (sliced.COMPLEX_CONFIGS if problem.is_complex else sliced.REAL_CONFIGS)[0]
        takes_dmma = not (problem.is_complex or fp64.KERNEL.refusal(problem, chip))
        return [replace(general, split=1), *(fp64.CONFIGS if takes_dmma else ())]

    def estimate(self, chip: Chip) -> Estimate:
        """If no tile is rejected."""
        return Estimate(LAUNCH + IDLE_BLOCK * self.problem.tiles(64, 64) / chip.sm_count)

    def launch(self, chip: Chip) -> Launch:
        config = min(self.configs(chip), key=lambda config: config.estimate(self.problem, chip).nanoseconds)
        return Gemm(self.problem, config).launch(chip)
