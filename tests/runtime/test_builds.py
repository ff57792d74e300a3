"""Builds in worker processes, and all that can go wrong with those."""

import errno
import functools
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from fake_builds import Fakes, is_running, until
from support import ROOT

import numbagemm
from numbagemm.core import notices
from numbagemm.runtime import backlog, builds, cache, worker_count, workers
from numbagemm.runtime.builds import Build

HERE = b"%d" % os.getpid()


@pytest.fixture(autouse=True)
def fakes(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBAGEMM_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("NUMBAGEMM_WORKERS", "1")
    monkeypatch.setattr(backlog, "IDLE_SECONDS", 0.3)
    monkeypatch.setattr(builds, "_state", builds._State())
    yield Fakes(tmp_path)
    until(lambda: not builds._state.backlog._left)


def from_worker(fakes, function):
    """What `function` gives in a worker, or this process's id if the worker fails."""
    return builds.fetch([fakes.build("own", after=["other"]), fakes.build("other", in_worker=function)])[1]


def test_builds_run_side_by_side_with_the_heaviest_here(fakes, monkeypatch):
    monkeypatch.setenv("NUMBAGEMM_WORKERS", "2")
    wanted = [fakes.build(name, after="abc", seconds=1 + (name == "b")) for name in "abca"]
    a, b, c, again = codes = builds.fetch(wanted)
    assert b == HERE and again == a and len({a, b, c}) == 3
    assert builds.fetch(wanted) == codes and len(fakes.names()) == 3


@pytest.mark.parametrize(("count", "seconds", "setting"), [(1, 9, "4"), (2, 0.5, "4"), (3, 9, "0")])
def test_no_worker_starts_for_little_work_or_if_turned_off(fakes, monkeypatch, count, seconds, setting):
    monkeypatch.setenv("NUMBAGEMM_WORKERS", setting)
    assert builds.fetch([fakes.build(str(i), seconds=seconds) for i in range(count)]) == [HERE] * count
    assert not builds._state.backlog._threads


def test_a_running_build_is_awaited_and_a_queued_one_jumps_the_queue(fakes):
    running, second, queued = fakes.build("running", after=["queued"]), fakes.build("second"), fakes.build("queued")
    builds.start([running, second, queued, running])
    fakes.await_begun("running")
    assert [code == HERE for code in builds.fetch([running, queued])] == [False, True]
    fakes.await_begun("second")
    assert fakes.names() == ["running", "queued", "second"]


def test_a_worker_takes_awaited_builds_before_the_background(fakes):
    builds.start([fakes.build("running", after=["own"]), fakes.build("later")])
    fakes.await_begun("running")
    assert from_worker(fakes, None) != HERE
    fakes.await_begun("later")
    assert fakes.names() == ["running", "own", "other", "later"]


def test_threads_build_once(fakes):
    wanted = [fakes.build(name) for name in "abc"]
    with ThreadPoolExecutor(8) as pool:
        assert len({tuple(codes) for codes in pool.map(builds.fetch, [wanted] * 8)}) == 1
    assert sorted(fakes.names()) == list("abc")


def test_a_search_runs_in_a_worker_and_starts_what_it_finds(fakes):
    builds.start_found(lambda: [fakes.note("search") or fakes.build("found")])
    until(lambda: cache.has("found"))
    assert fakes.pids("search") == fakes.pids("found") != [os.getpid()]


def test_the_backlog_is_bounded(fakes, monkeypatch):
    monkeypatch.setattr(builds, "MOST_QUEUED", 3)
    builds.start([fakes.build(str(i)) for i in range(50)])
    until(lambda: not builds._state.backlog._left)
    assert fakes.names() == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("workers", "backlog_size", "cold", "waits"),
    [(4, 2, True, True), (4, 2, False, False), (4, 9, True, False), (1, 1, True, False)],
)
def test_only_a_cold_program_waits_for_a_short_backlog(fakes, monkeypatch, workers, backlog_size, cold, waits):
    monkeypatch.setenv("NUMBAGEMM_WORKERS", str(workers))
    monkeypatch.setattr(builds, "MOST_WAIT_SECONDS", 600)
    builds.start([fakes.build(str(i), after=["stalled" if waits else "returned"]) for i in range(backlog_size)])
    if cold:
        builds.fetch([fakes.build("own")])
    assert not cache.has("0")
    fakes.note("stalled")
    builds.finish_background()
    assert [cache.has(str(i)) for i in range(backlog_size)] == [waits] * backlog_size
    fakes.note("returned")


