"""`tiles.kernel`: its arguments, its quick path, its cache, and what it refuses before a launch."""

import textwrap

import numpy as np
import pytest
from numba import cuda
from support import BF16, E4M3, F16, F32, ROOT, assert_equal, fenced, integers, placed, python
from tile_cases import assert_holds, numbered, results, run

import numbagemm as ng
from numbagemm import tiles
from numbagemm.tiles import WARPGROUP, Pipeline, RegisterTile, SharedTile, TmaTile, Warps

TILE, ONE = TmaTile(F16, (16, 64)), Warps(1, 1)
ROLES = PRODUCER, CONSUMERS = tiles.roles((1, 8), (40, 232))
hopper = pytest.mark.hopper


@tiles.kernel(WARPGROUP, loads={"x": TILE}, stores={"out": TILE}, shared={"pipe": Pipeline(TILE, 1)})
def copy(x, out, pipe):
    at = cuda.blockIdx.x, cuda.blockIdx.y
    tiles.tma_load(x[at], pipe.acquire(0))
    pipe.commit(0)
    tiles.tma_store(pipe.wait(0), out[at])


@tiles.kernel(ONE)
def axpy(x, y, factor=2):
    for i in range(cuda.grid(1), len(x), cuda.gridsize(1)):
        y[i] += factor * x[i]


