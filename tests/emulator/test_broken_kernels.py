"""Kernels with one mistake put into their PTX or their tensor maps. The emulator must catch each."""

import re

import numpy as np
import pytest
from support import F16, F64, check, forget_routes, operands
from wgmma_cases import SHARED

import numbagemm as ng
from numbagemm import emulator
from numbagemm.kernels import fp64, sm75, sm80
from numbagemm.kernels.sm90 import Config

pytestmark = pytest.mark.xdist_group("broken")  # so that the kernel is compiled once
WAIT = r"\{ \.reg \.pred done;.*\n"
UNTIL_EXPECT = r"(?=(.*\n){1,5}.*expect_tx)"
UNTIL_FENCE = r"(?=(.*\n){1,20}.*wgmma\.fence)"
K_MAJOR = 1 << 62 | 64 << 32 | 1 << 16  # the descriptor of `a`

# A pattern, its replacement, and what the report must say.
REPORTED = {
    "no wait for a stage": (WAIT + UNTIL_FENCE, "\n", "read before it arrived: .* written by .*cp.async.bulk"),
    "no wait for a free stage": (
        WAIT + UNTIL_EXPECT,
        "\n",
        "an arrival on the mbarrier .* before any|too many arrivals",
    ),
    "a wrong phase": (r"(try_wait.*\], )%r\d+", r"\g<1>0", r"deadlock.*\n.*waiting for parity 0, but phase 0 .* lacks"),
    "too many bytes expected": (
        r"(expect_tx.*\], )%r\d+",
        r"\g<1>32784",
        "deadlock(.*\n)*.*0 of 1 arrivals and 16 bytes",
    ),
    "too few bytes expected": (r"(expect_tx.*\], )%r\d+", r"\g<1>16384", "read before it arrived|deadlock"),
    "an early release": (
        "wait_group.sync.aligned 1",
        "wait_group.sync.aligned 2",
        "overwritten while in use: .* wgmma",
    ),
    "no release": (r"mbarrier\.arrive\.shared::cluster[^;]*;", "", r"deadlock(.*\n)*.*lacks 16 of 16 arrivals"),
    "no wait for the sums": (r"wait_group.sync.aligned 0", "wait_group.sync.aligned 1", "an accumulator is read"),
    "no commit": (r"wgmma\.commit_group[^;]*;", "", "overwritten while in use|an accumulator is read"),
    "no wgmma fence": (r"wgmma\.fence[^;]*;", "", "missing wgmma.fence"),
    "no proxy fence": (r"fence\.proxy[^;]*;", "", "missing proxy fence: .* written by warp .*stmatrix"),
    "no wait for a store buffer": (
        r"cp\.async\.bulk\.wait_group\.read 1;",
        "",
        "overwritten while in use: .* TMA store",
    ),
    "no wait for the last store": (
        r"cp\.async\.bulk\.wait_group\.read 0;",
        "",
        "exits while its shared memory is in use",
    ),
    "no wait for peers at the end": (WAIT + r"(?!(.*\n)*.*wgmma)", "\n", r"block \(., 0, 0\), which has exited"),
    "no barrier for the cluster": (r"barrier\.cluster\.[^;]*;", "", "before it is known to be initialised"),
    "no fence after init": (r"fence\.mbarrier_init[^;]*;", "", "before it is known to be initialised"),
    "no wait for the previous grid": (r"griddepcontrol\.wait;", "", "before griddepcontrol.wait"),
    "too many registers": ("u32 232", "u32 240", r"deadlock(.*\n)*.*72 more registers"),
    "a misaligned stage": (r"(bytes \[%r\d+)\]", r"\1+16]", "misaligned: .* not a multiple of 128"),
    "a misaligned stmatrix": (r"(stmatrix.* \[%r\d+)\]", r"\1+8]", "misaligned: .* not a multiple of 16"),
    "a store beyond shared memory": (r"(stmatrix.* \[%r\d+)\]", r"\1+65536]", "out of bounds"),
    "a stride into the next stage": (str(K_MAJOR), str(K_MAJOR + (256 << 32)), "read before it arrived"),
}
# These break no rule, and only give the wrong answer.
WRONG = {
    "a wrong swizzle in a descriptor": (str(K_MAJOR), str(K_MAJOR + (1 << 62))),
    "a short stride": (str(K_MAJOR), str(K_MAJOR - (32 << 32))),
    "sums that are never cleared": (r"setp\.ne\.u32 accumulate, %r\d+", "setp.ne.u32 accumulate, 1"),
    "a wrong operand order": ("1, 1, 0, 1;", "1, 1, 1, 1;"),
}


def multiply(seed=None):
    with ng.emulate(seed=seed):
        check(*operands(264, 264, 328), config=Config(128, 128, 2, (2, 1)))


@pytest.mark.parametrize("seed", [None, 1])
def test_the_unbroken_kernel_is_right(seed):
    multiply(seed)


@pytest.mark.parametrize("name", REPORTED)
def test_a_mistake_is_reported_with_its_warp_and_line(name, mutate):
    *mistake, report = REPORTED[name]
    mutate(*mistake)
    with pytest.raises(emulator.Fault, match=report) as caught:
        multiply()
    assert re.search(r"warps? \d.* of block \(\d, 0, 0\).* at PTX line \d+, `", str(caught.value))


