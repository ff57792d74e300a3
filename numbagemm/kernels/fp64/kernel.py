"""The float64 mainloop, on the cp.async pipeline of the sm80 kernel."""

from ... import tiles
from ...collective.mma_sync.params import MmaParams
from ...jit import device, int32, unroll
from ..sm80.kernel import Ampere

SLICE = 8  # the K of one instruction


class Doubles(Ampere):
    """Two slices of float64 do not fit beside the accumulators.

    So the loads of one slice follow the products of the one before, and ptxas moves each load up to where its registers
    come free.
    """

    name = "dmma"

    @device
    def main(self, params: MmaParams) -> None:
        tile, a, b, out = self.frame.open(params)
        self.fill(a, b)
        acc, current, spent = self.frame.config.acc.full(0), int32(0), int32(self.count - 1)
        self.wait_for_stage()
        left, right = self.stages.load(self.stages.at(current), 0)
        for step in range(int32(self.count - 1), int32(a.shape[1] + self.count - 1)):
            for i in unroll(self.stages.slices):
                self.copy(a[0, step], b[step, 0], self.stages.at(spent), i)  # past the end of K, zeros
                if i == self.stages.slices - 1:  # whose products hide the barrier
                    tiles.commit()
                    self.wait_for_stage()
                    current, spent = self.after(current), current
                acc = tiles.gemm(left, right, acc)
                left, right = self.stages.load(self.stages.at(current), (i + 1) % self.stages.slices)
        tiles.wait(0)
        self.frame.store(acc, params, tile, out)
