"""The copies of `a` and `b` in one launch, where one kernel makes both."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from numba import cuda

from ...core.launch import Launch, Wrapper
from ...core.tracing import as_int32
from ...jit import device
from .repack import RepackParams


@dataclass(frozen=True)
class Pair(Wrapper):
    @device
    def main(self, first: RepackParams, second: RepackParams) -> None:
        if cuda.blockIdx.x < second.first_block:
            self.program.main(first)
        else:
            self.program.main(second)


def paired(launches: Iterable[Launch]) -> list[Launch]:
    """No pass copies an operand twice with the same kernel, so two such copies never depend on each other."""
    joined: list[Launch] = []
    for launch in launches:
        params = next(iter(launch.arguments), None)
        if type(params) is RepackParams and joined and joined[-1].program == launch.program:
            first = joined.pop()
            second = params._replace(target=replace(params.target, written=True), first_block=as_int32(first.blocks))
            arguments, blocks = (*first.arguments, second), first.blocks + launch.blocks
            launch = replace(first, program=Pair(first.program), arguments=arguments, blocks=blocks)
        joined.append(launch)
    return joined
