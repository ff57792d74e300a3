"""Tables and a plot from a benchmark's JSON. Needs no GPU.

python bench/report.py results.json [--into docs/performance.md]
"""

import argparse
import json
import re
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any

OURS, RIVALS = "numbagemm", ("cublas", "cublaslt")
ERRORS = {"norm": "In norm", "worst": "Worst element, over |a| @ |b|"}
Row = dict[str, Any]


def seconds(row: Row, mode: str = "burst", name: str | None = None) -> float:
    """A contender's time, by default the faster rival's."""
    return min(row["times"][each][mode] for each in ([name] if name else row["times"].keys() & RIVALS))


def speed(row: Row, mode: str = "burst") -> float:
    return seconds(row, mode) / seconds(row, mode, OURS)


def tflops(row: Row, name: str | None = None) -> str:
    return f"{row['flop'] / seconds(row, name=name) / 1e12:.0f}"


def shape(row: Row) -> str:
    return f"{row['batch']} of " * (row["batch"] > 1) + f"{row['m']}x{row['n']}x{row['k']}"


def grouped(rows: list[Row], key: str = "suite") -> dict[str, list[Row]]:
    return {value: list(group) for value, group in groupby(rows, lambda row: row[key])}


def table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)


def tables(results: Row) -> dict[str, str]:
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    title = results.get("title", "run")
    made = {
        title: f"{results['card']}, driver {results['driver']}, commit {results['commit']}; {versions}. "
        f"cuBLAS reached {results['health']:.0f} TFLOP/s in the health check."
        + (f" A copy moved {results['copy'] / 1e9:.0f} GB/s." if "copy" in results else "")
    }
    if "shapes" in results:
        made["suites"] = _summary(results["shapes"])
        made["shapes"] = table(
            ["Suite", "Name", "Type", "MxNxK", "Ours, us", "Ours, TFLOP/s", "cuBLAS, TFLOP/s", "Speed"],
            (
                [
                    *(row["suite"], row["name"], f"{row['dtype']} {row['layout']}", shape(row)),
                    *(f"{seconds(row, name=OURS) * 1e6:.1f}", tflops(row, OURS), tflops(row), f"{speed(row):.2f}"),
                ]
                for row in results["shapes"]
            ),
        )
    if rows := results.get("float64"):
        made |= {"float64 suites": _summary(rows), "float64 shapes": _float64(rows, results["copy"])}
    if rows := results.get("float32"):
        made |= {"float32 suites": _summary(rows), "float32 shapes": _float32(rows)}
    if "copying call" in results:
        made["float32 host"] = (
            f"A repeated `matmul(a, b, out)` that makes pieces costs the host {results['copying call'] * 1e6:.0f} us. "
            f"The first at 4096³ takes {results['first float32 call']['empty cache']:.1f} s with an empty cache."
        )
    if rows := results.get("accuracy"):
        made["accuracy"] = _accuracy(rows)
    if rows := results.get("operators"):
        made["operators"] = _operators(rows, results["copy"])
    if rows := results.get("bytes"):
        made |= {"8-bit suites": _summary(rows), "8-bit shapes": _against_rivals(rows)}
    for section in "fused", "reference":
        if rows := results.get(section):
            made[section] = _against_rivals(rows)
    if rows := results.get("passes"):
        shares = (f"{row['bytes'] / seconds(row, name=OURS) / results['copy']:.0%}" for row in rows)
        cells = ([row["name"], f"{seconds(row, name=OURS) * 1e6:.1f}", x] for row, x in zip(rows, shares, strict=True))
        made["passes"] = table(["Pass", "us", "Of a copy"], cells)
    if ladder := results.get("ladder"):
        steps = [name for name in ladder[0]["times"] if name not in RIVALS]
        made["ladder"] = table(
            ["Step", *(f"{shape(row)}, TFLOP/s" for row in ladder)],
            ([name or "cuBLAS", *(tflops(row, name) for row in ladder)] for name in (*steps, None)),
        )
    for section in "mma", "turing", "attention":
        if rows := results.get(section):
            made[section] = _side_by_side(rows)
    if runs := results.get("training"):
        windows = slice(10), slice(90, 100), slice(190, 200)
        made["training"] = table(
            ["`linear` of", "Step, ms", *(f"Loss, steps {(x.start or 0) + 1} to {x.stop}" for x in windows)],
            (
                [name, f"{run['seconds'] * 1e3:.1f}", *(f"{fmean(run['losses'][x]):.4f}" for x in windows)]
                for name, run in runs.items()
            ),
        )
    if "first call" in results:
        rows = [[name, f"{time * 1e6:.1f} us"] for name, time in results["repeated call"].items()]
        rows += [[f"First call, {state}", f"{time:.2f} s"] for state, time in results["first call"].items()]
        made["overheads"] = table(["Call", "Host time"], rows)
    return made


