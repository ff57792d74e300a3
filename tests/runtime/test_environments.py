"""Beside the libraries that other versions of PyTorch and CuPy bring."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import without_gpu

from numbagemm.runtime.streams import stream_handle

# A kernel of ours, and one of a user's whose float16 arithmetic takes NVRTC too.
COMPILES = """
import numpy as np
from numba import cuda
from numbagemm.cli import main

@cuda.jit
def square(x):
    x[0] *= x[0]

main(["info"])
with ng.emulate() as gpu:
    gpu.launch(square, 1, 1, x := np.full(1, 3, np.float16))
    print(ng.matmul(x, x, kernel="simt"))
"""
IMPORT = "import numbagemm as ng\n"


def setting(variable):
    """A folder into which `.ci/run` has installed those libraries."""
    return os.environ.get(variable) or pytest.skip(f"needs {variable}")


@pytest.mark.parametrize("first", ["theirs", "ours"])
def test_beside_the_libraries_of_cuda_12(first, tmp_path):
    files = [str(next(Path(setting("CUDA_12_LIBRARIES")).rglob(f"lib{x}.so.12"))) for x in ("nvJitLink", "nvrtc")]
    theirs = f"import ctypes; [ctypes.CDLL(file, ctypes.RTLD_GLOBAL) for file in {files}]\n"  # as PyTorch loads them
    steps = [theirs, IMPORT] if first == "theirs" else [IMPORT, theirs]
    run = without_gpu("-c", "".join(steps) + COMPILES, NUMBAGEMM_CACHE_DIR=str(tmp_path))
    assert "nvJitLink 13." in run.stdout and run.stdout.endswith("81.0\n"), run.stderr


def test_a_linker_that_is_older_than_the_compiler_gives_the_command_that_mends_it(tmp_path):
    """As PyTorch 2.11 and 2.12 leave it."""
    folder = setting("CUDA_13_0_LINKER")
    run = without_gpu("-c", IMPORT + COMPILES, NUMBAGEMM_CACHE_DIR=str(tmp_path), PYTHONPATH=folder)
    assert "NVVM 13." in run.stdout and "nvJitLink 13.0" in run.stdout
    assert run.stderr.count("Traceback") == 1 and 'run `pip install "nvidia-nvvm==13.0.*"`' in run.stderr, run.stderr


def test_so_do_bindings_for_cuda_12(tmp_path):
    (folder := tmp_path / "cuda_bindings-12.9.4.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: cuda-bindings\nVersion: 12.9.4\n")
    run = without_gpu("-c", IMPORT, PYTHONPATH=str(tmp_path))
    assert "12.9.4 is installed" in run.stderr and 'run `pip install "cuda-bindings>=13.1,<14"`' in run.stderr


def test_streams_from_before_the_protocol():
    of_torch, of_cupy = SimpleNamespace(cuda_stream=0x70), SimpleNamespace(ptr=0x90, wait_event=None)
    assert (stream_handle(of_torch), stream_handle(of_cupy)) == (0x70, 0x90)
    with pytest.raises(TypeError, match="is not a stream"):
        stream_handle(SimpleNamespace(ptr=0x90))  # such as CuPy's memory
