import contextlib

import pytest
from support import GPU

import numbagemm as ng


def pytest_addoption(parser):
    parser.addoption("--wide", action="store_true", help="run the wide sweeps in the emulator too")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not GPU:
        pytest.skip("needs a GPU")
    if item.get_closest_marker("hopper") and GPU and GPU.arch != "sm_90a":
        pytest.skip("needs a Hopper GPU")
    if item.get_closest_marker("wide") and not GPU and not item.config.getoption("wide"):
        pytest.skip("needs a GPU, or --wide")


@pytest.fixture
def device():
    """The GPU if there is one, else the emulator."""
    with contextlib.nullcontext() if GPU else ng.emulate():
        yield
