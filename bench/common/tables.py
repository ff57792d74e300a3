"""The Markdown tables of a benchmark's results, each under the name of its marker in the docs."""

from statistics import fmean, geometric_mean, median

from numbagemm.benchmark.tables import records as _records
from numbagemm.benchmark.tables import table

from .metrics import (
    ERRORS,
    GENERAL,
    OURS,
    PLAIN,
    RIVAL,
    RIVALS,
    SYRK,
    TRITON,
    Row,
    floor,
    grouped,
    last_stall,
    limit,
    microseconds,
    seconds,
    shape,
    speed,
    stalled,
    tflops,
)

LOSS = 0.9  # a speed below this is more than the difference between runs


def tables(results: Row) -> dict[str, str]:
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    title = results.get("title", "run")
    made = {
        title: f"{results['card']}, driver {results['driver']}, commit {results['commit']}; {versions}. "
        f"cuBLAS reached {results['health']:.0f} TFLOP/s in the health check."
        + (f" A copy moved {results['copy'] / 1e9:.0f} GB/s." if "copy" in results else "")
        + (f" The host had {results['cores']} cores." if "cores" in results else "")
        + (" This run is rough, and not to be published." if "rough" in results else "")
    }
    if rows := results.get("shapes"):
        made |= {"suites": _summary(rows, results), "shapes": _records(_shape(row, results) for row in rows)}
    if rows := results.get("drawn"):
        made["drawn shapes"] = _records(_drawn_shape(row, results) for row in rows)
        suites = grouped(rows) | {f"All, seed {results['seed']}": rows}
        made["drawn suites"] = _records(_drawn_suite(name, each, results) for name, each in suites.items())
    if rows := results.get("bandwidth"):
        made["bandwidth"] = _bandwidth(rows)
    if rows := results.get("straddling"):
        made["straddling"] = _records(_shape(row, {}) for row in rows)
    if rows := results.get("layers"):
        made[f"layers on {results['card']}"] = _summary(rows, {})
    if rows := results.get("model"):
        made |= {"model": _model(rows, results["seed"]), "model shapes": _records(map(_model_shape, rows))}
    if rows := results.get("float32"):
        made |= {"float32 suites": _summary(rows, results), "float32 shapes": _float32(rows)}
    if rows := results.get("accuracy"):
        made["accuracy"] = _accuracy(rows)
    if rows := results.get("float64 errors"):
        made["float64 errors"] = _records(map(_float64_error, grouped(rows, "data").values()))
    if rows := results.get("operators"):
        made["operators"] = _operators(rows, results["copy"])
    for section in "einsum", "row-major einsum":
        if rows := results.get(section):
            made |= {section: _einsum(rows), f"{section} cases": _records(map(_contraction, rows))}
    for section in "fused", "reference":
        if rows := results.get(section):
            made[section] = _records(map(_against_rival, rows))
    if rows := results.get("passes"):
        shares = (f"{row['bytes'] / seconds(row, name=OURS) / results['copy']:.0%}" for row in rows)
        cells = ([row["name"], microseconds(row, OURS), x] for row, x in zip(rows, shares, strict=True))
        made["passes"] = table(["Pass", "us", "Of a copy"], cells)
    if ladder := results.get("ladder"):
        steps = [name for name in ladder[0]["times"] if name not in RIVALS]
        made["ladder"] = table(
            ["Step", *(f"{shape(row)}, TFLOP/s" for row in ladder)],
            ([name or "cuBLAS", *(tflops(row, name) for row in ladder)] for name in (*steps, None)),
        )
    for section in "mma", "turing", "attention", "hopper attention":
        if rows := results.get(section):
            made[section] = _side_by_side(rows)
    if rows := results.get("rungs"):
        made["rungs"] = _rungs(rows, results["tma copy"])
    if runs := results.get("training"):
        windows = slice(10), slice(90, 100), slice(190, 200)
        made["training"] = table(
            ["`linear` of", "Step, ms", *(f"Loss, steps {(x.start or 0) + 1} to {x.stop}" for x in windows)],
            (
                [name, f"{run['seconds'] * 1e3:.1f}", *(f"{fmean(run['losses'][x]):.4f}" for x in windows)]
                for name, run in runs.items()
            ),
        )
    for section, record in RECORDS.items():
        if rows := results.get(section):
            made[section] = _records(map(record, rows))
    return made


