import contextlib
import copy
import gc
import os
import uuid

# No file can be there. It comes first, as to find the GPU is to read its stored tuning.
os.environ["NUMBAGEMM_TUNING_FILE"] = os.path.join(os.devnull, "tuning.json")

import pytest
from support import GPU, forget_routes

import numbagemm as ng
from numbagemm.dispatch import choosing, loading
from numbagemm.dispatch.call import Call
from numbagemm.kernels import sm100
from numbagemm.planning import selection, shortlist
from numbagemm.runtime import compiler, gpu
from numbagemm.runtime.emulated import ARCHITECTURES

# For xdist's workers, which have a core each. More threads would only spin between the emulator's small products.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("NUMBAGEMM_WORKERS", "0")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or one worker would take most of the GPU


def pytest_collection_finish():
    """A compile makes millions of objects, and each full collection would walk all the tests too."""
    gc.freeze()
    gc.set_threshold(200_000)


def pytest_runtest_logfinish():
    """Nor need it walk what Numba keeps of earlier compiles."""
    gc.collect()
    gc.freeze()


def pytest_addoption(parser):
    parser.addoption("--wide", action="store_true", help="run the wide sweeps in the emulator too")
    parser.addoption("--share", metavar="I/N", help="run only share I, of N, of the cases that need --wide")


def pytest_collection_modifyitems(config, items):
    if share := config.getoption("share"):
        place, count = map(int, share.split("/"))
        wide = [item for item in items if item.get_closest_marker("wide")]
        items[:] = wide[place % count :: count]
        config.option.wide = True


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not GPU:
        pytest.skip("needs a GPU")
    if item.get_closest_marker("hopper") and GPU and GPU.arch != "sm_90a":
        pytest.skip("needs a Hopper GPU")
    if item.get_closest_marker("blackwell") and GPU and GPU.capability not in sm100.CAPABILITIES:
        pytest.skip("needs a Blackwell GPU")
    if item.get_closest_marker("wide") and not GPU and not item.config.getoption("wide"):
        pytest.skip("needs a GPU, or --wide")


@pytest.fixture(autouse=True)
def tuning_file(tmp_path_factory):
    """Each test has its own, so that neither the user's nor another test's changes what its processes choose."""
    file = tmp_path_factory.getbasetemp() / uuid.uuid4().hex / "tuning.json"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NUMBAGEMM_TUNING_FILE", str(file))
        yield file


@pytest.fixture
def device(request):
    """The GPU if there is one, else the emulator."""
    arch = "sm_100a" if request.node.get_closest_marker("blackwell") else "sm_90a"
    with contextlib.nullcontext() if GPU else ng.emulate(arch):
        yield


@pytest.fixture
def as_older_chip(monkeypatch):
    """Makes the GPU pass for an older one, whose PTX the driver compiles. The test must load some."""
    compiled, loaded = compiler.compiled, []

    def as_ptx(launch, chip, target):
        loaded.append(compiled(launch, chip, "ptx") + b"\0")
        assert f".target {chip.arch}".encode() in loaded[-1] and chip.sm_count == 4
        return loaded[-1]

    def pretend(arch):
        if GPU.capability < ARCHITECTURES[arch]:
            pytest.skip("the GPU is older still")
        older = copy.copy(gpu.get(0))
        older.chip = GPU._replace(capability=ARCHITECTURES[arch], sm_count=4, memory=None, gpcs=())
        older._functions = {}
        older.has_function = lambda _: True  # so that no cubin is compiled for it
        monkeypatch.setattr(gpu, "get", lambda _: older)
        monkeypatch.setattr(compiler, "compiled", as_ptx)
        # Neither may follow a route of the other.
        forget_routes()

    yield pretend
    forget_routes()
    assert loaded or compiler.compiled is compiled


@pytest.fixture
def runs(monkeypatch):
    """Each call that no Route serves."""
    runs, run = [], Call.run
    monkeypatch.setattr(Call, "run", lambda call, *arguments: runs.append(call) or run(call, *arguments))
    forget_routes()
    return runs


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


@pytest.fixture
def planned_afresh():
    """For a test that changes how products are lowered. No plan from before it, or from within it, is used again."""

    def forget():
        planned = selection.choose, shortlist.shortlist, loading.load
        for cache in *planned, choosing._estimators, choosing._shortlists:
            cache.cache_clear()
        forget_routes()

    forget()
    yield
    forget()
