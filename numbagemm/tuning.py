"""`tune`: times each Config of one call."""

import functools
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .call import Call
from .runtime.cpu import progress
from .runtime.device import Bound

ROUNDS = 5
BURST_SECONDS, MOST_REPEATS = 0.002, 200


@dataclass(frozen=True)
class Tuning:
    """What `tune` measured. It prints as a table.

    Attributes:
        seconds: The time of a call with each Config, the fastest first.
        default: The Config that the call has without tuning.
    """

    seconds: dict[Any, float]
    default: Any

    @property
    def config(self) -> Any:
        """The fastest. Pass it as `config=`."""
        return next(iter(self.seconds))

    def __repr__(self) -> str:
        width, best = max(len(str(config)) for config in self.seconds), self.seconds[self.config]
        rows = (
            f"{config!s:<{width}} {time * 1e6:10.1f} us {time / best:6.2f}x{'  default' * (config == self.default)}"
            for config, time in self.seconds.items()
        )
        return "\n".join(rows)


def tune(function: Callable[..., Any], /, *args: Any, **options: Any) -> Tuning:
    """Time `function(*args, **options)` with each Config, on the GPU. It writes only to scratch memory.

    `function` is `matmul`, `grouped_matmul` or an operator of `spectral`. To use what it finds, pass on the result's
    `config`.
    """
    if not hasattr(function, "_call"):
        raise TypeError(
            f"function={function!r} has no Configs; pass `matmul`, `grouped_matmul` or an operator of `spectral`"
        )
    call: Call = function._call(*args, **options)
    if 0 in call.result.shape:
        raise ValueError(f"a result of shape {call.result.shape} takes no time; tune on arrays of the real size")
    with call.device as device, progress("tuning") as show:
        device.elapsed(lambda: None, call.stream)  # a device with no clock refuses before anything compiles
        variants, rehearse = call.job.variants(device.chip), call.rehearsal()
        launches = {}
        for done, (config, job) in enumerate(variants.items()):
            show(done / len(variants))
            launches[config] = rehearse(job)
        timer = functools.partial(_seconds, call)
        for each in launches.values():
            timer(each, 1)  # a first launch loads the code
        repeats = {x: min(max(1, round(BURST_SECONDS / timer(launches[x], 1))), MOST_REPEATS) for x in launches}
        rounds = [{config: timer(launches[config], repeats[config]) for config in launches} for _ in range(ROUNDS)]
    seconds = {config: statistics.median(times[config] for times in rounds) for config in launches}
    return Tuning(dict(sorted(seconds.items(), key=lambda entry: entry[1])), next(iter(variants)))


def _seconds(call: Call, launches: list[Bound], repeats: int) -> float:
    def work() -> None:
        for launch in launches * repeats:
            launch.run()

    return call.device.elapsed(work, call.stream) / repeats