@pytest.mark.parametrize("name", REPORTED)
def test_it_is_caught_in_a_random_order_too(name, mutate):
    mutate(*REPORTED[name][:2])
    with pytest.raises(emulator.Fault):
        multiply(seed=1)


@pytest.mark.parametrize("name", WRONG)
def test_a_mistake_changes_the_result(name, mutate):
    mutate(*WRONG[name])
    with pytest.raises(AssertionError, match="Arrays are not equal"):
        multiply()


@pytest.mark.parametrize(
    ("change", "error", "report"),
    [
        (lambda strides, swizzle: (strides, 0), AssertionError, "Arrays are not equal"),
        (lambda strides, swizzle: ((strides[0] - 16, *strides[1:]), swizzle), AssertionError, "Arrays are not equal"),
        (lambda strides, swizzle: ((strides[0] * 2, *strides[1:]), swizzle), emulator.Fault, "out of bounds"),
        (lambda strides, swizzle: ((strides[0] + 2, *strides[1:]), swizzle), emulator.Fault, "whole 16-byte units"),
    ],
    ids=["no swizzle", "a short stride", "a long stride", "an odd stride"],
)
def test_a_wrong_tensor_map(change, error, report, monkeypatch):
    def encode(address, itemsize, shape, strides, box, swizzle, tf32, right=emulator.tensor_map):
        strides, swizzle = change(strides, swizzle)
        return right(address, itemsize, shape, strides, box, swizzle, tf32)

    monkeypatch.setattr(emulator, "tensor_map", encode)
    forget_routes()
    with pytest.raises(error, match=report):
        multiply()


@pytest.mark.parametrize(
    ("pattern", "replacement", "report"),
    [
        (r"(?s)\A(.*?)retry: mbarrier\.try_wait\.parity\.relaxed.*?bra retry;", r"\1", "overwritten while in use"),
        (r"fence\.release\.sync_restrict[^;]*;", "", "overwritten while in use"),
        (r"(?s)\A(.*)fence\.acquire\.sync_restrict[^;]*;", r"\1", "read before it arrived"),
        (r"st\.async[^;]*;", "", "deadlock"),
    ],
    ids=["no wait for the peers' stages", "no release to the cluster", "no acquire from it", "no sums sent"],
)
def test_a_mistake_in_the_exchange_of_sums(pattern, replacement, report, mutate):
    mutate(pattern, replacement)
    with ng.emulate(), pytest.raises(emulator.Fault, match=report):
        check(*operands(61, 56, 1100, layout="NT"), config=SHARED)


FIRST_BARRIER, LAST_BARRIER = r"(?s)\A(.*?)bar\.sync\s+0;", r"(?s)\A(.*)bar\.sync\s+0;"


@pytest.mark.parametrize(
    ("kernel", "pattern", "replacement", "report"),
    [
        (sm80, "wait_group 1", "wait_group 2", "read before it arrived: .*cp.async"),
        (sm80, r"cp\.async\.commit_group;", "", "read before it arrived"),
        (sm80, FIRST_BARRIER, r"\1", "read before it arrived"),
        (sm80, r"cp\.async\.wait_group 0;", "", "overwritten while in use: .*cp.async"),
        (sm80, r", 16, ignore", ", 16", "out of bounds"),
        (sm80, r"\.trans", "", None),
        (fp64, "wait_group 4", "wait_group 5", "read before it arrived: .*cp.async"),
        (fp64, LAST_BARRIER, r"\1", "read before it arrived|overwritten while in use"),
        (sm75, FIRST_BARRIER, r"\1", "read before it arrived"),
        (sm75, LAST_BARRIER, r"\1", "read before it arrived"),
    ],
)
def test_a_mistake_in_a_kernel_built_from_tiles(kernel, pattern, replacement, report, mutate):
    mutate(pattern, replacement)
    with ng.emulate("sm_80"), pytest.raises(emulator.Fault if report else AssertionError, match=report or "not equal"):
        check(*operands(72, 72, 264, F64 if kernel is fp64 else F16), config=kernel.CONFIGS[-1])


@pytest.mark.parametrize(
    ("pattern", "replacement", "report"),
    [
        (FIRST_BARRIER, r"\1", "read before it arrived|overwritten while in use"),
        (LAST_BARRIER, r"\1", "read before it arrived|overwritten while in use"),
        (r"vote\.sync\.any\.pred\s+(%p\d+),[^;]*;", r"setp.eq.u32 \1, 0, 1;", None),
    ],
)
def test_a_mistake_in_a_spectral_operator(pattern, replacement, report, mutate):
    """The last lets the NaN of one packed element into the others."""
    mutate(pattern, replacement)
    u = np.ones((32, 2, 2, 2))
    u[0] = np.nan
    with ng.emulate("sm_80"), pytest.raises(emulator.Fault if report else AssertionError, match=report):
        assert not np.isnan(ng.spectral.helmholtz(np.eye(2), u, [1] * 6)[1:]).any()
