"""A compile's garbage is collected in its own stall, and not in a later call."""

import gc
import uuid
import weakref

import pytest
from support import without_gpu

from numbagemm.runtime import builds


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.mark.parametrize("enabled", [True, False], ids=["collector on", "collector off"])
def test_a_build_leaves_no_young_garbage(enabled, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBAGEMM_CACHE_DIR", str(tmp_path))
    left = []

    def make():
        left.append(weakref.ref(cycle := Cycle()))
        gc.collect(0)  # which it survives
        del cycle
        return b"code"

    gc.enable() if enabled else gc.disable()
    try:
        assert builds.fetch([builds.Build(uuid.uuid4().hex, make)]) == [b"code"]
        assert (left[0]() is None) == enabled
    finally:
        gc.enable()


DUE = """
import gc, runpy
collect = runpy.run_path("numbagemm/runtime/garbage.py")["collect"]
full = lambda: gc.get_stats()[2]["collections"]
gc.collect()
before = full()
collect()
print(full() - before)
gc.disable()
kept = [[] for _ in range(200_000)]
for _ in range(12):
    gc.collect(1)
gc.enable()
collect()
print(full() - before)
"""


@pytest.mark.skipif("sys.version_info >= (3, 14)", reason="its collector may be incremental")
def test_a_full_collection_runs_only_if_it_is_due():
    assert without_gpu("-c", DUE).stdout.split() == ["0", "1"]
