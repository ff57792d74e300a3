"""The epilogue as a list of operations, to which one can be added with no change to any kernel."""

import numpy as np
import pytest
from support import BF16, C64, F16, F32, fenced, kernel_case, on_device, operands, pinned, poison, problem_of, wide

from numbagemm.core.launch import Pointer, Wrapper
from numbagemm.core.problem import EpilogueSpec
from numbagemm.core.views import dense
from numbagemm.epilogue import fusion
from numbagemm.epilogue.amax import Amax
from numbagemm.kernels import sm90
from numbagemm.planning.shapes import Fused


def epilogue_of(dtype=BF16, **terms):
    program = pinned(problem_of(*operands(8, 8, 8, dtype), terms=Fused(**terms)), sm90.CONFIGS[-1]).launch.program
    return (program.program if isinstance(program, Wrapper) else program).store.epilogue


def test_it_has_only_the_operations_that_the_call_needs():
    assert epilogue_of().operations == ()
    fused = epilogue_of(bias=dense((8,), BF16), epilogue=EpilogueSpec("relu", amax=True))
    assert [type(x).__name__ for x in fused.operations] == ["AddBias", "QuickActivation", "Amax"]


def test_the_operations_after_one_that_narrows_get_its_width():
    epilogue = epilogue_of(C64, bias=dense((8,), C64))
    assert [x.site.width for x in epilogue.operations] == [2, 1] and epilogue.output_width == 1


class AmaxOfProduct(Amax):
    """A second reduction, which comes before `alpha`. Its result goes to the first of `epilogue_args`."""

    def arguments(self, problem):
        return Pointer("epilogue_args[0]", np.dtype(np.uint32), written=True)


@pytest.mark.usefixtures("device", "planned_afresh")
@pytest.mark.parametrize("kernel", [kernel_case("simt", usual=True), *map(kernel_case, ["wgmma", "tcgen05", "mma"])])
def test_two_reductions_each_have_their_own_state(kernel, monkeypatch):
    monkeypatch.setattr(fusion, "OPERATIONS", (AmaxOfProduct, *fusion.OPERATIONS))
    a, b, out = operands(70, 41, 24, F16, F32)
    before, after = fenced(np.zeros(1, F32)), fenced(poison((1,), F32))
    options = {"epilogue": lambda x, at, _: x, "epilogue_args": (before,), "amax": after}
    on_device(a, b, out, alpha=0.25, kernel=kernel, **options)
    largest = abs(wide(a) @ wide(b)).max()
    assert (before[0], after[0]) == (largest, largest / 4)
