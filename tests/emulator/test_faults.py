"""What the emulator refuses in a few lines of PTX, and the near misses that it lets pass."""

import numpy as np
import pytest
from raw_ptx import emulated

from numbagemm.emulator import Fault

DATA = np.zeros((64, 16), np.int32)
SLOT = "mov.u32 r1, tile; mad.lo.u32 r1, thread, 4, r1; xor.b32 r2, r1, 128;"  # its own word, and the other warp's
# Each thread copies to its own 16 bytes, and r2 is the address of its neighbour's.
COPY = "mov.u32 r1, tile; mad.lo.u32 r1, thread, 16, r1; xor.b32 r2, r1, 16; cp.async.cg.shared.global [r1], [own], 16"
COMMIT = "cp.async.commit_group;"
FIRST_WARP = "setp.lt.u32 p0, thread, 32;"


@pytest.mark.parametrize("seed", [None, 0, 1])
@pytest.mark.parametrize(
    ("body", "report"),
    [
        ("frobnicate.b32 r0, r1;", r"does not know the instruction at PTX line 15, `frobnicate.b32 r0, r1`"),
        ("bra end; ld.global.wobbly.b32 r0, [own]; end:", "does not know the instruction .*`ld.global.wobbly"),
        ("add.s32 r0, r1, nothing;", "does not know this form .*`add.s32 r0, r1, nothing`"),
        (".tex .u32 texture;", "does not know the declaration"),
        ("ld.global.b32 r0, [own+64];", r"out of bounds: .* offset 4096 .*\n  in warp 1 \(thread 63\) .* line 15"),
        ("st.b32 [own+-4], r0;", r"out of bounds: .* offset -4 .*\n  in warp 0 \(thread 0\)"),
        ("ld.b32 r0, [d0];", "misaligned: address"),
        ("ld.global.v4.b32 {r0, r1, r2, r3}, [own+8];", "misaligned: .* not a multiple of 16"),
        ("ld.shared.b32 r0, [tile+4096];", "out of bounds: .* lies in no shared array"),
        ("ld.local.b32 r0, [0];", "out of bounds"),
        (f"{SLOT} st.shared.b32 [r1], thread; ld.shared.b32 r0, [r2];", "read before it arrived|overwritten while"),
        (f"{SLOT} ld.shared.b32 r0, [r2]; st.shared.b32 [r1], thread;", "read before it arrived|overwritten while"),
        ("st.shared.b32 [tile], thread;", "overwritten while in use"),
        (
            f"{FIRST_WARP} @p0 bar.sync 1, 64; @!p0 bar.sync 2, 64;",
            "deadlock(.*\n)*.*warp 1 .*barrier 2, which lacks 32",
        ),
        ("mbarrier.arrive.shared.b64 _, [mbar];", "before it is known to be initialised"),
        (f"{FIRST_WARP} @p0 wgmma.fence.sync.aligned;", "only 32 threads run an instruction that needs all 128"),
        ("shfl.sync.idx.b32 r0, r1, 0, 31, 1;", "not in its own member mask"),
        (f"{COPY}; {COMMIT} ld.shared.b32 r0, [r1];", "read before it arrived"),
        (f"{COPY}; cp.async.wait_group 0; ld.shared.b32 r0, [r1];", "read before it arrived"),
        (f"{COPY}; {COMMIT} cp.async.wait_group 1; bar.sync 0; ld.shared.b32 r0, [r1];", "read before it arrived"),
        (f"{COPY}; cp.async.wait_all; ld.shared.b32 r0, [r2];", "read before it arrived"),
        (f"{COPY}; bar.sync 0; cp.async.wait_all; ld.shared.b32 r0, [r2];", "read before it arrived"),
        (f"{COPY}; st.shared.b32 [r1], thread;", "overwritten while in use"),
        (f"{COPY}, 17;", "told to read 17"),
        (f"{COPY.replace('[own]', '[own+8]')};", "misaligned"),
        (f"{COPY.replace('[own]', '[own+64]')};", "out of bounds"),
        ("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {r0}, [tile+8];", "misaligned"),
        ("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {r0}, [tile];", "does not know this form"),
        (
            "setp.lt.u32 p0, thread, 8; @p0 ldmatrix.sync.aligned.m8n8.x1.shared.b16 {r0}, [tile];",
            "only 8 threads run an instruction that needs all 32",
        ),
        ("trap;", "trapped"),
    ],
)
def test_a_fault(body, report, seed):
    with pytest.raises(Fault, match=report):
        emulated(body, DATA, 64, seed=seed)


@pytest.mark.parametrize("seed", [None, 0, 1])
@pytest.mark.parametrize(
    "between",
    [
        "bar.sync 0;",
        "barrier.sync 3, 64;",
        "barrier.cluster.arrive; barrier.cluster.wait;",
        "mbarrier.arrive.shared.b64 _, [mbar]; mbarrier.try_wait.parity.shared.b64 p1, [mbar], 0;",
        "red.add.u32 [data+4], 1; spin: atom.add.u32 r3, [data+4], 0; setp.lt.u32 p1, r3, 64; @p1 bra spin;",
    ],
)
def test_each_way_to_meet_orders_two_warps(between, seed):
    start = "setp.eq.u32 p0, thread, 0; @p0 mbarrier.init.shared.b64 [mbar], 64; bar.sync 0;"
    body = f"{start} {SLOT} st.shared.b32 [r1], thread; {between} ld.shared.b32 r0, [r2]; st.b32 [own], r0;"
    np.testing.assert_array_equal(emulated(body, DATA, 64, seed=seed)[:, 0], np.arange(64) ^ 32)


@pytest.mark.parametrize(
    ("rest", "source", "expected"),
    [
        (f"; {COMMIT} {COMMIT} cp.async.wait_group 1;", "r1", 0x01010101),
        (", 3; cp.async.wait_all; bar.warp.sync -1;", "r2", 0x010101),
        (", p0; cp.async.wait_all;", "r1", np.where(np.arange(64) < 32, 0, 0x01010101)),
    ],
)
def test_a_copy_that_is_waited_for_arrives(rest, source, expected):
    body = f"{FIRST_WARP} {COPY}{rest} ld.shared.b32 r0, [{source}]; st.b32 [own], r0;"
    np.testing.assert_array_equal(emulated(body, DATA + 0x01010101, 64)[:, 0], expected)


def test_a_seed_fixes_the_order_and_other_seeds_change_it():
    body = (
        "mov.u32 r1, 9; again: atom.add.u32 r0, [data+4], 1; sub.u32 r1, r1, 1; setp.ne.u32 p0, r1, 0; @p0 bra again;"
    )
    orders = [emulated(f"{body} st.b32 [own], r0;", DATA, 64, seed=seed).tobytes() for seed in [*range(10), 0]]
    assert orders[0] == orders[-1] and len(set(orders)) > 2
