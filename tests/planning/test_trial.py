"""A kernel that has never met its hardware is a default only where `numbagemm check` has passed it."""

import functools
import os
import subprocess
import sys
import time
import warnings
from types import SimpleNamespace

import pytest
from support import B200, BF16, C64, E4M3, E5M2, F16, F32, F64, GPU, I8, I32, check, operands, problem_of, without_gpu

import numbagemm as ng
from numbagemm import cli
from numbagemm.cli import cases
from numbagemm.core import notices
from numbagemm.core.views import dense
from numbagemm.kernels import sm100
from numbagemm.planning.selection import choose
from numbagemm.planning.shapes import Fused
from numbagemm.runtime import cache, devices, trials

CHECKED = B200._replace(passed=frozenset({"tcgen05"}))
command = sys.modules["numbagemm.cli.check"]


@pytest.fixture(autouse=True)
def nothing_said_yet():
    choose.cache_clear()
    notices.SAID.clear()


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBAGEMM_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_until_then_the_default_is_mma_and_says_so_once():
    with ng.emulate("sm_100a"), pytest.warns(RuntimeWarning, match="`numbagemm check`.*kernel='tcgen05'") as caught:
        check(*operands(40, 48, 56, F16))
        plan = ng.plan(*operands(64, 64, 64, F16))
    assert plan.kernel == "mma" and "has not passed `numbagemm check`" in str(plan)
    assert [warning.filename for warning in caught] == [check.__code__.co_filename]


def test_nothing_is_said_once_it_has_passed_or_if_a_kernel_is_named_or_it_could_not_serve():
    plain = problem_of(*operands(64, 64, 64))
    with warnings.catch_warnings(action="error"):
        assert choose(plain, CHECKED).kernel == choose(plain, B200, "tcgen05").kernel == "tcgen05"
        assert choose(plain, B200, "mma").kernel == choose(problem_of(*operands(8, 8, 0)), B200).kernel == "mma"


@pytest.mark.parametrize(
    ("problem", "chip", "reason"),
    [
        (problem_of(*operands(8, 16, 16, I8, I32)), CHECKED._replace(capability=(10, 3)), "int8 only on sm_100a"),
        (problem_of(*operands(8, 8, 256, E4M3, F32), terms=Fused(scale_a=dense((8, 2), F32))), CHECKED, "no block"),
        (problem_of(*operands(8, 8, 0)), CHECKED, "TMA cannot address a"),
        (problem_of(*operands(16, 16, 8)), CHECKED._replace(capability=(12, 0)), "sm_100a or sm_103a.*not sm_120"),
    ],
)
def test_what_it_does_not_take_goes_to_mma(problem, chip, reason):
    assert choose(problem, chip).kernel == "mma"
    with pytest.raises(ValueError, match=f"kernel='tcgen05' .*{reason}"):
        choose(problem, chip, "tcgen05")


@pytest.fixture
def check_on_a_b200(own_cache, monkeypatch):
    """Runs the command as if each child gave the next of these results."""

    def run(*results):
        tried, results = [], iter(results)
        monkeypatch.setattr(devices, "current", lambda: SimpleNamespace(chip=B200))
        monkeypatch.setattr(command, "KERNELS", ["tcgen05"])
        monkeypatch.setattr(command, "in_child", lambda outcome: tried.append(outcome) or next(results, "ok"))
        cli.main(["check"])
        return tried

    return run


def test_a_pass_holds_for_that_model_and_those_sources_until_a_failure(check_on_a_b200, monkeypatch, capsys):
    assert trials.recalled(B200) == B200
    assert len(check_on_a_b200()) == len(cases.trial("tcgen05", B200))
    assert trials.recalled(B200) == CHECKED and "tcgen05 is now a default on B200" in capsys.readouterr().out
    assert not trials.recalled(B200._replace(name="B300")).passed
    with monkeypatch.context() as upgraded:
        upgraded.setattr(cache, "toolchain", lambda: "another")
        assert not trials.recalled(B200).passed
    with pytest.raises(SystemExit, match="1 of 3 checks failed"):
        check_on_a_b200("ok", "ok", "FAILED: on purpose")
    assert not trials.recalled(B200).passed


def test_the_trial_takes_every_config_and_each_type_that_the_chip_has():
    b200, b300 = (cases.trial("tcgen05", B200._replace(capability=(10, minor))) for minor in (0, 3))
    assert {case.config for case in b200} == {None, *sm100.CONFIGS, *sm100.NARROW_CONFIGS, *sm100.SWAPPED_CONFIGS}
    assert {case.dtype for case in b200} == {F16, BF16, E4M3, E5M2, I8, F32, C64, F64}
    assert {case.ending for case in b200} == {"stored", "gated", "reduced"}
    assert b300 == [case for case in b200 if case.dtype not in (I8, F64)]


def test_a_pass_that_cannot_be_recorded_is_an_error(check_on_a_b200, own_cache):
    own_cache.write_text("a file, which stops root too")
    with pytest.raises(SystemExit, match=r"cannot record the check .* NUMBAGEMM_CACHE_DIR"):
        check_on_a_b200()
    assert not trials.recalled(B200).passed


def test_an_interrupted_check_leaves_no_pass(check_on_a_b200, monkeypatch):
    check_on_a_b200()
    monkeypatch.setattr(command, "trial", lambda *_: sys.exit("interrupted"))
    with pytest.raises(SystemExit, match="interrupted"):
        check_on_a_b200()
    assert not trials.recalled(B200).passed


def test_a_child_that_hangs_or_dies_has_failed(monkeypatch):
    assert cases.in_child(functools.partial(os._exit, 3)).startswith("FAILED: its process ended with status 3")
    monkeypatch.setattr(cases, "TIME_LIMIT", 0.2)
    assert cases.in_child(functools.partial(time.sleep, 600)) == "FAILED: it did not end within 0.2 s"


def test_the_benchmark_says_that_it_has_no_card():
    run = without_gpu("bench/blackwell.py")
    assert run.returncode == 1 and run.stderr.startswith("this benchmark needs a Blackwell GPU") and not run.stdout


@pytest.mark.gpu
@pytest.mark.hopper
def test_a_trial_on_a_real_gpu_with_the_hopper_kernel_in_its_place(own_cache):
    code = """if True:
        from cuda.bindings import driver
        from numbagemm.cli import cases, main
        from numbagemm.cli.check import check
        from numbagemm.runtime import devices
        assert not devices.current().chip.passed and not driver.cuDevicePrimaryCtxGetState(0)[2]
        few = lambda *arguments: [cases.trial(*arguments)[i] for i in (0, 7, -1)]
        check.__globals__.update(KERNELS=["wgmma"], ON_TRIAL={"wgmma"}, trial=few)
        main(["check"])"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).count(" ok ") == 3
    assert trials.recalled(GPU).passed == {"wgmma"}


@pytest.mark.wide
@pytest.mark.blackwell
def test_the_whole_trial_passes():
    arch, chip = (None, GPU) if GPU else ("sm_100a", B200._replace(sm_count=4))
    for case in cases.trial("tcgen05", chip):
        assert cases.in_child(functools.partial((case if GPU else case._replace(repeats=0)).outcome, arch)) == "ok", (
            case
        )