def _summary(shapes: list[Row]) -> str:
    summary = []
    for suite, rows in grouped(shapes).items():
        for mode in "burst", "sustained":
            if speeds := [speed(row, mode) for row in rows if mode in row["times"][OURS]]:
                figures = geometric_mean(speeds), min(speeds), max(speeds)
                summary.append([suite, mode, len(speeds), *(f"{figure:.3f}" for figure in figures)])
    return table(["Suite", "Mode", "Shapes", "Speed", "Worst", "Best"], summary)


def _against_rivals(rows: list[Row]) -> str:
    def cells(row: Row) -> list[str]:
        name = min(row["times"].keys() - {OURS}, key=lambda each: seconds(row, name=each))
        ours, theirs = seconds(row, name=OURS), seconds(row, name=name)
        rival = row.get("rival", name)
        return [
            row["name"],
            row["dtype"],
            shape(row),
            f"{ours * 1e6:.1f}",
            tflops(row, OURS),
            rival,
            tflops(row, name),
            f"{theirs / ours:.2f}",
        ]

    return table(["Name", "Type", "MxNxK", "us", "TFLOP/s", "Rival", "Its TFLOP/s", "Speed"], map(cells, rows))


def _float64(rows: list[Row], copy: float) -> str:
    def cells(row: Row) -> list[str]:
        time, m, n, k = seconds(row, name=OURS), row["m"], row["n"], row["k"]
        share = 8 * row["batch"] * (m * k + k * n + m * n) / time / copy
        rates = f"{time * 1e6:.1f}", f"{row['flop'] / time / 1e12:.1f}", f"{share:.0%}"
        return [row["name"], row["layout"], shape(row), *rates, f"{seconds(row) * 1e6:.1f}", f"{speed(row):.2f}"]

    return table(["Name", "Layout", "MxNxK", "us", "TFLOP/s", "Of a copy", "cuBLAS, us", "Speed"], map(cells, rows))


def _float32(rows: list[Row]) -> str:
    def cells(row: Row) -> list[str]:
        ours = f"`{row['kernel']}`", f"{seconds(row, name=OURS) * 1e6:.1f}", tflops(row, OURS)
        by_mma = f"{seconds(row) / seconds(row, name='mma'):.2f}" if "mma" in row["times"] else ""
        return [row["suite"], f"{row['dtype']} {row['layout']}", shape(row), *ours, f"{speed(row):.2f}", by_mma]

    return table(["Suite", "Type", "MxNxK", "Kernel", "us", "TFLOP/s", "Speed", "With `mma`"], map(cells, rows))


def _accuracy(rows: list[Row]) -> str:
    """Each contender's largest errors, and in how many cases both are within 1.1 times SGEMM's or 2 epsilons."""

    def cell(cases: list[Row], name: str) -> str:
        return " / ".join(f"{max(row['errors'][name][kind] for row in cases):.1f}" for kind in ERRORS)

    def matches(row: Row, name: str) -> bool:
        return all(row["errors"][name][kind] <= max(1.1 * row["errors"]["SGEMM"][kind], 2) for kind in ERRORS)

    data = grouped(rows, "data")
    return table(
        ["", *data, "As good as SGEMM"],
        (
            [
                name,
                *(cell(cases, name) for cases in data.values()),
                f"{sum(matches(x, name) for x in rows)} of {len(rows)}",
            ]
            for name in rows[0]["errors"]
        ),
    )


