import contextlib
import json
import pickle
import re
import subprocess
import sys
import warnings
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support import B200, BF16, E4M3, F16, F32, F64, GPU, H100, ROOT, integers, pinned, python, without_gpu

import numbagemm as ng
from numbagemm import cli
from numbagemm.api import tune as tuning
from numbagemm.core import notices
from numbagemm.core.chip import Winner
from numbagemm.core.problem import EpilogueSpec
from numbagemm.core.views import dense
from numbagemm.kernels import gemv, sm80, sm90, sm100, stack
from numbagemm.kernels.registry import KERNELS
from numbagemm.planning.selection import MatmulJob, choose
from numbagemm.planning.shapes import Fused, describe
from numbagemm.planning.stored import plain, restored, workload
from numbagemm.runtime import devices, winners
from numbagemm.runtime.emulated import Emulated
from numbagemm.spectral import Config, contract

D, U = integers((4, 4), F64), integers((9, 4, 4, 4), F64)
X, W = dense((16, 4096), BF16), dense((4096, 4096), BF16)
ODD = sm90.Config(64, 48, 3)  # which no model chooses


def linear(x=X, w=W, out=None, **terms):
    """The Problem of `x @ w.T`."""
    return describe(x, w, out, None, (False, True), terms=Fused(**terms))[0]


def stored(problem, kernel, config, chip=H100):
    """The chip, as a process finds it once this has won."""
    winners.record(chip, workload(problem), Winner(kernel, config if type(config) is tuple else plain(config)), 1, 2)
    return winners.recalled(chip)


@pytest.fixture
def clock(monkeypatch, planned_afresh):
    """Lends the emulator one. A launch takes `cost(launch)` seconds, and is compiled and run only if `real`."""
    clock = SimpleNamespace(stream=0, real=False, cost=lambda launch: 1, queued=[], replayed=[])
    load = Emulated.load

    def loaded(device, launch):
        def bind(views, *others):
            def run():
                clock.queued.append((launch, views))
                if clock.real:
                    load(device, launch).bind(views, *others).run()

            return SimpleNamespace(run=run)

        return SimpleNamespace(launch=launch, bind=bind, registers=0)

    def timer(work):
        clock.queued = graph = []
        work()
        return lambda: clock.replayed.append(graph) or sum(clock.cost(launch) for launch, _ in graph)

    clock.timer = timer
    monkeypatch.setattr(Emulated, "load", loaded)
    monkeypatch.setattr(Emulated, "has_function", lambda *_: not clock.real)
    monkeypatch.setattr(Emulated, "clock", lambda _: contextlib.nullcontext(clock))
    with ng.emulate():
        yield clock


def test_it_ranks_every_config_by_the_devices_clock_and_leaves_out_alone(clock, monkeypatch, tuning_file):
    monkeypatch.setattr(tuning, "MOST_SETS", 2)
    clock.real, clock.cost = True, lambda launch: 1 + abs(launch.program.threads // 32 - 4)
    found = ng.tune(contract, D[:3], U, 2, out := np.ones((9, 4, 3, 4)), accumulate=True)
    assert list(found.seconds.items()) == [(Config(4), 1), (Config(2), 3), (Config(8), 5)]
    assert found.config == Config(4) and str(found).endswith("5.00x  default") and (out == 1).all()
    assert not tuning_file.exists()


@pytest.mark.parametrize(("rotated", "sets"), [(1, 1), (100_000, 5), (10**9, 64)])
def test_a_burst_rotates_through_copies_and_writes_none_of_the_callers(clock, monkeypatch, rotated, sets):
    monkeypatch.setattr(tuning, "ROTATED_BYTES", rotated)
    clock.cost = lambda launch: 5e-6
    a, b, out, amax = (np.ones(shape, F32 if shape == 1 else F16) for shape in [(64, 64)] * 3 + [1])
    found = ng.tune(ng.matmul, a, b, out, amax=amax, kernel="mma")
    assert list(found.seconds.values()) == pytest.approx([5e-6] * len(found.seconds))
    burst = clock.replayed[-1]
    addresses = {name: {views[name].address for _, views in burst} for name in ("a", "b", "out", "amax")}
    assert {len(each) for each in addresses.values()} == {sets} and len(burst) == pytest.approx(400, rel=0.1)
    assert out.ctypes.data not in addresses["out"] and amax.ctypes.data not in addresses["amax"] and amax == 1
    leaders = clock.replayed[-tuning.ROUNDS * len(found.seconds) :: len(found.seconds)]
    assert len(set(map(id, leaders))) == min(tuning.ROUNDS, len(found.seconds))


def test_what_cannot_be_timed_is_refused():
    with ng.emulate():
        with pytest.raises(RuntimeError, match="no model of time; tune on a GPU"):
            ng.tune(ng.matmul, D, D)
        with pytest.raises(ValueError, match="takes no time"):
            ng.tune(contract, D, U[:0], 1)
        with pytest.raises(TypeError, match=r"function=.* has no Configs"):
            ng.tune(np.matmul, D, D)
        with pytest.raises(TypeError, match=r"function=.* has no Configs"):
            ng.tune(ng.quantize, D, "float8_e4m3fn")


@pytest.mark.gpu
def test_the_winner_of_an_operator_can_be_pinned():
    u, out = ng.to_device(U), ng.to_device(U)
    tuning = ng.tune(contract, D, u, 3, out, accumulate=True)
    assert len(tuning.seconds) == 6 and all(0 < time < 1 for time in tuning.seconds.values())
    contract(D, u, 3, out, accumulate=True, config=tuning.config)
    np.testing.assert_array_equal(ng.to_host(out), U + U @ D.T)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [F16, F64], ids=str)
