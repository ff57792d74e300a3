from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from numpy.lib.stride_tricks import as_strided
from support import (
    B200,
    BF16,
    C64,
    C128,
    E4M3,
    F16,
    F32,
    F64,
    H100,
    I8,
    LAYOUTS,
    fenced,
    integers,
    operands,
    poison,
    problem_of,
    workspaces,
)

from numbagemm.core.chip import Chip
from numbagemm.core.problem import EpilogueSpec
from numbagemm.core.views import dense
from numbagemm.kernels import fp64, register_tile, simt, sm75, sm80, sm90, sm100
from numbagemm.kernels.registry import KERNELS
from numbagemm.planning.ranking import estimate
from numbagemm.planning.selection import MatmulJob, choose
from numbagemm.planning.shapes import Fused, describe
from numbagemm.planning.shortlist import SAMPLES, Weight, weight_of
from numbagemm.runtime import compiler
from numbagemm.runtime.gpu_models import chip_named
from numbagemm.runtime.memory import compacted, host_view

seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)
T4, A100 = Chip("T4", (7, 5), 40), Chip("A100", (8, 0), 108)


@seeded
@given(
    shapes=mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0, max_side=3, max_dims=5),
    orders=st.text("NTRS", min_size=3, max_size=3),
)
def test_a_problem_addresses_the_elements_that_numpy_multiplies(shapes, orders):
    a, b = (fenced(integers(shape, F32, i), orders[i]) for i, shape in enumerate(shapes.input_shapes))
    out = fenced(poison(shapes.result_shape, F32), orders[2] if shapes.result_shape else "N")
    problem = problem_of(a, b, out)

    def as_described(array, operand, rows, cols):
        strides = (*operand.batch_strides, operand.row_stride, operand.col_stride)
        return as_strided(array, (*problem.batch, rows, cols), [4 * stride for stride in strides])

    m, n, k = problem.m, problem.n, problem.k
    as_described(out, problem.out, m, n)[...] = as_described(a, problem.a, m, k) @ as_described(b, problem.b, k, n)
    np.testing.assert_array_equal(out, a @ b)
    assert describe(host_view(a).layout, host_view(b).layout, None, None)[1].shape == shapes.result_shape


def test_stack_axes_merge_where_every_array_allows():
    def stack(a, b):
        return problem_of(np.empty((*a, 8, 8), F16), np.empty((*b, 8, 8), F16)).batch

    assert stack((2, 3, 4, 5), (2, 3, 4, 5)) == stack((2, 3, 1, 20), ()) == (1, 1, 120)
    assert stack((2, 3, 4), (2, 3, 1)) == (1, 6, 4)
    assert stack((2, 1, 4, 1), (3, 1, 5)) == (2, 3, 4, 5)


def test_transposes_swap_strides():
    a, b = np.empty((2, 16, 8), F16), np.empty((24, 16), F16)
    assert problem_of(a, b, transposes=(True, True)) == problem_of(a.mT, b.T)


@pytest.mark.parametrize("layout", [inputs + out for inputs in LAYOUTS for out in "NTRS"])
def test_wgmma_takes_every_layout(layout):
    assert choose(problem_of(*operands(33, 17, 9, layout=layout)), H100).kernel == "wgmma"


@pytest.mark.parametrize(
    ("order", "m", "n", "by_tma"), [("N", 9, 16, True), ("T", 16, 9, True), ("N", 16, 9, False), ("S", 16, 16, False)]
)
def test_tma_stores_only_rows_that_end_on_16_bytes(order, m, n, by_tma):
    assert choose(problem_of(*operands(m, n, 8, layout="NN" + order)), H100).launch.program.store.by_tma == by_tma