def _operators(rows: list[Row], copy: float) -> str:
    """For each order, the share of a copy's bandwidth, and PyTorch's time over ours."""

    def cell(row: Row) -> str:
        time = seconds(row, name=OURS)
        return f"{row['bytes'] / time / copy:.0%}, {seconds(row, name='PyTorch') / time:.1f}x"

    orders = dict.fromkeys(f"n = {row['n']}" for row in rows)
    return table(["Operator", *orders], ([name, *map(cell, each)] for name, each in grouped(rows, "name").items()))


def _side_by_side(rows: list[Row]) -> str:
    """The TFLOP/s of each contender, the faster of the two rivals standing for both."""
    names = dict.fromkeys(None if name in RIVALS else name for row in rows for name in row["times"])
    return table(
        ["TFLOP/s", *(name or "cuBLAS" for name in names)],
        ([row["name"], *(tflops(row, x) if (x or RIVALS[0]) in row["times"] else "" for x in names)] for row in rows),
    )


def plot(results: Row, path: Path) -> None:
    from matplotlib.figure import Figure

    rows = results["shapes"]
    figure = Figure(figsize=(8, 1.2 + 0.17 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for suite in grouped(rows):
        places = [i for i, row in enumerate(rows) if row["suite"] == suite]
        axes.bar_label(axes.barh(places, [speed(rows[i]) for i in places], label=suite), fmt="%.2f", size=7, padding=2)
    axes.set_yticks(range(len(rows)), [f"{shape(row)} {row['layout']}" for row in rows], size=7)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(ylim=(len(rows), -1), xlabel="cuBLAS's time over ours (right of the line is faster)")
    axes.set_title(f"numbagemm against cuBLAS on {results['card']}")
    figure.legend(loc="outside right upper")
    figure.savefig(path, dpi=110)


def plot_accuracy(results: Row, path: Path) -> None:
    from matplotlib.figure import Figure

    sides = sorted({row["side"] for row in results["accuracy"]})
    data = grouped([row for row in results["accuracy"] if row["side"] == sides[len(sides) // 2]], "data")
    lines = {"full": "C0o-", "SGEMM": "C1.--", "fast": "C2o-", "cuBLAS TF32": "C3.--"}
    figure = Figure(figsize=(12, 6), layout="constrained")
    for (kind, label), panels in zip(ERRORS.items(), figure.subplots(2, len(data), sharex=True), strict=True):
        for (title, rows), axes in zip(data.items(), panels, strict=True):
            for name, style in lines.items():
                axes.loglog([x["k"] for x in rows], [x["errors"][name][kind] for x in rows], style, label=name, ms=4)
            axes.set(**{"title": title} if kind == "norm" else {"xlabel": "K"})
        panels[0].set_ylabel(label)
    side = sides[len(sides) // 2]
    figure.suptitle(f"Error against float64, in float32 epsilons, of a {side} x {side} result on {results['card']}")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(lines))
    figure.savefig(path, dpi=90)


def show(path: Path, page: Path | None = None) -> None:
    """Print the tables and plot beside `path`; or put each table between its markers in `page`."""
    results = json.loads(path.read_text(encoding="utf-8"))
    if "shapes" in results:
        plot(results, path.with_suffix(".png"))
    if "accuracy" in results:
        plot_accuracy(results, path.with_suffix(".png"))
    if not page:
        print(*tables(results).values(), sep="\n\n")
        return
    text = page.read_text(encoding="utf-8")
    for name, content in tables(results).items():
        text = re.sub(rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", rf"\g<1>{content}\n\2", text)
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("json", type=Path)
    parser.add_argument("--into", type=Path, help="a Markdown page whose marked tables to rewrite")
    arguments = parser.parse_args()
    show(arguments.json, arguments.into)