def test_the_winner_of_a_product_can_be_pinned(dtype):
    a, c = integers((4096, 64), dtype) // 3, integers((64, 64), dtype)
    array, out = ng.to_device(a), ng.to_device(c)
    tuning = ng.tune(ng.matmul, array, array, out, transpose_a=True, beta=1)
    assert len(tuning.seconds) > 2 and tuning.default == ng.plan(array, array, transpose_a=True).config
    ng.matmul(array, array, out, transpose_a=True, beta=1, config=tuning.config)
    np.testing.assert_array_equal(ng.to_host(out), (a.T.astype(F64) @ a + c).astype(dtype))


@pytest.mark.gpu
def test_a_short_kernel_is_timed_without_the_host_and_nothing_of_the_callers_is_written():
    a, out, amax = (ng.to_device(np.ones(shape, F16 if shape != 1 else F32)) for shape in ((64, 64), (64, 64), 1))
    found = ng.tune(ng.matmul, a, a, out, amax=amax)
    assert 0.5e-6 < found.seconds[found.config] < 50e-6
    assert all((ng.to_host(each) == 1).all() for each in (a, out, amax))


def test_a_winner_serves_its_workload_whatever_the_epilogue_or_the_fold(tuning_file):
    chip, why = stored(linear(), "wgmma", ODD), f"it was tuned, and is from {tuning_file}"
    fused = linear(bias=dense((4096,), BF16), epilogue=EpilogueSpec("relu"))
    padded = linear(X._replace(strides=(8320, 2)))
    for problem in linear(), linear(fast=True), fused, padded, linear(dense((2, 8, 4096), BF16)):
        for kernel in None, "wgmma":
            choice = choose(problem, chip, kernel)
            assert choice.config == ODD and choice.reasons[-1].endswith(why)
    assert choose(linear(), chip, "mma").kernel == "mma"
    assert choose(linear(), chip, "wgmma", sm90.CONFIGS[0]).config == sm90.CONFIGS[0]
    assert winners.recalled(B200) == B200


def test_other_calls_keep_the_models_choice():
    x, w = dense((16, 4096), E4M3), dense((4096, 4096), E4M3)
    stored(linear(x, w), "mma", sm80.CONFIGS[-1])
    chip = stored(linear(), "wgmma", ODD)
    for problem in (
        linear(dense((17, 4096), BF16)),
        linear(w=W.transposed),
        linear(out=dense((16, 4096), F32)),
        linear(out=dense((4096, 16), BF16).transposed),
        linear(X._replace(address=2)),
        linear(x._replace(strides=(4097, 1)), w),
        linear(x, w, fast=True),
        linear(x, w, scale_a=dense((16, 32), F32)),
        linear(w=dense((1, 4096, 4096), BF16), offsets=dense((2,), np.dtype("i4"))),
    ):
        assert choose(problem, chip) == choose(problem, H100)


@pytest.mark.parametrize(
    ("kernel", "config"),
    [
        ("gone", ODD),
        ("tcgen05", sm100.CONFIGS[0]),
        ("wgmma", ("Gone", {})),
        ("wgmma", ("Config", plain(ODD)[1] | {"new": 1})),
        ("wgmma", ("Config", plain(ODD)[1] | {"stages": 99})),
    ],
)
def test_a_winner_that_cannot_run_is_passed_over(kernel, config):
    assert choose(linear(), stored(linear(), kernel, config)) == choose(linear(), H100)


@pytest.mark.filterwarnings("ignore:.*has not been checked")
def test_a_winner_on_trial_still_needs_its_pass():
    chip = stored(linear(), "tcgen05", config := replace(sm100.CONFIGS[0], stages=2), B200)
    assert choose(linear(), chip).kernel == "mma" and choose(linear(), chip, "tcgen05").config == config
    assert choose(linear(), chip._replace(passed=frozenset({"tcgen05"}))).config == config


