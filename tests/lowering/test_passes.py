"""The passes together, and the cost of the steps that they make."""

from support import BF16, C64, F32, H100, pinned
from wgmma_cases import IN_PARTS

from numbagemm.core.cost import nanoseconds
from numbagemm.core.launch import Mapped, Pointer, map_arguments
from numbagemm.core.views import dense
from numbagemm.kernels import sm90
from numbagemm.lowering import panels
from numbagemm.planning.shapes import Fused, describe


def names_read(launch):
    leaves = []
    map_arguments(leaves.append, launch.arguments)
    return {leaf.name for leaf in leaves if isinstance(leaf, Pointer | Mapped)} - launch.written


def test_all_of_them_compose_into_one_flat_list(monkeypatch):
    """A batch of real matrices times one complex matrix, into a column-major result, with a very long K."""
    monkeypatch.setattr(panels, "MOST_BYTES", 2**40)
    k = 3 * 2**16 * H100.sm_count
    out = dense((5, 2, 8), C64)._replace(shape=(2, 8, 5), strides=(8 * 8, 8, 16 * 8))
    problem, _ = describe(dense((2, 8, k), F32), dense((k, 5), C64), out, None, terms=Fused(fast=True))
    choice = pinned(problem, IN_PARTS)
    launches, workspaces = choice.launches
    assert [x.program.name for x in launches] == ["repack"] * 2 + ["wgmma"] * 3 + ["split"]
    lowered = choice.steps[-2].problem
    assert lowered.fold and lowered.swapped and lowered.complex_as_real and lowered.carry
    assert (lowered.m, lowered.n, lowered.k_parts, lowered.a.dtype) == (10, 32, H100.sm_count, F32)

    made = {"a", "b"}
    for launch in launches:
        assert names_read(launch) <= made
        made |= launch.written
    assert made == {"a", "b", "out", *(x.name for x in workspaces)} and len(workspaces) == 5


def test_the_cost_of_a_list_counts_every_step():
    odd, even = (describe(x := dense((n, n), BF16), x, None, None)[0] for n in (4095, 4096))
    with_copies, without = (pinned(problem, sm90.CONFIGS[0]).steps for problem in (odd, even))
    each = [step.estimate(H100).nanoseconds for step in with_copies]
    assert len(each) == 3 and min(each) > 0 and nanoseconds(with_copies, H100) > sum(each) > nanoseconds(without, H100)
