"""The figures that are read from a row of results."""

from itertools import groupby
from typing import Any

OURS, RIVALS, TRITON = "numbagemm", ("cublas", "cublaslt"), "triton"
RIVAL = "rival"  # the library's own product, in a race of host times or of whole programs
PLAIN = "plain"  # our product with no epilogue, in a race of fused products
GENERAL, SYRK = "general", "SYRK"  # our `x @ y.T`, and cuBLAS's `x @ x.T`, in a race of symmetric products
LAUNCH_SECONDS = 2e-6  # which a limit adds to the floor
STALL_SECONDS = 0.25  # a request that takes this much longer cold than warm has stalled
ERRORS = {"norm": "In norm", "worst": "Worst element, over |a| @ |b|"}
Row = dict[str, Any]


def seconds(row: Row, mode: str = "burst", name: str | None = None) -> float:
    """The time of the contender `name`, or by default of the faster of cuBLAS and cuBLASLt."""
    return min(row["times"][each][mode] for each in ([name] if name else row["times"].keys() & RIVALS))


def speed(row: Row, mode: str = "burst", name: str = OURS) -> float:
    """The time of the faster of cuBLAS and cuBLASLt, over that of the contender `name`."""
    return seconds(row, mode) / seconds(row, mode, name)


def floor(row: Row, results: Row) -> float:
    """The seconds to move each array once at the speed of a copy, or for the arithmetic at its peak, if longer."""
    peaks = results["peaks"]  # by suite, or by type if a suite has several
    return max(row["bytes"] / results["copy"], row["flop"] / (peaks.get(row["suite"]) or peaks[row["dtype"]]))


def limit(row: Row, results: Row) -> float:
    """The speed of a product that takes only its floor and a launch."""
    return seconds(row) / (floor(row, results) + LAUNCH_SECONDS)


def stalled(program: Row) -> float:
    """The seconds by which a program's first requests took longer than the same requests once warm."""
    return max(0.0, sum(program["cold"]) - sum(program["again"]))


def last_stall(program: Row) -> int:
    """The number, from 1, of the last of a program's first requests that stalled, or 0 if none did."""
    times = enumerate(zip(program["cold"], program["again"], strict=True), 1)
    return max((number for number, (cold, again) in times if cold - again > STALL_SECONDS), default=0)


def microseconds(row: Row, name: str | None = None) -> str:
    return f"{seconds(row, name=name) * 1e6:.1f}"


def tflops(row: Row, name: str | None = None) -> str:
    return f"{row['flop'] / seconds(row, name=name) / 1e12:.0f}"


def shape(row: Row) -> str:
    sizes = f"{row['m']}x{row['n']}x{row['k']}"
    return f"{row['batch']} of {sizes}" if row["batch"] > 1 else sizes


def grouped(rows: list[Row], key: str = "suite") -> dict[str, list[Row]]:
    return {value: list(group) for value, group in groupby(rows, lambda row: row[key])}


def line(row: Row) -> str:
    """The line of progress that a run prints for one row."""
    speeds = [f"{mode} {speed(row, mode):.3f}" for mode in ("burst", "sustained") if mode in row["times"].get(OURS, ())]
    times = ", ".join(f"{name} {microseconds(row, name)}" for name in row["times"])
    configs = dict.fromkeys(row[key] for key in ("kernel", "config", "tuned config") if key in row)
    return "  ".join(
        [f"{row['suite']:<12} {shape(row):<20} {row['dtype']} {row['layout']}", *speeds, f"{times} us", *configs]
    )
