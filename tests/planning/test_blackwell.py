"""What planning chooses for a B200, which needs no GPU."""

import pytest
from support import B200, BF16, C64, F32, I8, marked

from bench.common import workloads
from numbagemm.core import dtypes
from numbagemm.core.views import dense
from numbagemm.kernels import sm100
from numbagemm.planning.selection import choose
from numbagemm.planning.shapes import Fused, describe
from numbagemm.planning.shortlist import MOST_KERNELS
from numbagemm.runtime import compiler

CHECKED = B200._replace(passed=frozenset({"tcgen05"}))
WORKLOADS = workloads.suite("decode") + workloads.suite("deep")


def product(m, n, k, dtype=BF16, layout="NT", **options):
    turned = tuple(order == "T" for order in layout)
    a, b = (dense(x[:: -1 if turn else 1], dtype) for x, turn in zip([(m, k), (k, n)], turned, strict=True))
    return describe(a, b, None, None, turned, **options)[0]


def chosen(work):
    return choose(product(work.m, work.n, work.k, dtypes.SUPPORTED[work.dtype], work.layout), CHECKED)


def named(work):
    return f"{work.m}x{work.n}x{work.k}"


@pytest.mark.parametrize("work", WORKLOADS, ids=named)
def test_few_rows_and_a_long_k_fill_the_sms(work):
    choice = chosen(work)
    assert choice.kernel == "tcgen05" and not choice.copies
    assert 0.7 * B200.sm_count <= choice.launch.blocks <= B200.sm_count
    assert choice.launch.shared_bytes <= B200.shared_bytes


@pytest.mark.parametrize("work", marked([(x,) for x in WORKLOADS], [(WORKLOADS[0],)]), ids=named)
def test_their_kernels_do_not_spill(work):
    assert " 0 bytes stack frame, 0 bytes spill stores" in compiler.link(chosen(work).launch, B200, "cubin")[1]


@pytest.mark.parametrize("few", [1, 16, 17, 64])
def test_a_narrow_tile_has_its_columns_along_the_short_side(few):
    for problem, swap in (product(few, 6144, 4096), True), (product(6144, few + -few % 8, 4096), False):
        config = choose(problem, CHECKED).config
        assert config.swap == swap and few <= config.tile_n < max(2 * few, 32)


def test_no_product_has_so_many_configs_that_it_needs_a_shortlist():
    assert all(len(sm100.KERNEL.candidates(product(m, 4096, 4096), B200)) <= MOST_KERNELS for m in (1, 4096))


@pytest.mark.parametrize(
    ("dtype", "fast"), [(I8, False), (F32, False), (F32, True), (C64, False), (C64, True)], ids=str
)
def test_a_large_product_of_each_type_takes_a_pair(dtype, fast):
    choice = choose(product(8192, 8192, 8192, dtype, terms=Fused(fast=fast)), CHECKED)
    assert (choice.kernel, choice.config.tile_m) == ("tcgen05", 256)


@pytest.mark.parametrize(("dtype", "fast", "chunked"), [(I8, False, False), (F32, False, False), (F32, True, True)])
def test_only_sums_that_are_truncated_take_a_long_k_in_chunks(dtype, fast, chunked):
    choice = choose(product(2048, 2048, 100_000, dtype, terms=Fused(fast=fast)), CHECKED)
    assert ("carried sums" in [each.name for each in choice.launches.workspaces]) == chunked