@pytest.mark.parametrize(
    ("arrays", "chip", "refuser", "reason", "default"),
    [
        (operands(8, 8, 8), A100, "wgmma", "needs a Hopper GPU", "mma"),
        (operands(8, 8, 0), H100, "wgmma", "address a: it has an axis of length 0", "mma"),
        (operands(8, 8, 8, F16), T4, "mma", "sm_80 or later, not sm_75", "mma_turing"),
        (operands(8, 8, 8), T4, "mma_turing", "bfloat16 needs sm_80", "simt"),
        (operands(8, 8, 8, F16, BF16), T4, "register_tile", "bfloat16 needs sm_80", "simt"),
        (operands(8, 8, 8, np.int32), H100, "wgmma", "not int32 and int32", "simt"),
        (operands(8, 8, 8, F32), T4, "mma_turing", "no FP8, float32, complex64", "simt"),
        (operands(8, 8, 8, np.int32), B200, "tcgen05", "not int32 and int32", "simt"),
        (operands(8, 8, 8, C64, C128), H100, "wgmma", "stores no other type", "simt"),
        (operands(8, 8, 8, F16, np.float64), A100, "mma", "not float64", "simt"),
        (operands(8, 8, 8, F64), T4, "dmma", "float64 tensor cores, which sm_75 lacks", "simt"),
        (operands(8, 8, 8, F32, F64), H100, "dmma", "not float32 times float32 into float64", "simt"),
        (operands(8, 8, 8, F64), A100, "register_tile", "takes no float64", "dmma"),
        (operands(8, 8, 8, stacks=((2, 1, 2, 1), (2, 1, 2))), H100, "mma", "up to 3 stack axes", "simt"),
        ((np.broadcast_to(F16.type(1), 2**31),) * 2, A100, "mma", "in 32 bits", "simt"),
    ],
)
def test_what_a_kernel_refuses_goes_to_the_next_unless_it_was_asked_for(arrays, chip, refuser, reason, default):
    choice = choose(problem_of(*arrays), chip)
    first, *others = (offer.kernel for offer in MatmulJob(problem_of(*arrays), None, None).offers(chip))
    assert first == default and all(KERNELS[name].competes for name in others)
    assert sum(reason in each for each in choice.reasons) == 1
    with pytest.raises(ValueError, match=f"kernel='{refuser}' .*{reason}"):
        choose(problem_of(*arrays), chip, refuser)


@pytest.mark.filterwarnings("ignore:.*tcgen05 has not been checked")
@pytest.mark.parametrize(
    ("capability", "kibibytes"),
    [((7, 5), 64), ((8, 0), 163), ((8, 6), 99), ((8, 9), 99), ((10, 0), 227), ((12, 0), 99)],
)
def test_the_default_config_fits_shared_memory_and_grows_with_the_product(capability, kibibytes):
    squares = [dense((n, n), F16) for n in (256, 8192)]
    small, large = (choose(describe(x, x, None, None)[0], Chip("any", capability, 64)) for x in squares)
    assert small.kernel == large.kernel == ("mma_turing" if capability < (8, 0) else "mma")
    assert (small.config.tile_n, large.config.tile_n) == (64, 256)
    assert max(small.launch.shared_bytes, large.launch.shared_bytes) <= kibibytes * 1024


def test_a_pinned_config_that_does_not_fit_is_refused():
    with pytest.raises(ValueError, match="needs 147456 bytes of shared memory, and sm_86 has 101376"):
        choose(problem_of(*operands(8, 8, 8)), Chip("any", (8, 6), 64), "mma", sm80.CONFIGS[0])


@pytest.mark.parametrize(
    ("n", "sm_count", "tile_n"), [(8192, 132, 256), (6144, 132, 192), (4096, 132, 128), (6144, 100, 256)]
)
def test_the_tile_is_chosen_to_fill_the_sms(n, sm_count, tile_n):
    problem, _ = describe(dense((512, 4096), BF16), dense((4096, n), BF16), None, None)
    assert choose(problem, H100._replace(sm_count=sm_count)).config.tile_n == tile_n


@pytest.mark.parametrize(
    ("m", "n", "tile"),
    [(8192, 8192, (256, 256)), (128, 32768, (128, 256)), (1024, 2048, (256, 128)), (64, 64, (128, 16))],
)
def test_tcgen05_pairs_its_blocks_when_there_are_rows_and_tiles_for_them(m, n, tile):
    problem, _ = describe(dense((m, 4096), BF16), dense((4096, n), BF16), None, None)
    config = choose(problem, B200, "tcgen05").config
    assert (config.tile_m, config.tile_n) == tile


def product(m, n, k, dtype=BF16, stack=()):
    """As in a layer: `x @ w.T`."""
    return describe(dense((*stack, m, k), dtype), dense((*stack, n, k), dtype), None, None, (False, True))[0]


