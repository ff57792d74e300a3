"""`emulate` itself, and what happens with no GPU."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import cuda
from support import F16, F32, assert_equal, integers, poison, without_gpu

import numbagemm as ng
from numbagemm import cli, emulator
from numbagemm.core import notices
from numbagemm.runtime import devices

A, B = integers((48, 64), F16, 1), integers((64, 40), F16, 2)


@cuda.jit(lineinfo=True)
def reverse(values):
    tile, thread = cuda.shared.array(64, np.float32), cuda.threadIdx.x
    tile[thread] = values[thread]
    values[thread] = tile[63 - thread]


@cuda.jit
def fill(values, value):
    values[cuda.grid(1)] = value


def test_the_architecture_decides_the_kernel_until_its_block_ends():
    before = devices.current()
    with ng.emulate("sm_90a"):
        with ng.emulate("sm_80"):
            assert "mma on an emulated sm_80" in str(ng.plan(A, B))
            with pytest.raises(ValueError, match="needs a Hopper GPU"):
                ng.matmul(A, B, kernel="wgmma")
        assert ng.plan(A, B).kernel == "wgmma"
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(devices.current).result() is before
    assert devices.current() is before


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"arch": "sm_90"}, ValueError, "arch='sm_90' is unknown; use one of 'sm_75', .*'sm_90a'"),
        ({"arch": [9, 0]}, ValueError, r"arch=\[9, 0\] is unknown"),
        ({"seed": "x"}, TypeError, "seed='x' is not an integer"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        ng.emulate(**arguments)


@pytest.mark.parametrize(("a", "b"), [((1025, 1024), (1024, 1024)), ((4097, 1, 1), (1, 1)), ((10**5, 0), (0, 10**5))])
def test_a_product_past_the_limit_is_refused_at_once(a, b):
    a, b = (np.broadcast_to(F16.type(1), shape) for shape in (a, b))
    with ng.emulate(), pytest.raises(ValueError, match=r"too large for an emulated sm_90a, .* up to 1024\*\*3"):
        ng.matmul(a, b)


def test_a_new_result_starts_poisoned(monkeypatch):
    monkeypatch.setattr(emulator, "launch", lambda *_, **__: None)
    with ng.emulate():
        assert np.isnan(ng.matmul(A, B)).all()


@pytest.mark.parametrize("quiet", [0, 1000])
def test_only_long_work_shows_progress(quiet, monkeypatch, capsys):
    monkeypatch.setattr(notices, "QUIET_SECONDS", quiet)
    with ng.emulate():
        assert_equal(ng.matmul(A, B), A @ B)
    assert bool(re.fullmatch(r"(?s)\rnumbagemm: emulating, \d+%.*ended\n", capsys.readouterr().err)) == (not quiet)


def test_a_report_on_a_users_kernel_names_its_python_lines():
    line = reverse.py_func.__code__.co_firstlineno
    lines = rf"read before it arrived: .*test_emulate\.py:{line + 3}\).*\n.*warp 0 .*test_emulate\.py:{line + 4}\)"
    with ng.emulate("sm_75") as gpu:
        with pytest.raises(RuntimeError, match=lines):
            gpu.launch(reverse, 1, 64, np.zeros(64, F32))
        with pytest.raises(RuntimeError, match=r"out of bounds: .*\n.*thread 28\) of block \(1, 0, 0\)"):
            gpu.launch(fill, 2, 32, np.zeros(60, F32), 1.0)


def test_a_users_kernel_takes_any_strides_and_prints(capsys):
    @cuda.jit
    def kernel(source, target):
        target[cuda.grid(1)] = source[cuda.grid(1)]
        print("thread", cuda.grid(1), source[cuda.grid(1)])

    both = np.arange(6.0)
    with ng.emulate() as gpu:
        gpu.launch(kernel, 1, [2], np.broadcast_to(both[1:4], (2, 3))[0, ::2], both[-2::-2])
    assert both.tolist() == [0, 1, 3, 3, 1, 5]
    assert capsys.readouterr().out == "thread 0 1.000000\nthread 1 3.000000\n"


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((print, 1, 1), {}, TypeError, "kernel=.*print.* is not a kernel"),
        ((fill, 1, 1, A), {}, TypeError, r"fill takes the arguments \['values', 'value'\], and was given 1"),
        ((fill, 1, 1, [1], 1), {}, TypeError, "values is a list; pass NumPy arrays"),
        ((fill, 1, 1, A.astype(">f2"), 1), {}, TypeError, "values is an array of >f2"),
        ((fill, 1, 1, A, 2**64), {}, ValueError, "value=18446744073709551616 does not fit"),
        ((fill, 0, 1, A, 1), {}, ValueError, "grid=0 is not a grid"),
        ((fill, (1, 1, 1, 1), 1, A, 1), {}, ValueError, r"grid=\(1, 1, 1, 1\) is not a grid"),
        ((fill, 1, 1.0, A, 1), {}, ValueError, "block=1.0 is not a block"),
        ((fill, 1, (64, 32), A, 1), {}, ValueError, "has 2048 threads; use at most 1024"),
        ((fill, 1, 1, poison((1,), F32), 1.0), {"shared_bytes": -1}, ValueError, "shared_bytes=-1 is not a size"),
        ((fill, 1, 1, poison((1,), F32), 1.0), {"shared_bytes": 65537}, ValueError, "more than the 65536 .* on sm_75"),
    ],
)
def test_a_bad_launch(arguments, options, error, message):
    with ng.emulate("sm_75") as gpu, pytest.raises(error, match=message):
        gpu.launch(*arguments, **options)


def test_an_instruction_that_the_architecture_lacks_is_refused():
    @cuda.jit
    def kernel(out):
        out[0] = ng.isa.barriers.elect()

    with ng.emulate("sm_80") as gpu, pytest.raises(RuntimeError, match=r"(?s)sm_80.*elect.*sm_90"):
        gpu.launch(kernel, 1, 32, np.zeros(1))


def test_with_no_gpu_numpy_arrays_are_emulated_with_one_warning():
    script = """