def test_a_worker_has_no_gpu_and_our_numbagemm_and_imports_little(fakes):
    def facts():
        loaded = {"numpy", "numba", "pytest"} & sys.modules.keys()
        return repr((os.environ["CUDA_VISIBLE_DEVICES"], sys.modules["numbagemm"].__file__, loaded)).encode()

    assert from_worker(fakes, facts).decode() == repr(("", numbagemm.__file__, set()))


def test_only_background_work_has_a_low_priority(fakes):
    builds.start([Build("background", lambda: b"%d" % os.nice(0))])
    until(lambda: cache.has("background"))
    assert int(cache.read("background")) == min(os.nice(0) + 10, 19)
    assert int(from_worker(fakes, lambda: b"%d" % os.nice(0))) == os.nice(0)


def test_a_worker_ends_when_idle_and_is_replaced_when_worn(fakes, monkeypatch):
    monkeypatch.setattr(workers, "MOST_USES", 2)
    builds.start([fakes.build(name) for name in "abc"])
    fakes.await_begun("c")
    assert fakes.pids("a") == fakes.pids("b") != fakes.pids("c")
    until(lambda: not any(map(is_running, fakes.pids("a") + fakes.pids("c"))))


@pytest.mark.parametrize("fault", [lambda: os.kill(os.getpid(), signal.SIGKILL), lambda: 1 / 0, sys.exit])
def test_what_a_worker_fails_at_is_built_here(fakes, fault):
    assert from_worker(fakes, fault) == HERE
    builds.start([fakes.build("next")])
    until(lambda: cache.has("next"))


def test_a_worker_that_hangs_is_passed_over_and_then_killed(fakes, monkeypatch):
    monkeypatch.setattr(backlog, "PATIENCE_SECONDS", 0.1)
    monkeypatch.setattr(workers, "MOST_SECONDS", 3)
    assert from_worker(fakes, lambda: os.kill(os.getpid(), signal.SIGSTOP)) == HERE
    until(lambda: not is_running(fakes.pids("other")[0]))


@pytest.mark.parametrize("fault", ["no python", "an upgrade"])
def test_workers_that_cannot_start_are_given_up(fakes, monkeypatch, fault):
    if fault == "no python":
        monkeypatch.setattr(sys, "executable", "/no/python")
    else:
        monkeypatch.setattr(cache, "toolchain", lambda: "that of older sources")
    starts, start = [], workers._start
    monkeypatch.setattr(workers, "_start", lambda: starts.append(1) or start())
    wanted = [fakes.build(str(i)) for i in range(8)]
    builds.start(wanted)
    until(lambda: not builds._state.backlog._left)
    assert builds.fetch(wanted) == [HERE] * 8 and len(starts) == backlog.MOST_DEATHS


def test_what_cannot_be_pickled_is_built_here(fakes):
    lock = threading.Lock()
    builds.start([build := Build("key", lambda: lock and HERE)])
    until(lambda: not builds._state.backlog._left)
    assert not cache.has("key") and builds.fetch([build]) == [HERE]


def test_an_error_is_raised_by_the_build_itself(fakes):
    def fail():
        fakes.note("failing")
        raise TypeError("as it is")

    with pytest.raises(TypeError, match=r"^as it is$"):
        builds.fetch([fakes.build("own", after=["failing"]), Build("failing", fail)])
    assert fakes.pids("failing")[1:] == [os.getpid()]


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_results_come_back_when_the_disk_refuses_them(fakes, monkeypatch, code):
    def refuse(path, data):
        path.write_text("a part")
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(Path, "write_bytes", refuse)
    builds.start([early := fakes.build("early")])
    assert from_worker(fakes, None) != HERE
    fakes.await_begun("early")
    assert builds.fetch([early]) != [HERE] and len(fakes.names()) == 3
    assert not any(path.is_file() for path in cache.directory().rglob("*"))