@pytest.mark.parametrize(
    ("shape", "kernel", "wanted"),
    [
        ((4096, 50257, 768), "wgmma", []),
        ((4095, 4096, 4096), "wgmma", []),
        ((4095, 4095, 4095), "wgmma", ["a repacked", "b repacked"]),
        ((8, 8, 9), "sliced gemv", []),
        ((8192, 8192, 1), "wgmma", []),
        ((8192, 8192, 3), "sliced", []),
        ((400_000, 4096, 50257), "wgmma", ["a repacked", "b repacked"]),
        ((1, 1, 2**31 + 1), "simt", ["partial sums"]),
        ((2**31, 16, 16), "simt", []),
        ((64, 64, 1 << 20), "wgmma", ["partial sums"]),
    ],
    ids=str,
)
def test_16_bits_take_a_workspace_only_where_it_pays(shape, kernel, wanted):
    choice = choose(product(*shape), H100)
    assert choice.kernel in kernel.split() and workspaces(choice) == wanted


@pytest.mark.parametrize("dtype", [BF16, E4M3, I8], ids=str)
@pytest.mark.parametrize("shape", [(1, 4096, 14336), (16, 1024, 8192), (128, 128, 65536), (256, 256, 16384)], ids=str)
def test_few_rows_and_deep_k_are_spread_over_the_chip(shape, dtype):
    """Large tiles would use 16 SMs at most. Some may beat all, if that saves the launch that adds up partial sums."""
    assert 32 <= choose(product(*shape, dtype), H100).launch.blocks <= H100.sm_count


@pytest.mark.parametrize(
    ("n", "k", "dtype"), [(4096, 4096, BF16), (256, 65536, F16), (7168, 2048, E4M3), (50264, 771, F16)]
)
def test_one_weight_matrix_takes_at_most_nine_kernels(n, k, dtype):
    rows = *range(1, 70), *range(70, 4096, 33), *range(4096, 16385, 384)
    launches = (choose(product(m, n, k, dtype), H100).launches for m in rows)
    assert 1 < len({compiler.identity(each) for launch in launches for each in launch.launches}) <= 9


@pytest.mark.parametrize(
    ("gain", "seconds", "expected"), [(0.002, 1, (0, 1)), (0.002, 5, (0,)), (0.02, 5, (0, 1)), (0, 1, (0,))]
)
def test_a_config_joins_a_shortlist_if_it_gains_enough_for_its_compile(gain, seconds, expected):
    weight = Weight(None, 0, (), general=(True, False), kernels=(1, 1), seconds=(1, seconds), room=9)
    assert weight.shortlist([[1, 1 - gain]] * len(SAMPLES)) == expected


@pytest.mark.parametrize(
    ("general", "kernels", "room", "expected"),
    [
        ((True, True, False), (1, 1, 1), 9, (1, 2)),
        ((True, False, False), (1, 1, 1), 9, (0, 1, 2)),
        ((True, True, True), (1, 2, 2), 1, (0,)),
    ],
    ids=["needless", "the only general one", "no room for better"],
)
def test_a_shortlist_drops_a_compromise_that_later_picks_replace(general, kernels, room, expected):
    weight = Weight(None, 0, (), general, kernels, (2, 1, 1), room)
    assert weight.shortlist([[1.1, 1, 2] if rows < 1024 else [1.1, 2, 1] for rows, _ in SAMPLES]) == expected


def test_the_reason_gives_the_estimate_and_its_limit():
    assert "limited by memory" in choose(product(1, 28672, 4096), H100).reasons[-1]
    assert "limited by the SMs, with 2048 tile(s) in 16 wave(s)" in choose(product(8192, 8192, 8192), H100).reasons[-1]


@pytest.mark.parametrize(
    ("stack", "side", "kernel"),
    [(9000, 16, "register_tile"), (1024, 16, "mma"), (8192, 64, "mma"), (8192, 128, "wgmma"), (8, 16, "wgmma")],
)
def test_long_stacks_of_small_matrices_take_small_tiles(stack, side, kernel):
    assert choose(product(side, side, side, stack=(stack,)), H100).kernel == kernel


@pytest.mark.parametrize("change", [{"split": 2}, {"partials": True}, {"swap": True}])
def test_a_config_that_the_product_cannot_take_is_refused(change):
    a, b, offsets = dense((64, 4096), BF16), dense((2, 4096, 64), BF16), dense((3,), np.dtype(np.int32))
    grouped, _ = describe(a, b, None, None, terms=Fused(offsets=offsets))
    with pytest.raises(ValueError, match="takes no groups; leave out split, partials and swap"):
        choose(grouped, H100, "wgmma", replace(sm90.CONFIGS[-1], **change))


