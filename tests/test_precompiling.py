"""`precompile` and its command, and what is compiled ahead in the background. Most links are faked."""

import contextlib
import errno
import math
import os
import pickle
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from fake_builds import until
from recording import Phantom, Recorder, recording
from support import BF16, GPU, H100, ROOT, problem_of

import numbagemm as ng
from numbagemm.api import tune
from numbagemm.cli import main
from numbagemm.core.launch import LaunchList
from numbagemm.dispatch import ahead
from numbagemm.kernels import simt, sm90, stack
from numbagemm.planning.ranking import estimate
from numbagemm.planning.selection import MatmulJob
from numbagemm.planning.shortlist import shortlist
from numbagemm.runtime import builds, cache, compiler, host_code
from numbagemm.runtime.emulated import Emulated
from numbagemm.runtime.gpu_models import chip_named

X, W = np.empty((256, 512), BF16), np.empty((1024, 512), BF16)
LINEAR = partial(ng.matmul, X, W, transpose_b=True)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBAGEMM_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("NUMBAGEMM_WORKERS", "0")
    monkeypatch.setattr(builds, "_state", builds._State())
    host_code.functions()
    monkeypatch.setattr(host_code, "BUILD", host_code.BUILD._replace(make=lambda: b"code"))
    return tmp_path / "cache"


@pytest.fixture
def links(monkeypatch):
    made = []
    monkeypatch.setattr(compiler, "link", lambda *what: (made.append(what) or b"code", ""))
    return made


def is_cached(job, chip, target="cubin"):
    return all(cache.is_on_disk(compiler.build(launch, chip, target).key) for launch in job.launches(chip).launches)


def linear(rows):
    return MatmulJob(problem_of(np.empty((rows, 512), BF16), W.T), None, None)


def test_a_call_is_compiled_once_for_any_rows(links):
    count = ng.precompile(LINEAR, LINEAR, gpu="H100")
    assert all(is_cached(linear(rows), H100) for rows in (1, 17, 333, 2048, 9999))
    assert cache.is_on_disk(host_code.BUILD.key)
    assert ng.precompile(LINEAR, gpu="sm_90a:132") == count >= len(links) > 1
    assert len({compiler.identity(launch) for launch, *_ in links}) == len(links)


def test_calls_in_the_emulator_then_compile_nothing(monkeypatch):
    a = np.ones((2, 3, 3))
    with ng.emulate():
        call = partial(ng.matmul, a, a, config=stack.Config(), epilogue=lambda x: x + 0.25)
        assert ng.precompile(call) == 1  # as its sizes are compiled in
        monkeypatch.setattr(compiler, "link", None)
        np.testing.assert_array_equal(call(), a @ a + 0.25)


def test_an_operator_is_compiled_for_its_own_sizes(links):
    ng.precompile(partial(ng.spectral.contract, np.empty((4, 4)), np.empty((2, 4, 4, 4)), 1), gpu="A100")
    assert [(chip.arch, target) for _, chip, target in links] == [("sm_80", "cubin")]


def test_the_command_takes_weights_and_pickled_plans(links, folder, tmp_path, capsys):
    main(["precompile", "1024x512", "--gpu", "NVIDIA H100 80GB HBM3"])
    assert is_cached(linear(77), H100) and capsys.readouterr().out.endswith(f" kernel(s) are in {folder}\n")
    plan = pickle.loads((ROOT / "tests/stored/plan_5.pickle").read_bytes())
    (file := tmp_path / "plans").write_bytes(pickle.dumps([plan]))
    main(["precompile", str(file)])
    assert is_cached(MatmulJob(plan._problem, plan.kernel, plan.config), GPU or plan._planned.chip)


def test_the_commands_options_reach_the_product(monkeypatch):
    calls = []
    monkeypatch.setattr(ng.precompiling, "precompile", lambda *given, gpu: calls.extend(given))
    main(["precompile", "64x32", "--dtype", "int8", "--layout", "TN", "--bias", "--epilogue", "relu"])
    (a, b), options = calls[0].args, calls[0].keywords
    assert (a.shape[0], b.shape, b.dtype, options["bias"].dtype) == (32, (32, 64), np.int8, np.int32)
    assert (options["transpose_a"], options["transpose_b"], options["epilogue"]) == (True, False, "relu")


@pytest.mark.parametrize(
    ("argument", "message"),
    [("0x4", "neither NxK nor a file"), ("4x4x4", "neither NxK"), (__file__, "cannot be unpickled")],
    ids=["empty", "three sizes", "no pickle"],
)
def test_the_command_refuses(argument, message):
    with pytest.raises(SystemExit, match=message):
        main(["precompile", argument])


@pytest.mark.parametrize(
    ("given", "gpu", "error", "message"),
    [
        ((), "H100", TypeError, "nothing to precompile"),
        ((ng.matmul,), "H100", TypeError, "neither a plan nor a call"),
        ((partial(np.matmul, X, W),), "H100", TypeError, "neither a plan nor a call"),
        ((partial(ng.matmul, X, W),), "H100", ValueError, "columns must match"),
        ((partial(ng.matmul, X[:0], W.T),), "H100", ValueError, "is empty"),
        ((partial(LINEAR, kernel="wgmma"),), "A100", ValueError, "cannot serve"),
        *(((LINEAR,), gpu, ValueError, "gpu=.* is unknown") for gpu in ("V100", "sm_70:80", "sm_90a", "sm_90a:0", 0)),
    ],
)
def test_bad_arguments(given, gpu, error, message):
    with pytest.raises(error, match=message):
        ng.precompile(*given, gpu=gpu)


@pytest.mark.skipif(bool(GPU), reason="there is a GPU")
def test_with_no_gpu_a_call_must_name_one():
    with pytest.raises(RuntimeError, match="name the GPU to compile for"):
        ng.precompile(LINEAR)


