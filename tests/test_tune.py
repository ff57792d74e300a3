import numpy as np
import pytest
from support import F16, F64, integers

import numbagemm as ng
from numbagemm.runtime.emulated import Emulated
from numbagemm.spectral import Config, contract

D, U = integers((4, 4), F64), integers((9, 4, 4, 4), F64)


def test_it_ranks_every_config_by_the_devices_clock_and_leaves_out_alone(monkeypatch):
    """The emulator has no clock, so here a launch takes a second for each warp that it is away from four."""
    blocks, run = [], Emulated.run

    def counted(self, ptx, grid, block, *args, **options):
        blocks.append(block[0] // 32)
        run(self, ptx, grid, block, *args, **options)

    def elapsed(self, work, stream):
        blocks.clear()
        work()
        return sum(1 + abs(warps - 4) for warps in blocks)

    monkeypatch.setattr(Emulated, "run", counted)
    monkeypatch.setattr(Emulated, "elapsed", elapsed, raising=False)
    with ng.emulate():
        tuning = ng.tune(contract, D[:3], U, 2, out := np.ones((9, 4, 3, 4)), accumulate=True)
    assert list(tuning.seconds.items()) == [(Config(4), 1), (Config(2), 3), (Config(8), 5)]
    assert tuning.config == Config(4) and str(tuning).endswith("5.00x  default") and (out == 1).all()


def test_what_cannot_be_timed_is_refused():
    with ng.emulate():
        with pytest.raises(RuntimeError, match="no model of time; tune on a GPU"):
            ng.tune(ng.matmul, D, D)
        with pytest.raises(ValueError, match="takes no time"):
            ng.tune(contract, D, U[:0], 1)
        with pytest.raises(TypeError, match=r"function=.* has no Configs"):
            ng.tune(np.matmul, D, D)


@pytest.mark.gpu
def test_the_winner_of_an_operator_can_be_pinned():
    u, out = ng.to_device(U), ng.to_device(U)
    tuning = ng.tune(contract, D, u, 3, out, accumulate=True)
    assert len(tuning.seconds) == 6 and all(0 < time < 1 for time in tuning.seconds.values())
    contract(D, u, 3, out, accumulate=True, config=tuning.config)
    np.testing.assert_array_equal(ng.to_host(out), U + U @ D.T)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [F16, F64], ids=str)
def test_the_winner_of_a_product_can_be_pinned(dtype):
    a, c = integers((4096, 64), dtype) // 3, integers((64, 64), dtype)
    array, out = ng.to_device(a), ng.to_device(c)
    tuning = ng.tune(ng.matmul, array, array, out, transpose_a=True, beta=1)
    assert len(tuning.seconds) > 2 and tuning.default == ng.plan(array, array, transpose_a=True).config
    ng.matmul(array, array, out, transpose_a=True, beta=1, config=tuning.config)
    np.testing.assert_array_equal(ng.to_host(out), (a.T.astype(F64) @ a + c).astype(dtype))
