import importlib.util
import inspect
import re
import runpy
import shlex
import sys

import pytest
from numba import cuda
from support import ROOT, example, python

import numbagemm as ng
from numbagemm.core import dtypes
from numbagemm.core.chip import Chip
from numbagemm.core.views import dense
from numbagemm.kernels.registry import ON_TRIAL
from numbagemm.planning.selection import choose
from numbagemm.planning.shapes import describe
from numbagemm.runtime.emulated import ARCHITECTURES

pytestmark = pytest.mark.filterwarnings("ignore:.*(Grid size|Host array used)")


def run_example(page, folder, without=""):
    try:
        runpy.run_path(str(example(page, folder, without)))
    finally:  # or later tests would take our own products for PyTorch's
        if enabled := sys.modules.get("numbagemm.torch"):
            enabled.disable()


def needs(package):
    return pytest.mark.skipif(not importlib.util.find_spec(package), reason=f"needs {package}")


GPU_ONLY = pytest.mark.gpu
EXAMPLES = {
    "README.md": (r"\(2048, 6144\)\n\w+ on ", (GPU_ONLY, needs("torch"))),
    "docs/usage.md": ("Config", GPU_ONLY),
    "docs/libraries.md": ("^64.0 64.0 64.0\n\\(64, 64\\) 16.0\n65.0\n$", GPU_ONLY),
    "docs/pytorch.md": (r"^True\ntorch.Size\(\[1, 7\]\)\nTrue\nTrue\n$", needs("transformers")),
    "docs/spectral.md": ("True\nTrue", ()),
    "docs/blackwell.md": ("128.0", pytest.mark.wide),
    "docs/einsum.md": ("^True\n$", ()),
    "docs/emulator.md": (r"wgmma 128.0\n\[63. 62. 61.\]", ()),
    "docs/epilogues.md": ("^mlp: True\ngaussian: True\nswiglu: True\n$", ()),
    "docs/experts.md": ("^24 True\n40 True\n$", GPU_ONLY),
    "docs/float32.md": ("^full: True\nfast: True\n$", pytest.mark.wide),
    "docs/float64.md": (r"^mma: 0.[0-2] epsilons\nsimt: [0-2].\d epsilons\n$", pytest.mark.wide),
    "docs/hopper-tutorial.md": (
        r"^copy: True\n(\w+: True\n){4}(attention, .*: True\n){4}$",
        (pytest.mark.hopper, pytest.mark.filterwarnings("error:.*will be slow")),
    ),
    "docs/learning.md": ("^k-means: True\nneighbours: True\nGaussian process: True\n$", ()),
    "docs/reductions.md": (r"^\[0 1 2\]\n\(3, 2\) \(3, 2\)\n$", ()),
    "docs/fp8.md": ("^blocks: True\ndelayed: True\n$", ()),
}
PAGES = {
    str(path.relative_to(ROOT)): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}


def snippets(language):
    return [(page, code) for page, text in PAGES.items() for code in re.findall(rf"(?s)```{language}\n(.*?)```", text)]


def commands(start):
    lines = (shlex.split(line, comments=True) for _, code in snippets("sh") for line in re.split("\n|&&", code))
    return sorted({tuple(words) for words in lines if words and " ".join(words).startswith(start)})


def test_no_snippet_is_left_out():
    assert {page for page, _ in snippets("python")} == {*EXAMPLES, "docs/dask.md", "docs/tutorial.md"}
    # The first two are how these tests come to be running.
    assert commands("") == commands(("pip install", "pytest", "numbagemm", "python bench/", "python docs/"))


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("page", [pytest.param(page, marks=marks) for page, (_, marks) in EXAMPLES.items()])
def test_the_example_runs(page, tmp_path, capsys):
    run_example(page, tmp_path)
    assert re.search(EXAMPLES[page][0], capsys.readouterr().out)


@pytest.mark.wide
def test_dask_multiplies_chunks_on_a_local_cluster(tmp_path):
    pytest.importorskip("distributed")
    run = python(example("docs/dask.md", tmp_path))
    assert (run.stdout, run.returncode) == ("True\nTrue\n", 0), run.stderr


@GPU_ONLY
@pytest.mark.parametrize("words", commands(("numbagemm", "python docs/")), ids=" ".join)
def test_the_command_runs(words, tmp_path):
    words = [str(tmp_path / "plot.png") if word.endswith(".png") else word for word in words]
    run = python(*(words[1:] if words[0] == "python" else ["-m", *words]))
    assert run.returncode == 0 and run.stdout, run.stderr


@GPU_ONLY
@pytest.mark.parametrize("words", commands("python bench/"), ids=" ".join)
def test_the_benchmark_takes_its_options(words):
    """To run one takes minutes on an idle GPU."""
    run = python(words[1], "--help")
    assert run.returncode == 0 and all(word in run.stdout for word in words if word.startswith("--")), run.stderr


def test_what_the_docs_quote_is_the_source():
    ((_, routine),) = snippets("ptx")
    assert routine in (ROOT / "ptx/conversions.ptx").read_text(encoding="utf-8")
    (signature,) = (code for _, code in snippets("text") if code.startswith("ng.matmul(a, b"))
    exec(f"def {signature.strip().removeprefix('ng.')}: pass", scope := {})
    ours = inspect.signature(ng.matmul).parameters.values()
    assert [x.replace(annotation=x.empty) for x in ours] == list(inspect.signature(scope["matmul"]).parameters.values())


def test_the_table_of_kernels_is_what_planning_chooses():
    table = re.search(r"(?s)\| Type \| sm_75.*?\n\n", PAGES["docs/usage.md"])[0].strip().splitlines()
    (_, *architectures), _, _, *rows = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in table)
    assert architectures == list(ARCHITECTURES)
    kernels = {name: row for names, *row in rows for name in names.split(", ")}
    for name, dtype in dtypes.SUPPORTED.items():
        problem, _ = describe(square := dense((8192, 8192), dtype), square, None, None)
        chips = (Chip(arch, capability, 132, passed=ON_TRIAL) for arch, capability in ARCHITECTURES.items())
        assert [choose(problem, chip).kernel for chip in chips] == kernels.get(name, kernels["all others"])


def test_the_emulators_example_races_without_its_barrier(tmp_path):
    with pytest.raises(RuntimeError, match=r"(?s)read before it arrived: .*example\.py:10\).*example\.py:12\)"):
        run_example("docs/emulator.md", tmp_path, without="cuda.syncthreads()")


@pytest.fixture
def emulated_launches(monkeypatch):
    """Sends `kernel[grid, block](...)` to the emulator."""

    def on(arch):
        def configured(kernel, shape):
            def launch(*args):
                with ng.emulate(arch, seed=0) as gpu:
                    gpu.launch(kernel, *shape, *args)

            return launch

        monkeypatch.setattr(cuda.dispatcher.CUDADispatcher, "__getitem__", configured)

    return on


@pytest.mark.parametrize(
    "arch", [pytest.param(None, marks=pytest.mark.gpu), pytest.param("sm_75", marks=pytest.mark.wide), "sm_86"]
)
def test_the_tutorial(arch, emulated_launches, tmp_path, capsys):
    if arch:
        emulated_launches(arch)
    run_example("docs/tutorial.md", tmp_path)
    assert capsys.readouterr().out == "gemm: True\nmlp: True\nattention: True\n"


def test_the_emulator_reports_a_barrier_that_the_tutorial_lacks(emulated_launches, tmp_path):
    emulated_launches("sm_80")
    with pytest.raises(RuntimeError, match="read before it arrived"):
        run_example("docs/tutorial.md", tmp_path, without="cuda.syncthreads()")