def test_every_config_comes_back_from_the_file():
    pairs = [(name, config) for name, kernel in KERNELS.items() for config in kernel.configs]
    for kernel, config in *pairs, ("gemv", gemv.Config()), ("stack", stack.Config()):
        (winner,) = stored(linear(), kernel, config).tuned.winners.values()
        assert restored(KERNELS[kernel].forms, winner.config) == config


@pytest.mark.parametrize("format", range(1, winners.FORMAT + 1))
def test_a_file_of_each_format_still_opens(format, monkeypatch):
    monkeypatch.setenv("NUMBAGEMM_TUNING_FILE", str(ROOT / f"tests/stored/tuning_{format}.json"))
    assert choose(linear(), winners.recalled(H100)).config == sm90.Config(64, 48, 3, (1, 2))


@pytest.mark.parametrize("form", [("ByThread", {}), ("ByWarp", {"tile_m": 8, "tile_n": 8, "tile_k": 8})], ids=str)
def test_a_winner_of_a_retired_form_stays_in_the_file_and_is_passed_over(form, tuning_file, planned_afresh):
    a, b = integers((64, 4, 4), F64, 1), integers((64, 4, 4), F64, 2)
    with ng.emulate():
        device = devices.current()
        stored(describe(x := dense(a.shape, F64), x, None, None)[0], "dmma", form, device.chip)
        (entry,) = json.loads(tuning_file.read_text())["entries"]
        device.chip = stored(linear(), "wgmma", ODD, device.chip)
        assert entry in json.loads(tuning_file.read_text())["entries"] and len(device.chip.tuned.winners) == 2
        assert choose(linear(), device.chip).config == ODD
        for kernel in None, "dmma":
            np.testing.assert_array_equal(ng.matmul(a, b, kernel=kernel), a @ b)


def test_a_specialist_is_timed_against_the_kernel_with_which_it_competes():
    problem = linear(*[dense((2048, 2048), F64)] * 2)
    assert {job.kernel for job in MatmulJob(problem, None, None).variants(H100).values()} == {"dmma", "sliced"}
    assert {job.kernel for job in MatmulJob(problem, "dmma", None).variants(H100).values()} == {"dmma"}


def test_the_file_is_among_the_users_data(monkeypatch, tmp_path):
    monkeypatch.delenv("NUMBAGEMM_TUNING_FILE")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert winners.path() == tmp_path / "numbagemm/tuning.json"
    monkeypatch.delenv("XDG_DATA_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert winners.path() == tmp_path / ".local/share/numbagemm/tuning.json"


GOOD = (ROOT / "tests/stored/tuning_1.json").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "is damaged"),
        ("[]", "is damaged"),
        (GOOD[:-20], "is damaged"),
        (GOOD.replace('"layout"', '"lay"'), "is damaged .'layout' is missing"),
        (GOOD.replace("48", "48.0"), "is damaged .48.0 is neither"),
        ('{"format": 2}', "format 2, of a later numbagemm; upgrade"),
    ],
    ids=range(6),
)
def test_a_file_of_no_use_is_ignored_with_one_warning_and_never_overwritten(text, said, tuning_file):
    tuning_file.parent.mkdir()
    tuning_file.write_text(text)
    notices.SAID.clear()
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert winners.recalled(H100) == H100 and winners.recalled(B200) == B200
    assert len(caught) == 1 and re.search(said, str(caught[0].message))
    with pytest.raises(SystemExit, match=f"{said}.*NUMBAGEMM_TUNING_FILE"):
        cli.main(["tune", "8x8x8"])
    assert tuning_file.read_text() == text


def test_a_file_that_cannot_be_written_says_so(tuning_file):
    tuning_file.parent.write_text("a file, which stops root too")
    with pytest.raises(OSError, match=r"cannot write .* set NUMBAGEMM_TUNING_FILE"):
        stored(linear(), "wgmma", ODD)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("", "no shape to tune"),
        ("8x8x8 8x8", "'8x8' is not MxNxK or BxMxNxK"),
        ("8x8x8 --shape 8x0x8", "'8x0x8' .* sizes of 1 or more"),
        ("8x8x8 --dtype float7", "--dtype has the unsupported type float7"),
        ("8x8x8 --out-dtype int8", "int8, which cannot hold"),
        ("8x8x8 --layout XY", "--layout: invalid choice: 'XY'"),
        ("8x8x8 --precision low", "--precision: invalid choice: 'low'"),
    ],
)
def test_the_command_checks_its_arguments_first(arguments, said, clock, tuning_file, capsys):
    with pytest.raises(SystemExit) as caught:
        cli.main(["tune", *arguments.split()])
    assert re.search(said, f"{caught.value} {capsys.readouterr().err}")
    assert not clock.queued and not tuning_file.parent.exists()


