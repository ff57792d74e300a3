"""What the benchmark scripts share: their command line, and how they save and show results."""

import argparse
import contextlib
import json
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from numbagemm.benchmark.records import save

from . import metrics
from .tables import PROGRESS, tables

ROUGH = "take fewer bursts and shorter rests, for results that cannot be published"
DRAWN = "_drawn"  # ends the name of a run of drawn shapes, which shares the plot of the run with no such ending

Job = Callable[[], metrics.Row]
"""Measures one row."""


def parse(
    parser: argparse.ArgumentParser, parts: tuple[str, ...], optional: tuple[str, ...] = ()
) -> argparse.Namespace:
    """Add `parts`, `--json` and `--commit` to `parser`, and parse. An `optional` part runs only if it is named."""
    default = f"all but {' and '.join(optional)}" if optional else "all"
    parser.add_argument(
        "parts", nargs="*", metavar="part", help=f"of {', '.join(parts + optional)} (default: {default})"
    )
    parser.add_argument(
        "--json", type=Path, default=Path("results.json"), help="the results file; a plot goes beside it"
    )
    parser.add_argument("--commit", help="the commit to record, where git cannot tell")
    arguments = parser.parse_args()
    arguments.parts = arguments.parts or parts
    if unknown := set(arguments.parts) - {*parts, *optional}:
        parser.error(f"unknown part {unknown.pop()}; use any of {', '.join(parts + optional)}")
    return arguments


def collect(results: dict[str, Any], rows: Iterable[metrics.Row], section: str, path: Path) -> None:
    """Adds, saves and prints each row as it comes, so that a run that is cut short loses one row at most."""
    for row in rows:
        results.setdefault(section, []).append(row)
        save(results, path)
        print(_line(row, section), flush=True)


def attempt(results: dict[str, Any], jobs: Iterable[Job], section: str, path: Path) -> None:
    """Collects each job's row. A job that fails costs only its own row, and `publish` then fails the run."""

    @contextlib.contextmanager
    def noting_failure() -> Iterator[None]:
        try:
            yield
        except Exception as failure:
            traceback.print_exc()
            results.setdefault("failures", []).append(f"{section}: {failure!r}")

    with noting_failure():  # of what sets up the jobs
        for job in jobs:
            with noting_failure():
                collect(results, [job()], section, path)


def publish(results: dict[str, Any], path: Path) -> None:
    save(results, path)
    show(path)
    if failures := results.get("failures"):
        sys.exit("\n".join(["the run failed:", *failures]))


def show(path: Path, page: Path | None = None) -> None:
    """Print the tables of a results file, or write each between its markers in `page`. A plot goes beside `path`."""
    results = _read(path)
    if page and (flaws := results.keys() & {"rough", "failures"}):
        sys.exit(f"{path} records {flaws.pop()!r}, and cannot be published; publish a full run that passed")
    if results.keys() & {"shapes", "drawn", "accuracy", "float64 errors"} and "rough" not in results:
        _plot(results, path)
    if not page:
        print(*tables(results).values(), sep="\n\n")
        return
    text = page.read_text(encoding="utf-8")
    for name, content in tables(results).items():
        text = re.sub(rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", rf"\g<1>{content}\n\2", text)
    page.write_text(text, encoding="utf-8")


def _plot(results: dict[str, Any], path: Path) -> None:
    from . import plots  # imported late, as only plots need Matplotlib

    if "accuracy" in results:
        plots.accuracy(results, path.with_suffix(".png"))
        return
    if "float64 errors" in results:
        plots.float64_errors(results, path.with_suffix(".png"))
        return
    fixed = path.with_stem(path.stem.removesuffix(DRAWN))
    runs = [_read(each) for each in (fixed, fixed.with_stem(fixed.stem + DRAWN)) if each.exists()]
    plots.suites([run for run in runs if "rough" not in run], fixed.with_suffix(".png"))


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text(encoding="utf-8"))


def _line(row: metrics.Row, section: str) -> str:
    if section not in PROGRESS:
        return metrics.line(row)
    return "; ".join(f"{key}: {cell}" for key, cell in PROGRESS[section](row).items() if cell)
