"""The parts of bench/ that need no GPU."""

import importlib
import json
import os
import subprocess
import sys

import pytest
from support import ROOT

PAGES = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("docs/*.md"))
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def common(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    return lambda name: importlib.import_module(f"common.{name}")


@pytest.mark.parametrize("path", sorted(ROOT.glob("docs/results/*.json")), ids=lambda path: path.name)
def test_the_docs_show_the_kept_results(path, common):
    for name, content in common("tables").tables(json.loads(path.read_text(encoding="utf-8"))).items():
        assert f"<!-- {name} -->" not in PAGES or f"<!-- {name} -->\n{content}\n<!-- end -->" in PAGES, name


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