@pytest.mark.parametrize("terminal", [True, False])
def test_a_stall_is_explained_only_on_a_terminal(monkeypatch, capsys, terminal):
    def make():
        for timer in threading.enumerate():
            if timer.name == "numbagemm notice":
                timer.join()
        return b""

    monkeypatch.setattr(notices, "STALL_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    builds.fetch([Build("key", make, "wgmma")])
    assert capsys.readouterr().err == f"numbagemm: compiling wgmma for the cache in {cache.directory()}\n" * terminal


@pytest.mark.parametrize("setting", ["-1", "many", "1.5"])
def test_a_bad_number_of_workers_is_refused(fakes, monkeypatch, setting):
    monkeypatch.setenv("NUMBAGEMM_WORKERS", setting)
    with pytest.raises(ValueError, match=f"NUMBAGEMM_WORKERS='{setting}' is not a number.*set it to 0"):
        builds.fetch([fakes.build("any")])


@pytest.mark.parametrize(
    ("allowed", "ranks", "cgroup", "count"),
    [
        (1, 1, {}, 0),
        (16, 1, {"cpu.max": "max 100000", "memory.max": "max"}, 15),
        (64, 1, {}, 16),
        (64, 8, {}, 7),
        (8, 8, {}, 7),
        (64, 1, {"cpu.max": "400000 100000"}, 3),
        (64, 1, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
        (64, 2, {"memory.max": str(8 * 2**30)}, 2),
    ],
)
def test_the_default_is_a_ranks_share_less_a_core(tmp_path, monkeypatch, allowed, ranks, cgroup, count):
    (tmp_path / "cpu").mkdir()
    for name, text in cgroup.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(worker_count, "CGROUP", tmp_path)
    monkeypatch.setattr(worker_count, "RANKS_VARIABLES", ["LOCAL_WORLD_SIZE"])
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(allowed))
    monkeypatch.setattr(os, "sysconf", lambda _: 2**20)
    assert worker_count._default.__wrapped__() == count


PROGRAM = """
import os, signal, sys, threading
from fake_builds import Fakes
from numbagemm.runtime import builds

fakes = Fakes(sys.argv[1])
fakes.note("main")
endless = fakes.build("endless", after=["never"])
"""


@pytest.fixture
def program(tmp_path):
    """Starts a script that has no guard on `__name__`, in a process group of its own as a shell would."""
    started = []

    def start(text):
        (script := tmp_path / "program.py").write_text(PROGRAM + text)
        environment = os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests/helpers'}"}
        popen = functools.partial(subprocess.Popen, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        started.append(popen([sys.executable, script, tmp_path], env=environment, process_group=0))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def test_exit_does_not_wait_for_a_worker_which_ends_too(fakes, program):
    process = program("builds.start([endless]); fakes.await_begun('endless')")
    assert process.communicate(timeout=50)[0] == "" and process.returncode == 0
    until(lambda: not is_running(*fakes.pids("endless")))
    assert fakes.names() == ["main", "endless"]


def test_a_forked_child_has_its_own_workers_and_keeps_no_others_alive(fakes, program):
    process = program("""
builds.start([endless])
fakes.await_begun("endless")
if not os.fork():
    builds.fetch([fakes.build("endless"), fakes.build("own", after=["other"], seconds=2), fakes.build("other")])
    fakes.note("fetched")
fakes.await_begun("end")
""")
    fakes.await_begun("fetched")
    process.kill()
    until(lambda: not is_running(fakes.pids("endless")[0]))
    assert is_running(*fakes.pids("fetched")) and fakes.pids("other") != fakes.pids("own")
    fakes.note("end")


def test_ctrl_c_interrupts_the_wait_and_spares_the_worker(fakes, program):
    process = program("""
signal.signal(signal.SIGINT, signal.default_int_handler)
wanted = [fakes.build("own", after=["slow"]), fakes.build("slow", after=["interrupted"])]
try:
    builds.fetch(wanted)
except KeyboardInterrupt:
    fakes.note("interrupted")
print(int(builds.fetch(wanted)[1]))
""")
    fakes.await_begun("own", "slow")
    os.killpg(process.pid, signal.SIGINT)
    assert [int(process.communicate(timeout=50)[0])] == fakes.pids("slow")


def test_a_thread_may_fetch_after_the_main_thread_has_ended(program):
    process = program("""
def late():
    threading.main_thread().join()
    print(len(builds.fetch([fakes.build(name) for name in "abc"])))

threading.Thread(target=late).start()
""")
    assert process.communicate(timeout=50)[0] == "3\n"