def test_a_row_major_b_avoids_tiles_that_tma_would_fetch_in_slivers():
    a, b, w = dense((256, 4096), BF16), dense((4096, 6144), BF16), dense((6144, 4096), BF16)
    by_rows, by_columns = describe(a, b, None, None)[0], describe(a, w, None, None, (False, True))[0]
    narrow, whole = sm90.Config(128, 96, 7), sm90.Config(128, 128, 6)
    gains = [estimate(x, whole, H100) / estimate(x, narrow, H100) for x in (by_rows, by_columns)]
    assert gains[0] < 1 < gains[1]


def test_a_heavy_epilogue_takes_ping_pong_and_a_large_product_hybrid_clusters():
    plain = product(8192, 14336, 4096)
    assert choose(plain, H100).config.hybrid
    assert not choose(plain, H100._replace(overlaps_grids=False)).config.hybrid
    for shape in (2048, 6144, 1024), (8192, 6144, 1024), (8192, 14336, 4096):
        assert choose(replace(product(*shape), epilogue=EpilogueSpec("gelu_tanh")), H100).config.ping_pong


def test_a_function_after_a_short_k_takes_no_hybrid_clusters():
    assert not choose(replace(product(16384, 16384, 128), epilogue=EpilogueSpec("silu")), H100).config.hybrid


@pytest.mark.parametrize("shape", [(302, 12616, 6632), (4096, 2112, 7168), (160, 7168, 3584)], ids=str)
def test_a_shortlist_has_the_tile_that_fills_the_chip_at_an_n_below_its_widest(shape):
    problem = product(*shape)
    best = min(estimate(problem, config, H100) for config in sm90.PLAIN_CONFIGS)
    assert estimate(problem, choose(problem, H100).config, H100) < 1.03 * best


def test_a_shortlist_has_workspace_split_k_for_a_k_just_below_a_power_of_two():
    assert choose(product(512, 640, 29824), H100).config.partials


def test_weights_off_the_lines_of_l2_share_few_shortlists():
    def weights(ks):
        return {weight_of(sm90.KERNEL, product(64, n, k), H100) for n in range(2056, 4096, 64) for k in ks}

    aligned, straddling = weights([4096, 4160]), weights([4104, 4112, 4128])
    assert (len(aligned), len(straddling)) == (4, 2)
    operands = ((dense((64, k), BF16), dense((k, n), BF16)) for n, k in [(4040, 4096), (4032, 4104), (4040, 4104)])
    assert len({weight_of(sm90.KERNEL, describe(a, b, None, None)[0], H100) for a, b in operands}) == 1


def test_the_estimates_follow_the_cards_memory_and_gpcs():
    decode, config = product(16, 28672, 4096), sm90.Config(64, 128, 8)
    assert estimate(decode, config, chip_named("H200")) < 0.8 * estimate(decode, config, chip_named("H100"))
    launches = choose(product(8192, 8192, 8192), H100._replace(gpcs=((8, 16),)), "wgmma", sm90.HYBRID).launches
    assert [launch.blocks for launch in launches.launches] == [128]


@pytest.mark.parametrize(
    ("config", "change"),
    [
        *((sm90.CONFIGS[0], change) for change in [{"tile_m": 96}, {"tile_n": 24}, {"cluster": (4, 4)}]),
        *((sm90.CONFIGS[0], {"stages": stages}) for stages in (0, 5)),
        (sm90.CONFIGS[0], {"split": 3}),
        (sm90.Config(128, 256, 4, (2, 2)), {"split": 4}),
        (sm90.Config(128, 256, 4, (2, 2), hybrid=True), {"split": 2}),
        (sm90.Config(128, 256, 4, split=4), {"stages": 1}),
        (sm90.Config(192, 192, 4), {"tile_n": 208}),
        (sm90.Config(128, 192, 4, (4, 1)), {"tile_n": 176}),
        (sm90.Config(128, 256, 4, (4, 2), hybrid=True), {"cluster": (2, 1)}),
        *((sm90.Config(128, 192, 5, ping_pong=True), x) for x in [{"tile_n": 208}, {"elastic": True}, {"stages": 1}]),
        (register_tile.ByWarp(16, 16, 16), {"tile_m": 48}),
        *((sm80.CONFIGS[0], change) for change in [{"stages": 1}, {"tile_k": 48}, {"tile_m": 48}, {"warps": (3, 3)}]),
        *((sm100.CONFIGS[0], change) for change in [{"tile_m": 64}, {"tile_n": 40}, {"tile_k": 32}, {"stages": 5}]),
        (sm75.CONFIGS[1], {"tile_n": 256}),
        (simt.Config(), {"tile": 48}),
        (fp64.CONFIGS[0], {"tile_n": 256}),
        (fp64.CONFIGS[0], {"tile_k": 64}),
    ],
)
def test_an_impossible_config_is_refused_by_field(config, change):
    with pytest.raises(ValueError, match=rf"^{next(iter(change))}=.*; use "):
        replace(config, **change)