@hopper
@pytest.mark.usefixtures("device")
def test_new_addresses_sizes_and_grids_take_the_quick_path(runs):
    for rows, cols in (20, 72), (20, 72), (50, 136), (3, 8), (100, 200):
        x, out = ng.to_device(numbered((rows, cols), F16)), ng.to_device(np.full((rows, cols), np.nan, F16))
        assert copy(x, out, grid=(-(-rows // 16), -(-cols // 64))) is None
        assert_equal(out, numbered((rows, cols), F16))
    assert len(runs) == 1
    with pytest.raises(ValueError, match="TMA cannot address argument `x`"):
        copy(ng.to_device(np.ones((4, 9), F16)), out, grid=1)


@pytest.mark.usefixtures("device")
def test_numbers_keep_their_types_and_may_be_named_or_left_out(runs):
    x, y = ng.to_device(np.arange(100.0)), ng.to_device(np.zeros(100))
    axpy(x, y, grid=1)
    axpy(x, y, 3, grid=[2])
    axpy(y=y, x=x, factor=0.5, grid=1)
    axpy(x, y, 0.25, grid=(3, 1, 1))
    axpy(x, y, 100, grid=(4, 0))
    assert_equal(y, 5.75 * np.arange(100))
    assert len(runs) == 2


@pytest.mark.parametrize("inside", [True, False])
@pytest.mark.filterwarnings("ignore:.*will run slowly")
def test_numpy_arrays_change_in_place_and_may_overlap_or_be_read_only(inside):
    whole, fixed = np.arange(200.0), np.broadcast_to(np.float64(1), 100)
    with ng.emulate() if inside else np.errstate():
        axpy(whole[::2], whole[::2], grid="persistent")
        axpy(fixed, whole[::-2], grid=1)
        axpy(whole[:0], whole[:0], grid=1)
        with pytest.raises(TypeError, match=r"(?s)the kernel cannot be compiled: .*readonly.*y\[i\] \+= factor"):
            axpy(whole, fixed, grid=1)
    assert_equal(whole, np.arange(200) * np.tile([3, 1], 100) + np.tile([0, 2], 100))


@hopper
@pytest.mark.filterwarnings("ignore:.*will run slowly")
def test_a_padded_numpy_array_keeps_its_layout_for_tma():
    x, out = numbered((20, 72), F16)[:, :69], np.full((20, 80), np.nan, F16)
    copy(x, out[:, :72], grid=(2, 2))
    assert_equal(out, np.hstack([x, np.zeros((20, 3)), np.full((20, 8), np.nan)]))


@hopper
def test_one_array_may_be_both_loaded_and_stored():
    run(copy, x := fenced(numbered((32, 64), F16)), x, grid=2)
    assert_holds(x, numbered((32, 64), F16))


def test_narrow_floats_are_read_and_written_one_by_one_and_helpers_are_inlined():
    @cuda.jit(device=True)
    def doubled(x):
        return x + x

    def scaled(x, factor=3):
        return doubled(x) * factor

    @tiles.kernel(ONE)
    def kernel(half, brain, byte, out):
        i = cuda.threadIdx.x
        out[i] = scaled(np.float32(doubled(half[i])) + np.float32(brain[i]) + byte[i])
        byte[i] = -byte[i]

    half, brain, byte = (integers((32,), dtype, seed) for seed, dtype in enumerate([F16, BF16, E4M3]))
    expected, negated = 6 * (2 * half.astype(F32) + brain.astype(F32) + byte.astype(F32)), -byte
    run(kernel, half, brain, byte, out := results((32,)))
    assert_holds(out, expected)
    assert_equal(byte, negated)


def test_a_kernel_leaves_no_lines_in_the_helpers_that_numba_shares_with_others():
    """With them, a later `cuda.jit` kernel would fail to link with Numba's float16 library."""

    def function(half, out):
        out[0] = (half[0] + half[0]) * abs(np.complex64(out[0]) / np.complex64(out[1])) + out[1] ** 3

    half, outs = np.ones(1, F16), np.array([[6, 2], [6, 2]], F32)
    with ng.emulate() as gpu:
        tiles.kernel(ONE)(function)(half, outs[0], grid=1)
        gpu.launch(cuda.jit(function), 1, 1, half, outs[1])
    assert_equal(outs, np.array([[14, 2], [14, 2]]))


@pytest.mark.parametrize("arch", ["sm_80", pytest.param(None, marks=[pytest.mark.gpu, hopper])])
def test_a_block_has_all_of_the_chips_shared_memory(arch):
    big, own = SharedTile(F32, (128, 256), WARPGROUP), SharedTile(F32, (8, 256), WARPGROUP)

    @tiles.kernel(WARPGROUP, shared={"tile": big}, shared_bytes=own.nbytes)
    def kernel(x, out, tile):
        tiles.copy(tiles.split(x, 128, 256)[0, 0], tile)
        tiles.copy(tiles.split(x, 8, 256)[16, 0], own.at(0))
        cuda.syncthreads()
        tiles.copy(tile, tiles.split(out, 128, 256)[0, 0])
        tiles.copy(own.at(0), tiles.split(out, 8, 256)[16, 0])

    x, out = numbered((136, 256), F32), results((136, 256))
    with ng.emulate(arch) if arch else np.errstate():
        kernel(x, out, grid=1)
    assert_holds(out, x)


@pytest.mark.parametrize(("options", "blocks"), [({}, 4), ({"blocks_per_sm": 3}, 12), ({"cluster": 2}, 4)])
def test_a_persistent_grid_fills_the_chip_once(options, blocks):
    @tiles.kernel(ONE, **options)
    def kernel(out):
        out[0] = cuda.gridDim.x

    with ng.emulate():
        kernel(out := np.zeros(1), grid="persistent")
    assert out[0] == blocks


def test_a_kernel_needs_no_array(capsys):
    with ng.emulate():
        for number in 7, 8:
            tiles.kernel(ONE)(lambda n: print(n) if cuda.threadIdx.x == 0 else None)(number, grid=1)
    assert capsys.readouterr().out == "7\n8\n"


def test_the_cache_serves_a_second_process_until_a_declaration_or_helper_in_another_file_changes(tmp_path):
    (script := tmp_path / "program.py").write_text(
        textwrap.dedent("""
        import numpy as np, numbagemm as ng, settings
        from numbagemm import tiles
        from numbagemm.runtime import compiler

        @tiles.kernel(tiles.Warps(1, 1))
        def fill(out):
            tile = tiles.map(settings.helper, settings.TILE.full(1))
            tiles.store(tile, tiles.split(out, settings.TILE.shape[0], 8)[0, 0])

        link, links = compiler.link, []
        compiler.link = lambda *arguments: links.append(1) or link(*arguments)
        with ng.emulate():
            fill(out := np.zeros((32, 8), np.float32), grid=1)
        print(len(links), int(out.sum()))
        """)
    )

    def printed(rows, factor):
        declaration = f"TILE = tiles.RegisterTile('float32', ({rows}, 8), tiles.Warps(1, 1))"
        lines = "from numbagemm import tiles", declaration, f"helper = lambda x: {factor} * x"
        (tmp_path / "settings.py").write_text("\n".join(lines))
        done = python("-B", script, PYTHONPATH=str(ROOT))
        return done.stdout or done.stderr

    assert [printed(8, 1), printed(8, 1), printed(16, 1), printed(16, 3)] == ["1 64\n", "0 64\n", "1 128\n", "1 384\n"]


SQUARE, OUT = np.zeros((32, 64), F16), np.full((32, 64), np.nan, F16)


@pytest.mark.parametrize(
    ("x", "out", "options", "complaint"),
    [
        (np.zeros((32, 63), F16), OUT, {}, r"`x`, of shape \(32, 63\) .* stride of 126 bytes.* multiple of 8 elements"),
        (SQUARE.T, OUT, {}, 'its rows are not contiguous; declare its TmaTile with order="F"'),
        (SQUARE[:, ::2], OUT, {}, "its rows are not contiguous; pass a copy"),
        (SQUARE[::-1], OUT, {}, "a stride of -128 bytes"),
        (SQUARE[:, 4:], OUT, {}, "does not start on a 16-byte boundary"),
        (SQUARE[0], OUT, {}, "it has 1 axes; reshape it to 2 to 5"),
        (SQUARE[:0], OUT, {}, "an axis of length 0"),
        (SQUARE, OUT[:, :60], {}, "`out`.* would overrun rows of 120; .* or write it with `tiles.copy`"),
        (SQUARE, np.broadcast_to(OUT, OUT.shape), {}, "argument `out` is read-only"),
        (SQUARE.astype(F32), OUT, {}, "argument `x` is float32, and its TmaTile is float16"),
        (3, OUT, {}, "argument `x` is the number 3, and has a TmaTile"),
        ([1], OUT, {}, "argument `x` is a list; pass an array or a number"),
        (SQUARE, OUT, {"grid": None}, "grid=None is not a grid"),
        (SQUARE, OUT, {"grid": (1, 2**16)}, "is out of range"),
        (SQUARE, OUT, {"grid": 2.5}, "grid=2.5 is not a grid"),
        (SQUARE, OUT, {"pipe": 1}, r"unexpected keyword argument 'pipe'; call copy\(x, out, grid=...\)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_argument_is_refused_before_the_launch(x, out, options, complaint):
    with ng.emulate(), pytest.raises((TypeError, ValueError), match=complaint):
        copy(x, out, **{"grid": 2} | options)
    assert np.isnan(OUT).all()


@hopper
def test_too_much_shared_memory_is_refused_whether_declared_or_static():
    large = Pipeline(TmaTile(F16, (256, 128)), 4)
    with (
        ng.emulate(),
        pytest.raises(ValueError, match=r"takes 262208 bytes of shared memory, .* has 232448; use fewer"),
    ):
        tiles.kernel(WARPGROUP, shared={"pipe": large})(lambda x, pipe: None)(SQUARE, grid=1)

    @tiles.kernel(ONE, shared_bytes=230_000)
    def kernel(x):
        own = cuda.shared.array(4096, np.float32)
        own[cuda.threadIdx.x] = 1
        cuda.syncthreads()
        x[0] = own[len(x)]

    with pytest.raises(ValueError, match=r"230000 and the kernel's own 16384 are more than the \d+ that a block has"):
        run(kernel, np.zeros(1))


@pytest.mark.parametrize(
    ("arch", "complaint"),
    [("sm_80", "uses TMA: like wgmma .* sm_80; run it on an H100"), ("sm_100a", "uses wgmma, which only Hopper has")],
)
def test_a_gpu_with_no_wgmma_says_so(arch, complaint):
    square = TmaTile(F16, (64, 64))

    @tiles.kernel(WARPGROUP, shared={"tile": square})
    def kernel(out, tile):
        tiles.store(tiles.wgmma_wait(tiles.wgmma(tile, tile)), tiles.split(out, 64, 64)[0, 0])

    with ng.emulate(arch), pytest.raises(RuntimeError, match=complaint):
        kernel(np.zeros((64, 64), F32), grid=1)


def nothing(x):
    pass


@pytest.mark.parametrize(
    ("declare", "complaint"),
    [
        (lambda: tiles.kernel(nothing), "is not a block; write `@tiles.kernel"),
        (lambda: tiles.kernel(ROLES[:1]), "are not the roles of one block"),
        (lambda: tiles.kernel(ONE, cluster=3), "cluster=3 is out of range; pass 1, 2, 4 or 8"),
        (lambda: tiles.kernel(ROLES, blocks_per_sm=2), "the roles share out a whole SM's registers"),
        (lambda: tiles.kernel(ONE, loads=[TILE]), "is not a dict"),
        (
            lambda: tiles.kernel(ONE, loads={"x": RegisterTile(F16, (8, 8), ONE)}),
            r"loads\['x'\] is Reg.*pass a TmaTile",
        ),
        (lambda: tiles.kernel(ONE, loads={"y": TILE})(nothing), "nothing has no parameter 'y'; declare only x"),
        (lambda: tiles.kernel(ONE, loads={"x": TILE}, stores={"x": TILE})(nothing), "'x' is declared twice"),
        (lambda: tiles.kernel(ONE)(cuda.jit(nothing)), "in place of `@cuda.jit`"),
        (lambda: tiles.kernel(ONE)(lambda grid: None), "has a parameter grid, which is an option"),
        (lambda: tiles.kernel(ONE)(lambda *x: None), "variadic positional parameter x"),
        (lambda: tiles.kernel(ROLES, shared={"x": Pipeline(TILE, 2)})(nothing), "give that a producer and a consumer"),
        (
            lambda: tiles.kernel(ONE, shared={"x": Pipeline(TILE, 2, producer=PRODUCER)})(nothing),
            "not among its `warps`",
        ),
        (lambda: tiles.kernel(ONE)(lambda: PRODUCER.sync())(grid=1), "not among its `warps`"),
        (lambda: tiles.kernel(ONE, cluster=2)(nothing)(1, grid=3), "grid=3 is not made of clusters of 2"),
        (lambda: tiles.kernel(ONE)(nothing)(2**63, grid=1), "does not fit an int64"),
        (lambda: tiles.kernel(ONE, stores={"x": TmaTile(F16, (8, 16), multicast=True)})(nothing), "only a load can be"),
        (lambda: tiles.kernel(ONE, loads={"x": TmaTile(F16, (8, 16), multicast=True)}, cluster=2)(nothing), "of 16"),
        (lambda: copy[1, 128], r"takes no \[grid, block\]"),
        (lambda: TmaTile(F16, (264, 64)), "has 264 rows; use a multiple of 8 up to 256"),
        (lambda: TmaTile(F16, (24, 8), order="F"), "has 24 rows of float16; use a multiple of 16"),
        (lambda: Pipeline((), 2), "is not a stage"),
        (lambda: Pipeline(TILE, 0), "stages=0 is out of range"),
        (lambda: Pipeline(TILE, 2, consumer=8), "consumer=8 is not a role"),
        (lambda: tiles.roles(8), "warps=8 does not list the roles"),
        (lambda: tiles.roles((1, 6)), r"warps\[1\]=6 is out of range"),
        (lambda: tiles.roles((1, 24)), "make 7 warpgroups"),
        (lambda: tiles.roles((1, 8), (40, 230)), r"registers\[1\]=230"),
        (lambda: tiles.roles((1, 8), (40, 240)), "add up to 520 .* which have 504, so one would wait for ever"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_declaration_is_refused(declare, complaint):
    with ng.emulate(), pytest.raises((TypeError, ValueError), match=complaint):
        declare()


@pytest.mark.gpu
@hopper
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_launch_follows_its_arrays_stream_and_joins_a_graph(library, torch, request):
    convert = request.getfixturevalue("cupy").from_dlpack if library == "cupy" else lambda x: x
    x, middle, out = torch.zeros(3, 2048, 4096, dtype=torch.float16, device="cuda")
    arrays, stream = [convert(each) for each in (x, middle, out)], torch.cuda.Stream()

    def twice(**options):
        copy(*arrays[:2], grid=(128, 64), **options)
        copy(*arrays[1:], grid=(128, 64), **options)

    twice()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for value in 1, 2:
            torch.cuda._sleep(10**7)
            x.fill_(value)
            twice(**{"stream": stream} if library == "cupy" else {})
            assert (out == value).all()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        twice()
    x.normal_()
    graph.replay()
    assert torch.equal(out, x)


@pytest.mark.gpu
@hopper
def test_a_launch_sees_all_of_the_product_before_it_and_leaves_autograd_alone(torch):
    a = torch.randint(-1, 2, (4096, 4096), device="cuda").half()
    product, out = torch.empty(2, 4096, 4096, dtype=torch.float16, device="cuda")
    for _ in range(3):
        product.fill_(torch.nan)
        ng.matmul(a, a, product)
        copy(product, out, grid=(256, 64))
        assert torch.equal(out, a @ a)
    x = torch.ones(64, device="cuda", requires_grad=True)
    loss = (x * x).sum()
    axpy(x, y := torch.zeros(64, device="cuda"), grid=1)
    loss.backward()
    assert torch.equal(y, x.grad) and not y.requires_grad


@pytest.mark.gpu
@hopper
def test_a_jax_array_is_read_and_never_written(jax):
    x, out = jax.numpy.asarray(numbered((32, 64), F16)), placed(results((32, 64), F16))
    copy(x, out, grid=2)
    assert_equal(out, numbered((32, 64), F16))
    with pytest.raises((TypeError, ValueError), match="argument `out`"):
        copy(out, x, grid=2)
