"""`tune`: times each Config of one call."""

import math
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from ..core.launch import Job
from ..core.notices import progress
from ..dispatch.call import CALL_MAKERS, Call
from ..runtime import builds, compiler
from ..runtime.device import Bound, Clock, Device
from ..runtime.worker_count import most_workers
from .einsum import einsum, tensordot
from .quantize import quantize

ROUNDS, BURST_SECONDS = 7, 0.002
ROTATED_BYTES, MOST_SETS = 150e6, 64  # three times L2, so that no array is still there when its turn comes again


@dataclass(frozen=True)
class Tuning:
    """What `tune` measured. It prints as a table.

    Attributes:
        seconds: The time of a call with each Config, the fastest first.
        default: The Config that the call has without tuning, stored or not.
    """

    seconds: dict[Any, float]
    default: Any

    @property
    def config(self) -> Any:
        """The fastest Config. Pass it as `config=`."""
        return next(iter(self.seconds))

    def __repr__(self) -> str:
        width, best = max(len(str(config)) for config in self.seconds), self.seconds[self.config]
        rows = []
        for config, time in self.seconds.items():
            mark = "  default" if config == self.default else ""
            rows.append(f"{config!s:<{width}} {time * 1e6:10.1f} us {time / best:6.2f}x{mark}")
        return "\n".join(rows)


def tune(function: Callable[..., Any], /, *args: Any, **options: Any) -> Tuning:
    """Time `function(*args, **options)` with each Config, on the GPU. Tuning writes only to a workspace.

    `function` is `matmul`, `grouped_matmul`, `matmul_reduce` or an operator of `spectral`. To use the fastest Config,
    pass on the result's `config`.
    """
    if not callable(function) or function not in CALL_MAKERS or function in (quantize, einsum, tensordot):
        raise TypeError(
            f"function={function!r} has no Configs; pass `matmul`, `grouped_matmul`, `matmul_reduce` or an operator "
            "of `spectral`"
        )
    return timed(CALL_MAKERS[function](*args, **options), "tuning")


def timed(call: Call, activity: str) -> Tuning:
    if 0 in call.result.shape:
        raise ValueError(f"a result of shape {call.result.shape} takes no time; tune on arrays of the real size")
    with call.device as device, device.clock() as clock, progress(activity) as show:
        if device.capturing(call.stream):
            raise RuntimeError("tuning waits for the GPU, and the stream is being captured; tune before the capture")
        variants = call.job.variants(device.chip._replace(tuned=None))
        if most_workers():  # else each kernel is compiled as it is loaded
            _compile(variants.values(), device, lambda share: show(share / 2))
        sets = min(math.ceil(ROTATED_BYTES / call.footprint), MOST_SETS)
        rehearse, bursts = call.rehearsal(sets, clock.stream), {}
        for done, (config, job) in enumerate(variants.items()):
            show(done / len(variants) / 2)
            launches = rehearse(job)
            device.synchronize(call.stream)  # the launches' memory is allocated on this stream
            bursts[config] = _burst(clock, launches)
        configs = list(variants)
        times: dict[Any, list[float]] = {config: [] for config in configs}
        for turn in range(ROUNDS):
            show((1 + turn / ROUNDS) / 2)
            leader = turn % len(configs)
            for config in configs[leader:] + configs[:leader]:
                times[config].append(bursts[config]() / sets)
    seconds = {config: statistics.median(times[config]) for config in configs}
    return Tuning(dict(sorted(seconds.items(), key=lambda entry: entry[1])), configs[0])


def _compile(jobs: Iterable[Job], device: Device, show: Callable[[float], None]) -> None:
    launches = (launch for job in jobs for launch in job.launches(device.chip).launches)
    builds.fetch([compiler.build(launch, device.chip, device.target) for launch in launches], show)


def _burst(clock: Clock, launches: list[Bound]) -> Callable[[], float]:
    """A function that repeats the launches for about BURST_SECONDS, and returns the seconds of one repeat."""

    def work(repeats: int) -> None:
        for launch in launches * repeats:
            launch.run()

    repeats = max(1, round(BURST_SECONDS / clock.timer(lambda: work(1))()))
    timer = clock.timer(lambda: work(repeats))
    return lambda: timer() / repeats
