import functools

import pytest

from numbagemm.runtime import gpu


@functools.cache
def chip():
    try:
        return gpu.get(gpu.current_ordinal()).chip
    except RuntimeError:
        return None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not chip():
        pytest.skip("needs a GPU")
    if item.get_closest_marker("hopper") and chip().arch != "sm_90a":
        pytest.skip("needs a Hopper GPU")
