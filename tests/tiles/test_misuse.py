"""Mistakes with Hopper's tiles: each is an error as the kernel compiles, or a report with the user's own line."""

import re
import runpy

import numpy as np
import pytest
from support import E4M3, F16, F32, example, some

import numbagemm as ng
from numbagemm import tiles
from numbagemm.tiles import WARPGROUP, Pipeline, RegisterTile, SharedTile, TmaTile, Warps

SQUARE, ACC = TmaTile(F16, (64, 64)), RegisterTile(F32, (64, 64), WARPGROUP)
SCATTERED = RegisterTile(F16, (64, 64), Warps(2, 2))
SHARED = {
    "pipe": Pipeline(SQUARE, 2),
    "tile": SQUARE,
    "tall": TmaTile(F16, (128, 64)),
    "plain": SharedTile(F16, (64, 64), WARPGROUP),
    "byte": TmaTile(E4M3, (64, 64)),
    "single": TmaTile(F32, (64, 64)),
}
LOADS = {"x": SQUARE, "cast": TmaTile(F16, (64, 64), multicast=True), "column": TmaTile(F16, (64, 64), order="F")}


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("tiles.wgmma(tile, tile) * 2", "still in flight; get its register tile from `tiles.wgmma_wait` first"),
        ("tiles.cast(tiles.wgmma(tile, tile), np.float16)", "still in flight"),
        ("tiles.wgmma_wait(ACC.full(0))", "which is not in flight"),
        ("tiles.wgmma_wait(1)", "product is 1; pass what `tiles.wgmma` gave, or only `pending=...`"),
        ("tiles.wgmma_wait(pending=8)", "pending is 8; pass 0 to 7"),
        ("tiles.wgmma(tall, tile)", r"takes 64 rows of a, not 128; use `tiles.split\(a, 64, 64\)`"),
        ("tiles.wgmma(tile, tall)", "a's 64 columns must match b's 128 rows"),
        ("tiles.wgmma(tile, plain)", "b is a 64 x 64 float16 row-major shared tile; pass a TmaTile"),
        ("tiles.wgmma(tile, byte)", "of one type, or both FP8"),
        ("tiles.wgmma(byte, byte)", 'K must be contiguous; declare a with order="C" and b with order="F"'),
        ("tiles.wgmma(byte, byte.T, ACC.full(0))", "keeps about 14 bits of c"),
        ("tiles.wgmma(single, single.T)", "it cuts float32 to TF32"),
        ("tiles.wgmma(SCATTERED.full(0), tile)", r'a must have order="C" and `Warps\(4, 1\)`'),
        ("tiles.wgmma(tile, tall.T, ACC.full(0))", "c is a 64 x 64 float32 .* the product is a 64 x 128"),
        ("tiles.wgmma(tile, tiles.split(tile, 64, 32)[0, 1])", "b is cut across its boxes; .* multiples of 64"),
        ("tiles.wgmma(x[0, 0], tile)", "tile of a tensor map; move it with `tiles.tma_load`"),
        ("tiles.tma_load(x[0, 0], tile)", "pass a TmaTile that a pipeline's `acquire` gave"),
        ("tiles.tma_load(x[0, 0], pipe.wait(0))", "pass a TmaTile that a pipeline's `acquire` gave"),
        ("tiles.tma_load(x[0, 0], pipe)", "get a stage's tiles from its `acquire` or `wait`"),
        ("tiles.tma_load(x[0, 0, 0], pipe.acquire(0))", "use 2 integers: a tile's row and column"),
        ("tiles.tma_load(column[0, 0], pipe.acquire(0))", "is laid out unlike"),
        ("tiles.tma_load(cast[0, 0], pipe.acquire(0))", "source is multicast, and no tile of target's pipeline is"),
        ("tiles.tma_store(tile, x[0, 0])", "a parameter in `loads`; put that in `stores`"),
        ("tiles.tma_store(ACC.full(0), x[0, 0])", "which `tiles.store` can fill"),
        ("tiles.split(x, 64, 64)", "the tensor map of a 2-D array.*; index it for a tile"),
        ("tiles.copy_async(tiles.split(array, 64, 64)[0, 0], tile)", "fill that with `tiles.tma_load` or `tiles.copy`"),
        ("pipe.wait(0.5)", "step is a run-time float64; pass an integer"),
        ("pipe.release()", r"release takes \(step\)"),
        ("tile.commit(0)", "pass a parameter that `shared` declares as a Pipeline"),
        ("array.nothing", "the kernel cannot be compiled: Unknown attribute 'nothing'"),
    ],
    ids=lambda value: value[:40],
)
def test_a_misuse_is_a_compile_time_error_at_the_kernels_line(line, complaint, tmp_path):
    (file := tmp_path / "mine.py").write_text(f"def kernel({', '.join([*LOADS, 'array', *SHARED])}):\n    {line}\n")
    kernel = tiles.kernel(WARPGROUP, loads=LOADS, shared=SHARED, cluster=2)(runpy.run_path(file, globals())["kernel"])
    x = np.zeros((64, 64), F16)
    with ng.emulate(), pytest.raises(TypeError, match=complaint) as caught:
        kernel(x, x, x.T, x, grid=2)
    assert 'mine.py", line 2' in str(caught.value) and "candidate" not in str(caught.value)


