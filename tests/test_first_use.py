"""Threads and processes that all meet one empty cache."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support import python

RACE = """
import sys, threading, numpy as np, numbagemm as ng
from concurrent.futures import ThreadPoolExecutor
from numbagemm.runtime import compiler

links, link, threads = [], compiler.link, int(sys.argv[1])
compiler.link = lambda *what: links.append(what) or link(*what)
start = threading.Barrier(threads)

def right(value):
    a = np.full((40, 48), value, "f4")
    start.wait()
    return (ng.matmul(a, a.T) == 48 * value**2).all()

with ThreadPoolExecutor(threads) as pool:
    print(all(pool.map(right, range(threads))), len(links), sorted({"torch", "jax", "cupy"} & sys.modules.keys()))
"""


def race(folder, threads):
    run = python("-c", RACE, str(threads), NUMBAGEMM_CACHE_DIR=str(folder))
    assert run.returncode == 0, run.stderr
    return run.stdout.strip()


def test_threads_compile_once_and_import_no_array_library(tmp_path):
    assert race(tmp_path, 8) == "True 1 []"


@pytest.mark.parametrize("processes", [2, pytest.param(8, marks=pytest.mark.wide)])
def test_processes_leave_a_cache_that_loads(tmp_path, processes):
    with ThreadPoolExecutor(processes) as pool:
        assert all(said.startswith("True") for said in pool.map(race, [tmp_path] * processes, [1] * processes))
    assert race(tmp_path, 1) == "True 0 []"


@pytest.mark.wide
def test_a_truncated_kernel_is_compiled_again(tmp_path):
    race(tmp_path, 1)
    for entry in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        entry.write_bytes(entry.read_bytes()[:100])
    assert race(tmp_path, 1) == "True 1 []"
