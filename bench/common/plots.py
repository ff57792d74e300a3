"""The plots of a benchmark's results."""

from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from .metrics import ERRORS, OURS, TRITON, Row, grouped, speed

# By section. A speed outside the ticks is drawn at the edge, to keep the scale.
TICKS = {"shapes": (0.5, 0.7, 1, 1.5, 2, 3, 5, 8), "drawn": (0.5, 1, 2, 5, 10, 20, 50, 150)}
MARGIN = 1.06
WIN = {"marker": "o", "color": "#1f6fb4", "ms": 4, "mew": 0, "alpha": 0.85}
LOSS = WIN | {"color": "#d62728"}
MEAN = {"color": "black", "lw": 1.4, "zorder": 1.9}
FAINT = {"marker": "x", "color": "#b0b0b0", "ms": 3.5, "mew": 0.8, "zorder": 1.8}


def suites(runs: list[Row], path: Path) -> None:
    """A panel for the fixed shapes of any of the `runs`, and one for the drawn shapes."""
    panels = [(run, section) for run in runs for section in TICKS if section in run]
    figure = Figure(figsize=(9, 0.4 + 3.6 * len(panels)), layout="constrained")
    for axes, (run, section) in zip(figure.subplots(len(panels), squeeze=False).flat, panels, strict=True):
        kind = f"shapes drawn at random, seed {run['seed']}" if section == "drawn" else "fixed shapes"
        axes.set_title(f"{len(run[section])} {kind}", loc="left", size=10, pad=19)
        _panel(axes, grouped(run[section]), TICKS[section])

    keys = {"a shape": WIN, "a loss": LOSS, "geometric mean": MEAN | {"marker": "_", "ms": 14, "mew": 1.4}}
    if any(TRITON in row["times"] for run, section in panels for row in run[section]):
        keys["Triton's tutorial"] = FAINT
    handles = [Line2D([], [], ls="", label=label, **style) for label, style in keys.items()]
    figure.legend(
        handles=handles, loc="outside upper right", ncols=4, frameon=False, handletextpad=0.2, columnspacing=1
    )
    title = f"numbagemm on {runs[0]['card']}"
    figure.text(0.008, 1 - 0.23 / figure.get_figheight(), title, weight="bold")
    figure.savefig(path, dpi=100)


def _panel(axes: Any, columns: dict[str, list[Row]], ticks: tuple[float, ...]) -> None:
    for place, rows in enumerate(columns.values()):
        _column(axes, place, rows, ticks)
    axes.axhline(1, color="#777777", linewidth=0.8, zorder=1)
    axes.annotate("cuBLAS", (1, 1), (3, 0), xycoords=("axes fraction", "data"), textcoords="offset points", va="center")
    axes.set(yscale="log", xlim=(-0.5, len(columns) - 0.5), ylim=(ticks[0] / MARGIN, ticks[-1] * MARGIN))
    axes.set_xticks(range(len(columns)), [x.replace("-", "\n") if len(columns) > 8 else x for x in columns])
    axes.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.set_ylabel("Speed against cuBLAS")
    axes.minorticks_off()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _column(axes: Any, place: int, rows: list[Row], ticks: tuple[float, ...]) -> None:
    axes.axvspan(place - 0.47, place + 0.47, color="#f5f5f5", zorder=0)
    for x, row in zip(place + np.linspace(-0.42, 0.42, len(rows) + 2)[1:-1], rows, strict=True):
        for name in row["times"].keys() & {OURS, TRITON}:
            ratio = speed(row, name=name)
            y = min(max(ratio, ticks[0]), ticks[-1])
            style = FAINT if name == TRITON else WIN if ratio >= 1 else LOSS
            axes.plot(x, y, **style | ({} if y == ratio else {"marker": "^" if ratio > y else "v"}))
            if y != ratio and name == OURS:
                label = {"textcoords": "offset points", "va": "center", "size": 7, "color": style["color"]}
                axes.annotate(f"{ratio:.3g}" if ratio > 1 else f"{ratio:.2f}", (x, y), (4, 0), **label)
    mean = geometric_mean(map(speed, rows))
    axes.plot([place - 0.44, place + 0.44], [min(max(mean, ticks[0]), ticks[-1])] * 2, **MEAN)
    axes.text(place, 1.01, f"{mean:.2f}", transform=axes.get_xaxis_transform(), ha="center", va="bottom", weight="bold")


def accuracy(results: Row, path: Path) -> None:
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


def float64_errors(results: Row, path: Path) -> None:
    data = grouped(results["float64 errors"], "data")
    figure = Figure(figsize=(12, 5.5), layout="constrained")
    panels = figure.subplots(2, -(-len(data) // 2), sharex=True, sharey=True)
    for (title, rows), axes in zip(data.items(), panels.flat, strict=False):
        for name, style in {OURS: "C0o-", "DGEMM": "C1.--"}.items():
            axes.loglog([x["k"] for x in rows], [x["errors"][name] for x in rows], style, label=name, ms=4)
        native = [x for x in rows if x["native"] > 0.5]
        points = [x["k"] for x in native], [x["errors"][OURS] for x in native]
        axes.loglog(*points, "ks", label="mostly native", ms=8, fillstyle="none")
        axes.set_title(title, size=10)
    figure.supxlabel("K")
    figure.supylabel("Worst error over |a| @ |b|, in epsilons")
    figure.suptitle(f"float64 against exact arithmetic, on {results['card']}", x=0.01, ha="left")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=3, frameon=False)
    figure.savefig(path, dpi=90)