def _summary(shapes: list[Row], results: Row) -> str:
    return _records(
        _suite(rows, mode, results)
        for rows in grouped(shapes).values()
        for mode in ("burst", "sustained")
        if mode in rows[0]["times"][OURS]
    )


def _suite(rows: list[Row], mode: str, results: Row) -> Row:
    suite, speeds = rows[0]["suite"], [speed(row, mode) for row in rows]
    shares = [floor(row, results) / seconds(row, mode, OURS) for row in rows if "peaks" in results]
    leads = [seconds(x, mode, TRITON) / seconds(x, mode, OURS) for x in rows if mode in x["times"].get(TRITON, ())]
    some = f" ({len(leads)} of {len(rows)})" if len(leads) < len(rows) else ""
    return {
        "Suite": suite,
        "Mode": mode,
        "Shapes": len(rows),
        "Speed": f"{geometric_mean(speeds):.3f}",
        "Worst": f"{min(speeds):.3f}",
        "Best": f"{max(speeds):.3f}",
        "Of the floor": f"{geometric_mean(shares):.0%}" if shares else "",
        "Against Triton": f"{geometric_mean(leads):.2f}{some}" if leads else "",
    }


def _shape(row: Row, results: Row) -> Row:
    return {
        "Suite": row["suite"],
        "Name": row["name"],
        "Type": f"{row['dtype']} {row['layout']}",
        "MxNxK": shape(row),
        "Ours, us": microseconds(row, OURS),
        "TFLOP/s": tflops(row, OURS),
        "cuBLAS, us": microseconds(row),
        "Triton, us": microseconds(row, TRITON) if TRITON in row["times"] else "",
        "Floor, us": f"{floor(row, results) * 1e6:.1f}" if "peaks" in results else "",
        "Speed": f"{speed(row):.2f}",
    }


def _drawn_shape(row: Row, results: Row) -> Row:
    cells = _shape(row, results) | {"Name": "", "Limit": f"{limit(row, results):.2f}"}
    return cells | {"Kernel": f"`{row['kernel']}`"}


def _drawn_suite(name: str, rows: list[Row], results: Row) -> Row:
    speeds, most = list(map(speed, rows)), geometric_mean(limit(row, results) for row in rows)
    return {
        "Suite": name,
        "Shapes": len(rows),
        "Speed": f"{geometric_mean(speeds):.3f}",
        "Worst": f"{min(speeds):.3f}",
        f"Below {LOSS}": str(sum(x < LOSS for x in speeds)),  # as text, so that a column of zeros stays
        "Limit": f"{most:.2f}",
        "Of the limit": f"{geometric_mean(speeds) / most:.1%}",
    }


def _of_a_copy(row: Row) -> float:
    return row["bytes"] / seconds(row, name=OURS) / row["copy"]


def _bandwidth(rows: list[Row]) -> str:
    """For each product and type, the share of a copy's bandwidth, and the fastest rival's time over ours."""
    cells = {(row["name"], row["dtype"]): f"{_of_a_copy(row):.0%}, {_lead(row):.2f}x" for row in rows}
    names, types = (dict.fromkeys(keys) for keys in zip(*cells, strict=True))
    return table(["Product", *types], ([name, *(cells.get((name, x), "") for x in types)] for name in names))


def _streamed(row: Row) -> Row:
    return _against_rival(row) | {"TFLOP/s": "", "Of a copy": f"{_of_a_copy(row):.0%}", "Kernel": row["kernel"]}


def _data(row: Row) -> Row:
    return {
        "Data": row["name"],
        "MxNxK": shape(row),
        "Ours, us": microseconds(row, OURS),
        "SGEMM, us": microseconds(row),
        "Ours over SGEMM": f"{1 / speed(row):.2f}",
    }


def _symmetric(row: Row) -> Row:
    times = {name: seconds(row, name=name) for name in row["times"]}
    return {
        "Type": row["dtype"],
        "MxNxK": shape(row),
        "`x @ x.T`, ms": f"{times[OURS] * 1e3:.2f}",
        "`x @ y.T`, ms": f"{times[GENERAL] * 1e3:.2f}",
        "Against `x @ y.T`": f"{times[GENERAL] / times[OURS]:.2f}",
        "SYRK, ms": f"{times[SYRK] * 1e3:.2f}" if SYRK in times else "",
        "Against SYRK": f"{times[SYRK] / times[OURS]:.2f}" if SYRK in times else "",
    }