MULTIPLY = "acc = tiles.wgmma_wait(tiles.wgmma(tiles.split(a_tile, 64, 64)[half, 0], b_tile.T, acc))\n"
RELEASE, INDENT = "pipe.release(step)\n", " " * 16
# In the tutorial's last two kernels: some code, what takes its place, the report, and the code that this must name.
MISTAKES = {
    "no release": ("gemm", RELEASE, "pass\n", "deadlock", "pipe.acquire(step)"),
    "no commit": ("gemm", "pipe.commit(step)", "pass", "deadlock", "pipe.wait(step)"),
    "an early release": (
        "gemm", MULTIPLY + INDENT + RELEASE, RELEASE + INDENT + MULTIPLY,
        "overwritten while in use|read before it arrived", "tiles.wgmma(",
    ),
    "steps that start again at each tile": (
        "gemm", "pipe.wait(step)", "pipe.wait(_)", "deadlock|read before|overwritten|an arrival",
        "pipe.|tiles.tma_load(|tiles.wgmma("
    ),
    "no barrier after staging": (
        "gemm", "own_rows)\n            tiles.sync_warpgroup()\n", "own_rows)\n",
        "read before it arrived|overwritten while in use", "tiles.copy("
    ),
    "no wait for a TMA store": (
        "attention", "tiles.tma_store_wait()", "pass", "overwritten while in use.*TMA store", "tiles.tma_store("
    ),
    "a wait that leaves its own product pending": (
        "attention", "scoring, pending=1", "scoring, pending=2", "an accumulator is read", "scores"
    ),
    "a turn that is never passed on": ("attention", "consumers.pass_turn()", "pass", "deadlock", "take_turn()"),
}  # fmt: skip
LAUNCHES = {
    "gemm": "gemm(*np.ones((2, 520, 256), 'f2'), np.ones((520, 520), 'f2'), grid=2)",
    "attention": "ATTENTION[128](*np.ones((4, 2, 256, 128), 'f2'), False, grid=1)",
}


@pytest.mark.filterwarnings("ignore:attention will be slow")
@pytest.mark.parametrize("name", some(list(MISTAKES), 0, 2, 4, 6))
def test_the_emulator_reports_a_mistake_in_the_tutorial_with_its_line(name, tmp_path):
    kernel, right, wrong, report, named = MISTAKES[name]
    source = (script := example("docs/hopper-tutorial.md", tmp_path)).read_text()
    source = re.sub(r"(?ms)^(check\(|copy\(x).*?$|^for width, attention.*", "", source)
    assert source.count(right) == 1
    script.write_text(source := source.replace(right, wrong) + LAUNCHES[kernel])
    for seed in None, 1:
        with ng.emulate(seed=seed), pytest.raises(RuntimeError, match=f"(?s){report}") as caught:
            runpy.run_path(script)
        lines = [source.splitlines()[int(n) - 1] for n in re.findall(r"example\.py:(\d+)", str(caught.value))]
        assert any(code in line for line in lines for code in named.split("|")), caught.value


@pytest.mark.parametrize("seed", some([1, 2, 3], 0))
def test_the_tutorial_as_printed_is_right_under_seeded_schedules(seed, tmp_path, capsys):
    with ng.emulate(seed=seed):
        runpy.run_path(example("docs/hopper-tutorial.md", tmp_path))
    assert [line.split()[-1] for line in capsys.readouterr().out.splitlines()] == ["True"] * 9


@pytest.mark.filterwarnings("ignore:kernel will be slow")
def test_the_emulator_reports_registers_of_a_that_change_in_flight():
    @tiles.kernel(WARPGROUP, shared={"tile": SQUARE})
    def kernel(out, steps, tile):
        acc = ACC.full(0)
        for step in range(steps):
            acc = tiles.wgmma(tiles.cast(ACC.full(step), np.float16), tile, acc)
        tiles.store(tiles.wgmma_wait(acc), tiles.split(out, 64, 64)[0, 0])

    with ng.emulate(), pytest.raises(RuntimeError, match=r"before the wgmma\.wait_group that covers it"):
        kernel(np.zeros((64, 64), F32), 9, grid=1)