import sys, numpy as np, numbagemm as ng
assert not {'torch', 'cupy'} & set(sys.modules)
for size in 8, 16:
    x = np.ones((size, size), np.float16)
    print(float(ng.matmul(x, x).sum()))
for action in lambda: ng.matmul(np.ones((2000, 2000)), np.ones((2000, 2000))), lambda: ng.to_device(x):
    try:
        action()
    except RuntimeError as error:
        print(error)
"""
    run = without_gpu("-W", "always::RuntimeWarning", "-c", script)
    assert re.fullmatch(r"512.0\n4096.0\n.*too large.*no CUDA GPU.*\n.*no CUDA GPU.*emulate.*\n", run.stdout)
    assert re.findall(r"(.*): RuntimeWarning: .* emulated sm_90a", run.stderr) == ["<string>:6"]


@pytest.mark.wide
def test_with_no_gpu_run_emulates_and_says_so():
    info, run = without_gpu("-m", "numbagemm", "info"), without_gpu("-m", "numbagemm", "run")
    assert info.returncode == 0 and "GPU: none" in info.stdout
    assert run.returncode == 0 and "Warning" not in run.stderr and "TFLOP" not in run.stdout
    assert re.match(r"(?s)emulating sm_90a on the CPU.*wgmma on an emulated.*error: 1\.\d+e-03", run.stdout)
    large = without_gpu("-m", "numbagemm", "run", "--shape", "99999x99999x99999")
    assert large.returncode == 1 and "too large" in large.stderr and len(large.stderr.splitlines()) == 1


@pytest.mark.wide
def test_with_no_gpu_check_emulates_the_kernels_of_an_architecture():
    few = "ARCHITECTURES=['sm_100a'], KERNELS=['wgmma', 'tcgen05', 'dmma', 'simt']"
    code = f"from numbagemm.cli.check import check; check.__globals__.update({few}); check(None)"
    printed = without_gpu("-c", code).stdout
    assert re.findall(r"emulated sm_100a +(\w+) +\w+ +ok", printed) == ["tcgen05", "dmma", "simt"]
    assert "default" not in printed


@pytest.mark.wide
def test_with_no_gpu_check_covers_every_architecture():
    run = without_gpu("-m", "numbagemm", "check")
    passed = set(re.findall(r"emulated (\w+) +(\w+) +\w+ +ok", run.stdout))
    kernels = "mma", "mma_turing", "register_tile", "sliced", "gemv", "stack", "simt"
    expected = {(f"sm_{arch}", kernel) for arch in (75, 80, 86, 89, "90a", "100a", 120) for kernel in kernels}
    expected -= {("sm_75", "mma"), ("sm_75", "sliced")}
    expected |= {("sm_90a", "wgmma"), ("sm_80", "dmma"), ("sm_90a", "dmma"), ("sm_100a", "dmma")}
    assert run.returncode == 0 and passed == expected | {("sm_100a", "tcgen05")}


def test_check_fails_on_a_wrong_result(monkeypatch, capsys):
    monkeypatch.setattr(emulator, "launch", lambda *_, **__: None)
    monkeypatch.setitem(cli.check.__globals__, "KERNELS", ["simt"])
    with ng.emulate("sm_75"), pytest.raises(SystemExit, match="2 of 2 checks failed"):
        cli.main(["check"])
    assert capsys.readouterr().out.count("FAILED: 27200 of 27200 elements are wrong") == 2