def _mixed(row: Row) -> Row:
    return {
        "Types": f"{row['dtype']} by {row['b_dtype']}",
        "MxNxK": shape(row),
        "Ours, us": microseconds(row, OURS),
        "CuPy, us": microseconds(row, "CuPy"),
        "Speed": f"{_lead(row):.2f}",
    }


def _over_tuned(row: Row) -> float:
    return seconds(row, name="default") / seconds(row, name="tuned")


def _model(rows: list[Row], seed: int) -> str:
    ratios, same = list(map(_over_tuned, rows)), sum(row["config"] == row["tuned config"] for row in rows)
    return table(
        ["Seed", "Shapes", "Same Config", "Default over tuned", "Worst"],
        [[seed, len(rows), same, f"{geometric_mean(ratios):.3f}", f"{max(ratios):.3f}"]],
    )


def _model_shape(row: Row) -> Row:
    return {
        "MxNxK": shape(row),
        "Same Config": "yes" if row["config"] == row["tuned config"] else "no",
        "Default, us": microseconds(row, "default"),
        "Tuned, us": microseconds(row, "tuned"),
        "Default over tuned": f"{_over_tuned(row):.2f}",
    }


def _against_rival(row: Row) -> Row:
    """One product against its fastest rival, and against our own plain product if the race included that."""
    rival = min(row["times"].keys() - {OURS, PLAIN}, key=lambda each: seconds(row, name=each))
    ours, has_plain = seconds(row, name=OURS), PLAIN in row["times"]
    return {
        "Name": row["name"],
        "Type": row["dtype"],
        "MxNxK": shape(row),
        "Ours, us": microseconds(row, OURS),
        "TFLOP/s": tflops(row, OURS),
        "Rival": row.get("rival", rival),
        "Rival, us": microseconds(row, rival),
        "Speed": f"{seconds(row, name=rival) / ours:.2f}",
        "Plain, us": microseconds(row, PLAIN) if has_plain else "",
        "Epilogue's cost": f"{ours / seconds(row, name=PLAIN) - 1:.1%}" if has_plain else "",
    }


def _named(row: Row) -> Row:
    """A shape on `mma` and `mma_turing`, or on `simt`."""
    first, *others = (name for name in row["times"] if name not in RIVALS)
    speeds = [f"{seconds(row) / seconds(row, name=name):.2f}" for name in (first, *others)]
    return {
        "Suite": row["suite"],
        "Type": f"{row['dtype']} {row['layout']}",
        "MxNxK": shape(row),
        "Kernel": f"`{first}`",
        "us": microseconds(row, first),
        "TFLOP/s": tflops(row, first),
        "Speed": speeds[0],
        "With `mma_turing`": "".join(speeds[1:]),
    }


def _float32(rows: list[Row]) -> str:
    def cells(row: Row) -> list[str]:
        ours = f"`{row['kernel']}`", microseconds(row, OURS), tflops(row, OURS)
        by_mma = f"{seconds(row) / seconds(row, name='mma'):.2f}" if "mma" in row["times"] else ""
        return [row["suite"], f"{row['dtype']} {row['layout']}", shape(row), *ours, f"{speed(row):.2f}", by_mma]

    return table(["Suite", "Type", "MxNxK", "Kernel", "us", "TFLOP/s", "Speed", "With `mma`"], map(cells, rows))


def _accuracy(rows: list[Row]) -> str:
    """Each contender's largest errors, and the cases in which both errors are within 1.1 x SGEMM's or 2 epsilons."""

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
    """For each operator and `n`, the share of a copy's bandwidth, and PyTorch's time over ours."""

    def cell(row: Row) -> str:
        time = seconds(row, name=OURS)
        return f"{row['bytes'] / time / copy:.0%}, {seconds(row, name='PyTorch') / time:.1f}x"

    orders = dict.fromkeys(f"n = {row['n']}" for row in rows)
    return table(["Operator", *orders], ([name, *map(cell, each)] for name, each in grouped(rows, "name").items()))