@pytest.mark.parametrize(
    ("name", "arch", "sm_count"),
    [("h100", "sm_90a", 132), ("NVIDIA H100 PCIe", "sm_90a", 114), ("NVIDIA A100-SXM4-80GB", "sm_80", 108)],
)
def test_a_gpu_is_known_by_its_name(name, arch, sm_count):
    assert (chip_named(name).arch, chip_named(name).sm_count) == (arch, sm_count)


def test_a_cache_that_cannot_be_written_is_an_error_before_any_compile(links, folder):
    folder.write_text("a file, which stops root too")
    with pytest.raises(OSError, match=r"cannot write the cache in .*set NUMBAGEMM_CACHE_DIR"):
        ng.precompile(LINEAR, gpu="H100")
    assert not links


def test_so_is_a_disk_that_fills_up(links, monkeypatch):
    def write(key, code, write=cache.write):
        if len(links) > 1:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(key, code)

    monkeypatch.setattr(cache, "write", write)
    with pytest.raises(OSError, match="No space left"):
        ng.precompile(LINEAR, gpu="H100")


@pytest.mark.parametrize("workers", [0, 1])
def test_other_rows_are_found_and_compiled_by_a_worker_alone(links, monkeypatch, workers):
    def pinned(rows):
        problem = problem_of(np.empty((rows, 8), "i4"), np.empty((8, 8), "i4"))
        return MatmulJob(problem, "simt", simt.Config())

    monkeypatch.setenv("NUMBAGEMM_WORKERS", str(workers))
    monkeypatch.setattr(builds, "MOST_QUEUED", 1)  # the likeliest kernel is enough
    monkeypatch.setattr(ahead, "launches_for_any_rows", None)
    ahead.compile_other_rows(pinned(300), H100, "cubin")
    until(lambda: not builds._state.backlog._left)
    assert is_cached(pinned(1), H100) == bool(workers) and not links


@pytest.mark.parametrize(
    ("workers", "options", "counts"),
    [(4, {}, [2, 3]), (3, {}, []), (8, {"epilogue": lambda x: x + 0.25}, []), (8, {"config": sm90.CONFIGS[0]}, [0])],
    ids=["a few and then more", "too few workers", "a user's function", "pinned"],
)
def test_a_stall_starts_the_other_configs(links, monkeypatch, planned_afresh, workers, options, counts):
    started = []
    monkeypatch.setenv("NUMBAGEMM_WORKERS", str(workers))
    monkeypatch.setattr(builds, "start", started.append)
    monkeypatch.setattr(Recorder, "has_function", lambda *_: False)
    with recording(H100):
        for n, k in (8192, 512), (64, 512):
            ng.matmul(Phantom(2**40, (2048, k), (2 * k, 2), BF16), Phantom(2**41, (k, n), (2, 2 * k), BF16), **options)
    assert [min(3, sum(build.name == "wgmma" for build in each)) for each in started] == counts


def test_of_many_configs_a_stall_guesses_the_shortlist_and_then_quick_ones_that_are_nearly_best():
    job = MatmulJob(problem_of(np.empty((2048, 512), BF16), np.empty((8192, 512), BF16).T), None, None)
    (offer,) = (x for x in job.offers(H100) if x.weight)
    listed = set(offer.among(shortlist(offer.weight, H100)))
    guesses = [config for config in ahead._likely_configs(job, H100) if config in offer.configs]
    assert set(guesses[: len(listed)]) == listed and len(listed) < len(guesses) < len(offer.configs) // 2
    best = estimate(job.problem, job.choice(H100).config, H100)
    assert all(estimate(job.problem, x, H100) < 1.1 * best and len(x.widths) < 6 for x in guesses[len(listed) :])


def test_the_background_leaves_out_rows_far_beyond_those_met(monkeypatch):
    searches, rows = [], []
    monkeypatch.setenv("NUMBAGEMM_WORKERS", "1")
    monkeypatch.setattr(builds, "start_found", searches.append)
    monkeypatch.setattr(MatmulJob, "launches", lambda job, _: rows.append(job.problem.m) or LaunchList(()))
    for met, most in (301, 16384), (32768, 65536):
        ahead.compile_other_rows(linear(met), H100, "cubin")
        searches.pop()()
        assert (min(rows), max(rows)) == (1, most)


def test_a_weights_second_number_of_rows_starts_the_others_and_its_third_awaits_them(monkeypatch, planned_afresh):
    events = []
    monkeypatch.setattr(ahead, "compile_other_rows", lambda job, *_: events.append(job.problem.m))
    monkeypatch.setattr(builds, "finish_background", lambda: events.append("wait"))
    with recording(H100):
        for m in 100, 100, 200, 100, 200, 300, 400:
            ng.matmul(Phantom(2**40, (m, 520), (1040, 2), BF16), Phantom(2**41, (520, 72), (2, 1040), BF16))
    assert events == [200, "wait"]


def test_tune_compiles_all_its_variants_together_first(links, monkeypatch):
    monkeypatch.setenv("NUMBAGEMM_WORKERS", "1")
    monkeypatch.setattr(builds, "WORKER_START_SECONDS", math.inf)  # so that the faked links serve
    monkeypatch.setattr(Emulated, "clock", lambda _: contextlib.nullcontext(SimpleNamespace(stream=0)))
    monkeypatch.setattr(tune, "ROTATED_BYTES", None)  # stops it before it loads any kernel
    with ng.emulate(), pytest.raises(TypeError, match="NoneType"):
        ng.tune(ng.spectral.contract, np.ones((4, 4)), np.ones((9, 4, 4, 4)), 1)
    assert len({launch.program.threads for launch, *_ in links}) == 3