def test_the_command_needs_a_gpu(tuning_file):
    run = without_gpu("-m", "numbagemm", "tune", "8x8x8")
    assert run.returncode == 1 and "tuning needs a GPU" in run.stderr and not tuning_file.parent.exists()


@pytest.mark.parametrize(("layout", "dtype"), [("NN", "int8"), ("NT", "bfloat16"), ("TN", "u2"), ("TT", "complex64")])
def test_the_command_stores_what_such_calls_look_up(layout, dtype, clock, monkeypatch):
    monkeypatch.setattr(tuning, "MOST_SETS", 2)
    cli.main(["tune", "1x24x32", "3x16x1x48", "--shape", "5x7x1", "--layout", layout, "--dtype", dtype])
    device = devices.current()
    device.chip = winners.recalled(device.chip)
    for a, b in ((1, 32), (32, 24)), ((3, 16, 48), (3, 48, 1)), ((5, 1), (1, 7)):
        a, b = np.ones(a, dtype), np.ones(b, dtype)
        a, b = (x.mT.copy().mT if order == "T" else x for x, order in zip((a, b), layout, strict=True))
        assert "it was tuned" in str(plan := ng.plan(a, b)) and str(pickle.loads(pickle.dumps(plan))) == str(plan)


def test_the_command_merges_and_a_winner_must_beat_the_model_by_more_than_noise(clock, tuning_file, capsys):
    device, problem = devices.current(), linear(*[dense((64, 64), np.dtype("i2"))] * 2)
    own, other, *_ = MatmulJob(problem, None, None).variants(device.chip)
    stored(linear(), "wgmma", ODD)
    for cost, winner, said in (0.8, other, "1.25x as fast as the untuned"), (0.995, own, "us, the untuned choice"):
        clock.cost = lambda launch, cost=cost: cost if launch == pinned(problem, other, device.chip).launch else 1
        cli.main(["tune", "64x64x64", "--dtype", "int16"])
        printed = capsys.readouterr().out
        assert said in printed and str(winner) in printed and f"stored in {tuning_file}" in printed
        device.chip = winners.recalled(device.chip)
        assert choose(problem, device.chip).config == winner
    assert [entry["gpu"] for entry in json.loads(tuning_file.read_text())["entries"]] == [H100.name, device.chip.name]
    assert [x for x in tuning_file.parent.iterdir() if x.suffix != ".lock"] == [tuning_file]


def test_an_interrupt_loses_only_the_shape_in_hand(clock, tuning_file):
    clock.cost = lambda launch: sys.exit("interrupted") if tuning_file.exists() else 1
    with pytest.raises(SystemExit, match="interrupted"):
        cli.main(["tune", "8x8x8", "16x16x16"])
    assert [key.sizes for _, key in winners.read()] == [(1, 8, 8, 8)]


LATER = """
import numpy as np, numbagemm as ng
x, w = (ng.to_device(np.ones(shape, "f2")) for shape in ((16, 512), (256, 512)))
print(ng.plan(x, w, transpose_b=True), (ng.to_host(ng.matmul(x, w, transpose_b=True)) == 512).all())
"""


@pytest.mark.gpu
def test_a_later_process_uses_what_the_command_stored(tuning_file):
    run = python("-m", "numbagemm", "tune", "16x256x512", "--shape", "2x16x256x512", "--dtype", "float16")
    assert run.returncode == 0 and f"stored in {tuning_file}" in run.stdout, run.stderr
    first, second = winners.recalled(GPU).tuned.winners.values()
    config = restored(KERNELS[first.kernel].forms, first.config)
    assert second.kernel == first.kernel and str(config) in run.stdout
    later = python("-c", LATER)
    assert str(config) in later.stdout and later.stdout.endswith(f"is from {tuning_file} True\n"), later.stderr


def test_two_writers_keep_all_their_entries():
    script = """
import sys
from numbagemm.core.chip import Chip, Winner, Workload
from numbagemm.runtime import winners

print(flush=True)
sys.stdin.read()
for size in range(40):
    workload = Workload(("float16",) * 3, "NT", "full", (int(sys.argv[1]), size, 8, 8))
    winners.record(Chip("any", (9, 0), 1), workload, Winner("simt", ("Config", {})), 1, 2)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": ROOT}
    with contextlib.ExitStack() as stack:
        writers = [stack.enter_context(subprocess.Popen([sys.executable, "-c", script, x], **pipes)) for x in "12"]
        for writer in writers:
            writer.stdout.readline()
        for writer in writers:  # so that they start together
            writer.stdin.close()
    assert len(winners.read()) == 80