def _einsum(rows: list[Row]) -> str:
    """For each suite and type, the geometric mean of the speeds, with the worst and the best."""

    def cell(cases: list[Row]) -> str:
        speeds = [_lead(row) for row in cases]
        return f"{geometric_mean(speeds):.2f} ({min(speeds):.2f} to {max(speeds):.2f})"

    def record(suite: str) -> Row:
        types = grouped([row for row in rows if suite in (row["suite"], "All")], "dtype")
        return {"Suite": suite, "Cases": max(map(len, types.values()))} | {x: cell(types[x]) for x in types}

    return _records(map(record, [*dict.fromkeys(row["suite"] for row in rows), "All"]))


def _lead(row: Row) -> float:
    """The time of the fastest rival, over ours."""
    return min(seconds(row, name=name) for name in row["times"].keys() - {OURS}) / seconds(row, name=OURS)


def _contraction(row: Row) -> Row:
    """A time has a star if the result was not row-major."""
    times = {f"{x}, us": microseconds(row, x) + "*" * (x not in row["row-major"]) for x in row["times"]}
    return {"Type": row["dtype"], "Subscripts": f"`{row['subscripts']}`"} | times | {"Speed": f"{_lead(row):.2f}"}


def _side_by_side(rows: list[Row]) -> str:
    """The TFLOP/s of each contender. The column "cuBLAS" is the faster of cuBLAS and cuBLASLt."""
    names = dict.fromkeys(None if name in RIVALS else name for row in rows for name in row["times"])
    return table(
        ["TFLOP/s", *(name or "cuBLAS" for name in names)],
        ([row["name"], *(tflops(row, x) if (x or RIVALS[0]) in row["times"] else "" for x in names)] for row in rows),
    )


def _rungs(rows: list[Row], copy: Row) -> str:
    """A column for each size and mode, under a row for the TMA copy."""
    columns = [(row, mode) for row in rows for mode in ("burst", "sustained") if mode in row["times"][OURS]]
    names = [name for name in rows[0]["times"] if name not in RIVALS]
    moved = (f"{copy['bytes'] / seconds(copy, name=name) / 1e9:.0f}" for name in copy["times"])
    return table(
        ["TFLOP/s", *(f"{shape(row)}, {mode}" for row, mode in columns)],
        (
            [name or "cuBLAS", *(f"{row['flop'] / seconds(row, mode, name) / 1e12:.0f}" for row, mode in columns)]
            for name in (*names, None)
        ),
    ) + "\n\nThe copy of rung 1 moves {} GB/s, and the driver's {}.".format(*moved)


def _host_times(row: Row) -> Row:
    def cell(name: str, statistic: str) -> str:
        return f"{row['times'][name][statistic] * 1e6:.1f}" if name in row["times"] else ""

    return {
        "Ours, us": cell(OURS, "median"),
        "Rival, us": cell(RIVAL, "median"),
        "Our mean": cell(OURS, "mean"),
        "Rival's mean": cell(RIVAL, "mean"),
        "Our longest, ms": f"{row['times'][OURS]['longest'] * 1e3:.2f}",
    }


def _host_product(row: Row) -> Row:
    product = f"{row['dtype']} {row['size']}³, `{row['kernel']}`"
    return {"Product": product, "Call": row["call"], "Arrays": row["library"]} | _host_times(row)


def _host_option(row: Row) -> Row:
    return {"Call": row["call"], "Arrays": row["library"], "Rival": row["rival"]} | _host_times(row)


def _launches(row: Row) -> Row:
    return {"Arrays": row["library"]} | {f"{name}, us": f"{x['median'] * 1e6:.1f}" for name, x in row["times"].items()}


def _host_views(row: Row) -> Row:
    times = {name: f"{time * 1e6:.1f}" for name, time in row["seconds"].items()}
    host, device = (" to ".join(f"{x / 2**20:.0f}" for x in row[key]) for key in ("host bytes", "device bytes"))
    return {
        "Views": f"{row['many']:,} {row['kind']}",
        "Threads": row["threads"],
        "Ours, us": times["many"],
        f"Ours on {row['few']}": times["few"],
        f"`torch.mm` on {row['few']}": times["rival"],
        "RSS, MiB": host,
        "GPU, MiB": device,
    }


def _first_calls(row: Row) -> Row:
    return {
        "Product": f"{row['dtype']} {row['size']}³",
        "Cache": row["cache"],
        "Import, s": f"{row['import']:.2f}",
        "First call, s": f"{row['first']:.2f}",
        "A further kernel, s": f"{row['further']:.2f}" if "further" in row else "",
    }


