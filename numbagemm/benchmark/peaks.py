"""A chip's peak rates of arithmetic, and so which products are worth racing on it."""

from dataclasses import replace

from ..core.chip import Chip
from ..tiles.pieces import PRODUCTS
from .metrics import floor
from .workloads import Workload


def peaks(chip: Chip) -> dict[str, float]:
    """Dense operations a second by type, and for the suite `tf32`. What the chip has no units for is left out."""
    rates = chip.rates
    bfloat16 = rates.half if chip.capability >= (8, 0) else 0
    single, double = max(rates.single, bfloat16 / len(PRODUCTS)), max(rates.double, rates.dmma)
    multiply_adds = {
        "float16": rates.half or rates.single,
        "bfloat16": bfloat16,
        "float8_e4m3fn": rates.fp8,
        "int8": rates.int8,
        "tf32": rates.tf32,
        "float32": single,
        "complex64": single,
        "float64": double,
        "complex128": double,
    }
    return {name: 2e9 * chip.sm_count * rate for name, rate in multiply_adds.items() if rate}


def native(work: Workload, chip: Chip) -> Workload | None:
    """`work`, with float16 where the chip lacks bfloat16; or None if it lacks the units for any other type."""
    if ("tf32" if work.suite == "tf32" else work.dtype) in peaks(chip):
        return work
    return replace(work, dtype="float16") if work.dtype == "bfloat16" else None


def least_seconds(work: Workload, chip: Chip) -> float:
    """The floor, with memory at its peak, as it is known before any copy is timed."""
    row = {"suite": work.suite, "dtype": work.dtype, "bytes": work.nbytes, "flop": work.flop}
    return floor(row, {"copy": chip.bandwidth * 1e9, "peaks": peaks(chip)})
