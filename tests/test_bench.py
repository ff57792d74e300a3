"""The parts of bench/ that need no GPU."""

import argparse
import hashlib
import importlib
import json
import os
import re
import subprocess
import sys

import pytest
from support import ROOT, python, without_gpu

from numbagemm.benchmark.checking import WrongResult
from numbagemm.benchmark.workloads import Workload
from numbagemm.kernels import sm90
from numbagemm.kernels.sm90.costs import FITTED
from numbagemm.runtime.gpu_models import chip_named

PAGES = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("docs/*.md"))
KEPT = sorted(ROOT.glob("docs/results/*.json"))
RUN = {"card": "a card", "driver": "1", "commit": "abc", "versions": {}, "health": 800, "copy": 1e12}
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def common(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    return lambda name: importlib.import_module(f"common.{name}")


@pytest.mark.parametrize("path", KEPT, ids=lambda path: path.name)
def test_the_docs_show_the_kept_results(path, common):
    for name, content in common("tables").tables(json.loads(path.read_text(encoding="utf-8"))).items():
        assert f"<!-- {name} -->" not in PAGES or f"<!-- {name} -->\n{content}\n<!-- end -->" in PAGES, name


def test_the_docs_show_only_full_runs_that_are_kept(common):
    runs = [json.loads(path.read_text(encoding="utf-8")) for path in KEPT]
    assert not any(run.keys() & {"rough", "failures"} for run in runs)
    filled = re.findall(r"<!-- (?!end)(.*) -->\n(?!<!-- end)", (ROOT / "docs/performance.md").read_text("utf-8"))
    assert set(filled) <= {name for run in runs for name in common("tables").tables(run)}


@pytest.mark.parametrize(
    ("seed", "digest"), [(0, "5dbebc428a693dc0"), (1, "521124ec64bbb8c5"), (2026, "f1e9f757564b45fc")]
)
def test_a_seed_always_draws_the_same_shapes(seed, digest):
    printed = subprocess.check_output([sys.executable, ROOT / "bench/wild.py", str(seed)], text=True)
    assert hashlib.sha256(printed.encode()).hexdigest().startswith(digest)


def raced(suite, dtype, microseconds, **more):
    row = {"suite": suite, "name": "x", "dtype": dtype, "layout": "NN", "batch": 1, "m": 2, "n": 3, "k": 4}
    times = {name: {"burst": time * 1e-6} for name, time in microseconds.items()}
    return row | {"flop": 1, "bytes": 1, "kernel": "simt", "times": times} | more


@pytest.fixture
def drawn(common):
    rows = [  # with floors of 8 us, by memory, and of 18 us, by arithmetic
        raced("wild-16", "float16", {"numbagemm": 10, "cublas": 90, "cublaslt": 80}, bytes=8e6),
        raced("wild-complex", "complex128", {"numbagemm": 80, "cublas": 40, "cublaslt": 50}, flop=18 * 66.9e6),
    ]
    return RUN | {"title": "drawn run", "seed": 5, "peaks": common("workloads").PEAKS_BY_TYPE, "drawn": rows}


def last_row(table):
    return [cell.strip() for cell in table.splitlines()[-1].split("|")[1:-1]]


def test_the_limit_is_the_speed_at_the_floor_and_a_launch(common, drawn):
    made = common("tables").tables(drawn)
    assert last_row(made["drawn suites"]) == ["All, seed 5", "2", "2.000", "0.500", "1", "4.00", "50.0%"]
    assert all(f"<!-- {name} -->" in PAGES for name in made)


def test_the_scientific_tables_reach_the_page(common, tmp_path):
    results = RUN | {
        "title": "scientific run",
        "bandwidth": [raced("", "int32", {"numbagemm": 10, "CuPy": 30}, bytes=9e6, copy=1e12)],
        "data": [raced("", "float32", {"numbagemm": 10, "cublas": 40, "cublaslt": 20})],
        "symmetric": [raced("", "float64", {"numbagemm": 1000, "SYRK": 1100, "general": 1800})],
        "mixed": [raced("", "int8", {"numbagemm": 10, "CuPy": 15}, b_dtype="float16")],
    }
    (path := tmp_path / "x.json").write_text(json.dumps(results), encoding="utf-8")
    (page := tmp_path / "x.md").write_text(PAGES, encoding="utf-8")
    common("command").show(path, page)
    shown = dict(re.findall(r"(?s)<!-- ([^>]*) -->\n(.*?)<!-- end -->", page.read_text(encoding="utf-8")))
    assert shown["scientific run"].startswith("a card")
    assert last_row(shown["bandwidth"]) == ["x", "90%, 3.00x"]
    assert last_row(shown["data"]) == ["x", "2x3x4", "10.0", "20.0", "0.50"]
    assert last_row(shown["symmetric"]) == ["float64", "2x3x4", "1.00", "1.80", "1.80", "1.10", "1.10"]
    assert last_row(shown["mixed"]) == ["int8 by float16", "2x3x4", "10.0", "15.0", "1.50"]


@pytest.mark.parametrize("flaw", ["rough", "failures"])
def test_a_rough_or_failed_run_is_not_published(common, drawn, flaw, tmp_path):
    (path := tmp_path / "x_drawn.json").write_text(json.dumps(drawn | {flaw: ["x"]}), encoding="utf-8")
    (page := tmp_path / "x.md").write_text(PAGES, encoding="utf-8")
    with pytest.raises(SystemExit, match=flaw):
        common("command").show(path, page)
    assert page.read_text(encoding="utf-8") == PAGES and not list(tmp_path.glob("*.png"))


def test_the_drawn_shapes_add_a_panel_to_the_plot_of_the_fixed_ones(common, drawn, tmp_path):
    image, heights = pytest.importorskip("matplotlib.image"), []
    for name, results in ("x.json", RUN | {"shapes": drawn["drawn"]}), ("x_drawn.json", drawn):
        (tmp_path / name).write_text(json.dumps(results), encoding="utf-8")
        common("command").show(tmp_path / name)
        heights.append(len(image.imread(tmp_path / "x.png")))
    assert heights[1] > 1.5 * heights[0]


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("layout", ["NN", "NT", "TN"])
def test_operands_lie_as_fresh_tensors_do_and_outgrow_l2(common, monkeypatch, layout, batch):
    torch, harness = pytest.importorskip("torch"), common("harness")
    monkeypatch.setattr(harness, "normal", lambda shape, dtype, mean=0: torch.zeros(shape, dtype=dtype))
    monkeypatch.setattr(harness, "ROTATED_BYTES", 5000)
    sets = harness.operands(common("workloads").Workload("", "", "int8", layout, batch, 5, 1, 7, b_dtype="float16"))
    assert (len(sets) - 1) * sets[0].nbytes <= 5000 < len(sets) * sets[0].nbytes
    for place, (shape, order) in enumerate(zip([(5, 7), (7, 1), (5, 1)], layout + "N", strict=True)):
        fresh = torch.empty(batch, *shape) if order == "N" else torch.empty(batch, *shape[::-1]).mT
        fresh, tensors = fresh.squeeze(0), [x.tensors[place] for x in sets]
        assert {(x.shape, x.stride()) for x in tensors} == {(fresh.shape, fresh.stride())}
        assert [x.storage_offset() * x.itemsize for x in tensors] == [512 * i for i in range(len(sets))]
    assert [x.dtype for x in sets[0].tensors] == [torch.int8, torch.float16, torch.int8]


@pytest.mark.parametrize(
    ("suite", "dtype", "out", "allowed"),
    [
        ("large", "bfloat16", "bfloat16", 2**-7 + 64 * 2**-18),
        ("fp8", "float8_e4m3fn", "bfloat16", 2**-7 + 64 * 2**-11),
        ("tf32", "float32", "float32", 2**-23 + 64 * 2**-11),
        ("fp64", "float64", "float64", 2**-52 + 64 * 2**-47),
        ("wild-complex", "complex64", "complex64", 2**-23 + 64 * 2**-18),
        ("int8", "int8", "int32", 2**-40),
    ],
)
def test_one_element_beyond_rounding_is_wrong(common, suite, dtype, out, allowed):
    torch, harness, work = (
        pytest.importorskip("torch"),
        common("harness"),
        Workload(suite, "", dtype, "NN", 1, 1, 2, 64),
    )
    result = torch.ones(2, dtype=getattr(torch, out))
    near, far = (torch.tensor([1, 1 + share * allowed], dtype=torch.float64) for share in (0.9 * (out != "int32"), 1.1))
    assert harness.error("numbagemm", work, result, near) < 0.1
    with pytest.raises(WrongResult):
        harness.error("numbagemm", work, result, far)


def test_the_harness_times_at_its_pace_and_spares_triton_the_power_cap(common, monkeypatch):
    pytest.importorskip("torch")
    harness, replays = common("harness"), []
    monkeypatch.setattr(harness, "pace", harness.Pace(2, 0, 0))
    monkeypatch.setattr(harness.Clock, "elapsed", lambda _, graph, count: replays.append(count) or 0.2 * count)
    contenders = dict.fromkeys(["triton", "cublas"], id)
    times = harness.timed(contenders, [None], lambda *_: None, sustained=True, captured=False)
    assert times == {"triton": {"burst": 0.2}, "cublas": pytest.approx({"burst": 0.2, "sustained": 0.2})}
    assert replays == [1] * 5 + [3] * 3


@pytest.mark.parametrize(
    ("gpu", "free", "lacks", "whole"),
    [
        ("GTX 1650", 3.5e9, {"int8", "fp8", "tf32"}, False),
        ("T4", 15e9, {"fp8", "tf32"}, False),
        ("A100", 39e9, {"fp8"}, False),
        ("RTX 4090", 23e9, set(), False),
        ("H100", 79e9, set(), True),
        ("B200", 179e9, set(), True),
    ],
)
def test_each_architecture_races_the_suites_that_it_supports(common, capsys, gpu, free, lacks, whole):
    workloads, chip = common("workloads"), chip_named(gpu)
    listed = [work for name in workloads.SUITES for work in workloads.suite(name)]
    works = common("architecture").supported([*workloads.SUITES, "ladder"], chip, free)
    assert {work.suite for work in works} == set(workloads.SUITES) - lacks
    assert any(work.dtype == "bfloat16" for work in works) == (chip.capability >= (8, 0))
    assert (works == listed) == whole and capsys.readouterr().out.count("left out") == len(listed) - len(works)


@pytest.mark.parametrize(
    ("gpu", "health", "rotated"), [("H100", (), 150e6), ("H20", (8192, 0), 180e6), ("GTX 1650", (4096, 0), 180e6)]
)
def test_an_architectures_run_compiles_races_and_reports(common, monkeypatch, tmp_path, capsys, gpu, health, rotated):
    pytest.importorskip("torch")
    architecture, harness, ahead, suites = map(common, ["architecture", "harness", "ahead", "suites"])
    compiled, asked = [], []
    times = {name: {"burst": 1e-3} for name in ("numbagemm", "cublas")}
    monkeypatch.setattr(architecture, "free_and_l2_bytes", lambda _: (3.5e9 if "GTX" in gpu else 79e9, 60e6))
    for name in "ROTATED_BYTES", "HOARDED_BYTES":  # so that they are restored
        monkeypatch.setattr(harness, name, getattr(harness, name))
    monkeypatch.setattr(harness, "provenance", lambda _: dict(RUN))
    monkeypatch.setattr(harness, "health", lambda *side, **least: asked.extend([*side, *least.values()]) or 800)
    monkeypatch.setattr(harness, "copy_bandwidth", lambda: 1e12)
    monkeypatch.setattr(harness, "race", lambda *_: times)
    monkeypatch.setattr(ahead, "call", lambda work, **_: work.suite)
    monkeypatch.setattr(ahead, "compile_all", compiled.extend)
    monkeypatch.setattr(suites, "raced", lambda work, *_: raced(work.suite, work.dtype, {}, times=times))
    monkeypatch.setattr(common("command"), "_plot", lambda *_: None)
    arguments = argparse.Namespace(parts=["mid", "ladder"], sustained=False, commit=None, json=tmp_path / "x.json")
    architecture.run(arguments, chip_named(gpu), architecture.Ladder({"numbagemm": {}}, [64]))
    results = json.loads(arguments.json.read_text(encoding="utf-8"))
    assert compiled == [row["suite"] for row in results["shapes"] + results["ladder"]] == ["mid"] * 6 + ["ladder"]
    assert (tuple(asked), harness.ROTATED_BYTES) == (health, rotated)
    assert (results["peaks"] == common("workloads").PEAKS) == (gpu == "H100")
    assert "Of the floor" in capsys.readouterr().out


@pytest.mark.parametrize("script", ["turing", "ampere", "hopper"])
def test_an_architectures_script_says_that_it_has_no_card(script):
    run = without_gpu(f"bench/{script}.py")
    assert run.returncode == 1 and re.fullmatch(f"(?i)this benchmark needs an? {script}.*no GPU\n", run.stderr)


def test_the_first_calls_meet_a_process_that_has_yet_to_import_us():
    run = python("-c", "import sys, common.host.first_calls; print('numbagemm' in sys.modules)", PYTHONPATH="bench")
    assert run.stdout == "False\n", run.stderr


def test_a_stall_is_the_excess_over_the_same_request_when_warm(common):
    metrics, program = common("metrics"), {"cold": [3.0, 0.5, 1.0, 1.125], "again": [0.5, 0.5, 0.5, 1.0]}
    assert (metrics.stalled(program), metrics.last_stall(program)) == (3.125, 3)


def test_a_failed_job_costs_only_its_own_row(common, tmp_path):
    row = {"dtype": "float32", "size": 8, "cache": "warm", "import": 1.0, "first": 2.0}
    common("command").attempt(results := {}, [lambda: 1 / 0, lambda: row], "host first", path := tmp_path / "x.json")
    assert json.loads(path.read_text(encoding="utf-8")) == results
    assert results["host first"] == [row] and len(results["failures"]) == 1


def test_a_new_process_has_the_given_cache(common, tmp_path):
    assert common("processes").in_new_process(str(tmp_path), os.getenv, "NUMBAGEMM_CACHE_DIR") == str(tmp_path)


@linux
def test_settling_waits_for_a_busy_child(common, monkeypatch):
    processes = common("processes")
    monkeypatch.setattr(processes, "BUSY_CORES", 0.05)  # other tests may leave the child little of a core
    monkeypatch.setattr(processes, "GLANCE_SECONDS", 0.4)
    monkeypatch.setattr(processes, "QUIET_GLANCES", 2)
    with subprocess.Popen([sys.executable, "-c", "import time\nwhile time.process_time() < 1: pass"]) as child:
        processes.settle()
        assert child.poll() == 0


def test_the_fit_finds_a_constant_again_and_the_kept_costs_choose_well_on_both_cards(common):
    fitting, timings = common("fitting"), common("timings")
    for card in "h200", "h100":
        chip, cases = timings.read(ROOT / f"bench/timings/{card}.jsonl")
        kept = fitting.Timings(chip, cases[::8])
        assert kept.score(FITTED, sm90.PLAIN_CONFIGS)["loss"] < 1.04
    found = fitting.fitted([kept], FITTED._replace(read_byte=2 * FITTED.read_byte), 3)
    assert found.read_byte == pytest.approx(FITTED.read_byte, rel=0.1)