def _program(row: Row) -> Row:
    ours, rival = row["warm"][OURS], row["warm"][RIVAL]
    return {
        "Program": row["name"],
        "Ours, ms": f"{fmean(ours) * 1e3:.1f}",
        "Rival, ms": f"{fmean(rival) * 1e3:.1f}",
        "Speed": f"{sum(rival) / sum(ours):.2f}",
        "Median speed": f"{median(x / y for x, y in zip(rival, ours, strict=True)):.2f}",
    } | _stalls(row)


def _stalls(row: Row) -> Row:
    return {
        "Program": row["name"],
        "Stalled, s": f"{stalled(row):.1f}",
        "Last stall": f"{last_stall(row) or 'none'} of {len(row['cold'])}",
        "Difference": f"{row['difference']:.0e}",
    }


def _by_residues(row: Row) -> Row:
    """`native` is our kernel with no residues."""
    sustained = f"{speed(row, 'sustained'):.2f}" if "sustained" in row["times"][OURS] else ""
    return {
        "Product": row["name"],
        "Type": f"{row['dtype']} {row['layout']}",
        "MxNxK": shape(row),
        "Kernel": f"`{row['kernel']}`",
        "ms": f"{seconds(row, name=OURS) * 1e3:.2f}",
        "TFLOP/s": tflops(row, OURS),
        "Speed": f"{speed(row):.2f}",
        "Sustained": sustained,
        "Time over native": f"{seconds(row, name=OURS) / seconds(row, name='native'):.2f}",
    }


def _float64_error(rows: list[Row]) -> Row:
    worst = {name: max(row["errors"][name] for row in rows) for name in rows[0]["errors"]}
    native = [row["k"] for row in rows if row["native"] > 0.5]
    return (
        {"Data": rows[0]["data"]}
        | {x: f"{worst[x]:.2f}" for x in worst}
        | {"Mostly native at K": ", ".join(map(str, native))}
    )


def _lu(row: Row) -> Row:
    residuals = {name: f"{row[name]:.2e}" for name in ("Factors", "Solution")}
    return {"Updates by": row["name"], "Updates, ms": f"{row['seconds'] * 1e3:.1f}"} | residuals


def _reduced(row: Row) -> Row:
    """Against the fastest rival."""
    rival = min(row["times"].keys() - {OURS}, key=lambda name: seconds(row, name=name))
    ratios = {x: seconds(row, x, name=rival) / seconds(row, x, name=OURS) for x in row["times"][OURS]}
    return {
        "Task": row["name"],
        "Type": row["dtype"],
        "MxNxK": shape(row),
        "ms": f"{seconds(row, name=OURS) * 1e3:.3g}",
        "TFLOP/s": tflops(row, OURS),
        "Rival": rival,
        "Its ms": f"{seconds(row, name=rival) * 1e3:.3g}",
        "Speed": f"{ratios['burst']:.2f}",
        "Sustained": f"{ratios['sustained']:.2f}" if "sustained" in ratios else "",
    }


def _cross_entropy(row: Row) -> Row:
    return {
        "By": row["name"],
        "Forward, ms": f"{row['forward']['burst'] * 1e3:.1f}",
        "TFLOP/s": f"{row['flop'] / row['forward']['burst'] / 1e12:.0f}",
        "With backward, ms": f"{row['both']['burst'] * 1e3:.1f}",
        "Sustained": f"{row['both']['sustained'] * 1e3:.1f}",
        "Memory, GB": f"{row['bytes'] / 1e9:.2f}",
        **{f"Error of {name}": f"{error:.1e}" for name, error in row["errors"].items()},
    }


RECORDS = {
    "reductions": _reduced,
    "gates": _reduced,
    "cross-entropy": _cross_entropy,
    "residues": _by_residues,
    "rejected": _by_residues,
    "LU": _lu,
    "host products": _host_product,
    "host options": _host_option,
    "drop-in calls": _host_option,
    "launches": _launches,
    "host views": _host_views,
    "host first": _first_calls,
    "programs": _program,
    "programs in turn": _stalls,
    "data": _data,
    "symmetric": _symmetric,
    "mixed": _mixed,
    "named": _named,
}
"""For the sections whose table has a row for each result, what makes the cells of that row."""

PROGRESS = RECORDS | {"bandwidth": _streamed}
"""What makes the cells that a run prints for each result, in the sections that have other rivals than cuBLAS."""