@seeded
@given(st.lists(st.tuples(st.slices(6), st.slices(7)), min_size=2, max_size=2))
def test_overlap_is_exact(cuts):
    matrix = np.zeros((6, 7), F32)
    first, second = (matrix[cut] for cut in cuts)
    assert host_view(first).overlaps(host_view(second)) == np.shares_memory(first, second)


def test_a_host_array_is_compacted_without_repeating_a_broadcast():
    array = np.broadcast_to(fenced(integers((4, 5), F32), "S"), (1000, 4, 5))
    start, end = host_view(compact := compacted(array)).span
    assert end - start == 80 and np.array_equal(compact, array)


@pytest.mark.parametrize(
    ("m", "n", "k", "index", "split"),
    [(8192, 8192, 512, 0, False), (1024, 1024, 1024, 1, False), (32, 32, 4_000_000, 2, True)],
)
def test_float64_tiles_fill_the_chip_and_k_is_split_only_if_they_cannot(m, n, k, index, split):
    choice = choose(describe(dense((m, k), F64), dense((k, n), F64), None, None)[0], H100, "dmma")
    assert (choice.kernel, fp64.CONFIGS.index(choice.config), bool(workspaces(choice))) == ("dmma", index, split)
    assert choice.launch.blocks >= H100.sm_count


@pytest.mark.parametrize(
    ("dtype", "stack", "m", "n", "k", "copies"),
    [
        (F32, 1, 4096, 4096, 4096, True),
        (F32, 1, 128, 128, 128, False),
        (F32, 1, 1, 4096, 4096, False),
        (F32, 1, 64, 64, 65536, False),
        (F32, 8192, 16, 16, 16, False),
        (C64, 1, 4096, 4096, 4096, True),
        (C128, 1, 64, 64, 64, False),
        (C128, 8192, 4, 4, 4, False),
    ],
)
def test_copies_are_the_default_only_where_they_pay(dtype, stack, m, n, k, copies):
    problem, _ = describe(dense((stack, m, k), dtype), dense((stack, k, n), dtype), None, None)
    choice = choose(problem, H100)
    assert bool(choice.copies) == copies
    assert choice.kernel == "wgmma" if copies else KERNELS[choice.kernel].competes


@pytest.mark.parametrize(("n", "tile_n"), [(1024, 64), (2048, 128), (8192, 128)])
def test_pieces_take_the_wide_tile_once_it_fills_the_chip(n, tile_n):
    config = choose(describe(square := dense((n, n), F32), square, None, None)[0], H100, "wgmma").config
    assert (config.tile_m, config.tile_n) == (128, tile_n)


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("dtype", [F32, C64, C128], ids=str)
def test_a_default_copies_no_more_than_twice_the_inputs(dtype, fast):
    copied = []
    deepest, side = (257, 2048) if dtype == C128 else (4097, 4096)  # larger, complex128 would run as residues
    for k in *range(1, 140), deepest:
        a, b = dense((8192, k), dtype), dense((k, 8192), dtype)
        launches = choose(describe(a, b, None, None, terms=Fused(fast=fast))[0], H100).launches
        copied.append(sum(x.size for x in launches.workspaces) / (a.span[1] + b.span[1]))
    assert 0 < max(copied) <= 2
    rows = dense((side, side), dtype)._replace(strides=(0, dtype.itemsize))
    assert fast or not workspaces(choose(describe(rows, rows, None, None)[0], H100))


@pytest.mark.parametrize(("dtype", "growth"), [(F64, 2), (C128, 2.1)], ids=str)
def test_residues_take_about_twice_the_inputs_and_the_result(dtype, growth):
    a, b = dense((6144, 4096), dtype), dense((4096, 6144), dtype)
    problem, out = describe(a, b, None, None)
    choice = choose(problem, H100, "wgmma")
    assert 0 < sum(x.size for x in choice.launches.workspaces) <= growth * sum(x.span[1] for x in (a, b, out))
