"""Threads and processes that all meet one empty cache."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support import python, without_gpu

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


@pytest.mark.parametrize("processes", [2, 8])
@pytest.mark.wide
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


def test_a_thread_may_make_the_first_call_after_the_main_thread_has_ended(tmp_path):
    script = """
import threading, numpy as np, numbagemm as ng
from numbagemm.kernels import gemv

def late():
    threading.main_thread().join()
    print(ng.matmul(np.ones(3), np.ones(3), config=gemv.Config(), epilogue=lambda x: x + 1))

threading.Thread(target=late).start()
"""
    run = python("-c", script, NUMBAGEMM_CACHE_DIR=str(tmp_path))
    assert run.stdout == "4.0\n", run.stderr


@pytest.mark.parametrize("step", ["compiler._objects", "bridge.host"], ids=["of a kernel", "of the host code"])
def test_a_child_can_compile_after_a_fork_amid_a_compile(tmp_path, step):
    script = f"""
import os, signal, threading, time, numpy as np, numbagemm as ng
from numbagemm.kernels import gemv
from numbagemm.runtime import compiler
from numbagemm.runtime.host_code import bridge

def dot(size):
    return ng.matmul(np.ones(size), np.ones(size), config=gemv.Config())

started, step = threading.Event(), {step}
{step} = lambda *what: started.set() or time.sleep(0.1) or step(*what)
threading.Thread(target=dot, args=(3,)).start()
started.wait()
if not os.fork():
    signal.alarm(100)
    print(dot(4), flush=True)
    os._exit(0)
os.wait()
"""
    run = without_gpu("-c", script, NUMBAGEMM_CACHE_DIR=str(tmp_path))
    assert run.stdout == "4.0\n", run.stderr
