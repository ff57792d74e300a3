"""How every benchmark times and checks its contenders. docs/performance.md explains the method."""

import functools
import gc
import itertools
import math
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterator
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch

import numbagemm as ng

from .metrics import RIVALS, TRITON
from .workloads import Workload

HEALTHY_HOPPER = 730  # TFLOP/s
ROTATED_BYTES = 150e6  # three times L2
ALIGNMENT = 512  # bytes, as PyTorch's allocator gives
HOARDED_BYTES = 30e9  # if PyTorch reserves more than this, graphs have too little memory for their workspaces
INT8_DEVIATION = 32
BURST_SECONDS = 0.002
SUSTAINED_SECONDS, SUSTAINED_ROUNDS = 0.6, 3
SUMMING = 32  # the error that each step of K may add, in epsilons of the sum's type
COARSE_SUMMING = 2.0**-11  # the error that each step of K may add in TF32, or in FP8 with no promotion
BRIEF_CALLS, FINALISTS = 12, 3  # the host can queue BRIEF_CALLS calls in its head start
HEAD_START_CYCLES = 2_000_000  # about 1 ms, for the host to queue a replay before the clock starts


class Pace(NamedTuple):
    bursts: int
    rest_seconds: float  # before each burst
    rest_calls: int  # the rest is at least as long as so many calls


FULL, ROUGH = Pace(12, 0.03, 10), Pace(3, 0.005, 2)
pace = FULL


class Operands(NamedTuple):
    tensors: tuple[Any, ...]  # `a`, `b` and `out`

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors)


class WrongResult(Exception):
    pass


Contender = Callable[[Operands], object]


def roughen() -> dict[str, float]:
    """Make every later race quick and rough, and give what its results must record."""
    global pace
    pace = ROUGH
    return pace._asdict()


def normal(shape: tuple[int, ...], dtype: Any, mean: float = 0) -> Any:
    """A tensor of normal random numbers with a standard deviation of 1, or of 32 in int8."""
    drawn = dtype if (dtype.is_floating_point or dtype.is_complex) and dtype.itemsize > 1 else torch.float32
    values = torch.randn(shape, dtype=drawn, device="cuda").add_(mean)
    return (values.mul_(INT8_DEVIATION).round_().clamp_(-128, 127) if dtype == torch.int8 else values).to(dtype)


def operands(work: Workload) -> list[Operands]:
    """Enough sets of normal random operands that none is still in L2 when its turn comes again."""
    if torch.cuda.memory_reserved() > HOARDED_BYTES:
        torch.cuda.empty_cache()
    each = sum(math.prod(shape) * dtype.itemsize for shape, dtype, _ in _layouts(work))
    count = max(2, int(ROTATED_BYTES // each) + 1)
    return _carved(work, count, functools.partial(normal, mean=work.mean), normal)


def blank(work: Workload) -> Operands:
    """One set of operands with no values, for planning."""

    def empty(shape: tuple[int, ...], dtype: Any) -> Any:
        return torch.empty(shape, dtype=dtype, device="cuda")

    return _carved(work, 1, empty, empty)[0]


def _layouts(work: Workload) -> Iterator[tuple[tuple[int, ...], Any, bool]]:
    """For `a`, `b` and `out`: the shape in memory, the type, and whether the operand is a transposed view of that."""
    batch = (work.batch,) if work.batch > 1 else ()
    shapes = (work.m, work.k), (work.k, work.n), (work.m, work.n)
    for shape, dtype, order in zip(shapes, ("", work.b_dtype, work.out_dtype), work.layout + "N", strict=True):
        yield (*batch, *(shape[::-1] if order == "T" else shape)), getattr(torch, dtype or work.dtype), order == "T"


def _carved(work: Workload, count: int, inputs: Callable[..., Any], results: Callable[..., Any]) -> list[Operands]:
    """Sets whose tensors are views of three allocations, as a small shape has a thousand sets or more."""
    columns = []
    for make, (shape, dtype, transposed) in zip((inputs, inputs, results), _layouts(work), strict=True):
        size = math.prod(shape)
        memory = make((count, size + -size % (ALIGNMENT // dtype.itemsize)), dtype)
        views = [row.view(shape) for row in memory[:, :size]]
        columns.append([view.mT for view in views] if transposed else views)
    return list(map(Operands, zip(*columns, strict=True)))


def ours(**options: Any) -> Contender:
    return lambda x: ng.matmul(*x.tensors, **options)


def chosen(x: Operands, **options: Any) -> dict[str, str]:
    plan = ng.plan(*x.tensors, **options)
    return {"kernel": plan.kernel, "config": str(plan.config)}


def rival(library: str, tf32: bool = False) -> Contender:
    def call(x: Operands) -> None:
        torch.backends.cuda.preferred_blas_library(library)
        torch.backends.cuda.matmul.allow_tf32 = tf32
        torch.matmul(*x.tensors[:2], out=x.tensors[2])

    return call


def rivals(tf32: bool = False) -> dict[str, Contender]:
    return {library: rival(library, tf32) for library in RIVALS}


def scaled_mm(*scales: Any, **options: Any) -> dict[str, Contender]:
    scales = scales or [torch.ones((), device="cuda")] * 2
    return {
        "cublaslt": lambda x: torch._scaled_mm(
            *x.tensors[:2], *scales, out_dtype=torch.bfloat16, out=x.tensors[2], **options
        )
    }


def product(work: Workload, x: Operands) -> Any:
    wide = torch.complex128 if "complex" in work.dtype + work.b_dtype else torch.float64
    return x.tensors[0].to(wide) @ x.tensors[1].to(wide) + work.beta


def race(
    work: Workload,
    contenders: dict[str, Contender],
    sustained: bool = False,
    model: Any = product,
    sets: list[Operands] | None = None,
) -> dict[str, dict[str, float]]:
    """Each contender's median seconds a call, in a burst and perhaps sustained, and its error against `model`."""
    sets = sets or operands(work)
    out, exact, errors = sets[0].tensors[2], model(work, sets[0]), {}

    def check(name: str, graph: Any) -> None:
        out.fill_(1 if work.beta else -(2**31) if out.dtype == torch.int32 else math.nan)
        contenders[name](sets[0]) if work.beta else graph.replay()  # a graph may add to one `out` twice
        errors[name] = error(name, work, out, exact)

    times = timed(contenders, sets, check, sustained)
    return {name: {"error": errors[name]} | times[name] for name in contenders if errors[name] is not None}


def timed(
    contenders: dict[str, Any],
    sets: list[Any],
    check: Callable[[str, Any], None],
    sustained: bool = False,
    captured: bool = True,
    bursts: int | None = None,
    head_start: int = HEAD_START_CYCLES,
) -> dict[str, dict[str, float]]:
    """Each contender's median seconds a call, by mode. The last contender sets the length of a burst.

    Before any timing, `check` is called with each contender's name and graph.
    """
    gc.collect()  # a compile leaves an earlier race's graphs in a cycle, and freeing one would break a capture
    record = _graph if captured else _calls
    last = [*contenders][-1]
    trial = record(contenders[last], sets, len(sets))
    once = _elapsed(trial, 1, head_start) / len(sets)
    calls = len(sets) * max(1, round(BURST_SECONDS / once / len(sets))) if once < BURST_SECONDS / 2 else 1
    graphs = {
        name: trial if (name, calls) == (last, len(sets)) else record(contender, sets, calls)
        for name, contender in contenders.items()
    }
    del trial
    for name, graph in graphs.items():
        check(name, graph)

    results: dict[str, dict[str, float]] = {name: {} for name in graphs}
    modes = {"burst": (bursts or pace.bursts, 1, max(pace.rest_seconds, pace.rest_calls * once))}
    if sustained:
        modes["sustained"] = (SUSTAINED_ROUNDS, math.ceil(SUSTAINED_SECONDS / (calls * once)), 0)
    for mode, (rounds, replays, rest) in modes.items():
        times: dict[str, list[float]] = {name: [] for name in graphs if name != TRITON or mode == "burst"}
        for turn in range(rounds):
            for name in in_turn(times, turn):
                time.sleep(rest)
                times[name].append(_elapsed(graphs[name], replays, head_start) / (replays * calls))
        for name, samples in times.items():
            results[name][mode] = statistics.median(samples)
    return results


def in_turn(names: Collection[str], turn: int) -> list[str]:
    """The order of the contenders in a round. A different one goes first in each round."""
    return list(itertools.islice(itertools.cycle(names), turn, turn + len(names)))


def fastest(candidates: dict[Any, Contender], sets: list[Operands]) -> Any:
    """The key of the fastest candidate, by a timing too brief to report. The best few are timed three more times."""
    turns = itertools.cycle(sets)

    def briefly(key: Any, calls: int) -> float:
        return _elapsed(SimpleNamespace(replay=lambda: candidates[key](next(turns))), calls) / calls

    once = {key: briefly(key, 1) for key in candidates}
    calls = min(math.ceil(BURST_SECONDS / 2 / min(once.values())), BRIEF_CALLS)
    first = once if calls == 1 else {key: briefly(key, calls) for key in once if once[key] < 3 * min(once.values())}
    finalists = sorted(first, key=first.__getitem__)[:FINALISTS]
    rounds = [{key: briefly(key, calls) for key in finalists} for _ in range(3)]
    return min(finalists, key=lambda key: statistics.median(times[key] for times in rounds))


@functools.cache
def _capture_stream() -> Any:
    """One stream for all captures, as both sides prepare anew for each stream that they meet."""
    return torch.cuda.Stream()


def _graph(contender: Contender, sets: list[Operands], calls: int) -> Any:
    contender(sets[0])  # compiles
    graph, stream = torch.cuda.CUDAGraph(), _capture_stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        graph.capture_begin()
        try:
            for operand_set in itertools.islice(itertools.cycle(sets), calls):
                contender(operand_set)
        finally:  # an open capture would fail every later race
            graph.capture_end()
    graph.replay()
    return graph


def _calls(contender: Contender, sets: list[Operands], calls: int) -> Any:
    """A stand-in for a graph, whose `replay` makes the calls. It suits long calls that cannot be captured."""
    contender(sets[0])
    return SimpleNamespace(replay=lambda: [contender(x) for x in itertools.islice(itertools.cycle(sets), calls)])


def _elapsed(graph: Any, replays: int, head_start: int = HEAD_START_CYCLES) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(head_start)
    start.record()
    for _ in range(replays):
        graph.replay()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3


def error(name: str, work: Workload, out: Any, exact: Any, magnitude: Any = None) -> float | None:
    """The relative error of `out` in norm. `magnitude` is about `abs(a) @ abs(b)`: by default K, as for normal data.

    An element that rounding does not explain raises if the result is ours, and gives None if it is Triton's.
    """
    difference = (out - exact).abs()
    allowed = 0
    if out.dtype != torch.int32:
        summing = SUMMING * torch.finfo(torch.promote_types(out.dtype, torch.float32)).eps
        coarse = "float8" in work.dtype or work.suite.startswith("tf32")
        magnitude = work.k if magnitude is None else magnitude
        allowed = torch.finfo(out.dtype).eps * exact.abs() + magnitude * (COARSE_SUMMING if coarse else summing)
    if name not in RIVALS and not (difference <= allowed).all():  # so NaN fails
        if name == TRITON:
            return None
        raise WrongResult(f"{name} is wrong on {work}, by up to {difference.max().item()}")
    return float(difference.norm() / exact.norm())


def difference(ours: Any, theirs: Any) -> float:
    """The relative difference in norm of two real results, of any library."""
    ours, theirs = (x.double() if torch.is_tensor(x) else torch.from_dlpack(x).double() for x in (ours, theirs))
    return float((ours - theirs).norm() / theirs.norm()) if ours.shape == theirs.shape else math.inf


def memory() -> tuple[int, int]:
    """The bytes in use on the host and the GPU."""
    torch.cuda.synchronize()
    gc.collect()
    free, total = torch.cuda.mem_get_info()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize(), total - free


def copy_bandwidth() -> float:
    """Bytes read and written in a second, by the faster of the driver's copy and a kernel's copy."""
    source, target = normal((2, 2**27), torch.float64)
    contenders = {"driver": lambda _: target.copy_(source), "kernel": lambda _: torch.neg(source, out=target)}
    times = timed(contenders, [None], lambda *_: None)
    return 2 * source.nbytes / min(time["burst"] for time in times.values())


def health() -> float:
    """cuBLAS's TFLOP/s at 8192 cubed. The run ends if a Hopper falls short of HEALTHY_HOPPER."""
    capability = torch.cuda.get_device_capability()
    work = Workload("health", "", "bfloat16" if capability >= (8, 0) else "float16", "NT", 1, 8192, 8192, 8192)
    library = torch.backends.cuda.preferred_blas_library()
    speed = work.flop / min(result["burst"] for result in race(work, rivals()).values()) / 1e12
    torch.backends.cuda.preferred_blas_library(library)  # the race leaves cuBLASLt, which a program would not have
    if capability == (9, 0) and speed < HEALTHY_HOPPER:
        sys.exit(f"cuBLAS reaches {speed:.0f} TFLOP/s, and a healthy card {HEALTHY_HOPPER}; use another card")
    return speed


def host_run(title: str, commit: str | None, **versions: str) -> dict[str, Any]:
    """The first results of a run on a Hopper, with the host's cores and the `versions` of any more packages."""
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
        sys.exit("this benchmark needs a Hopper GPU")
    results = {"title": title} | provenance(commit) | {"health": health(), "cores": len(os.sched_getaffinity(0))}
    results["versions"] |= versions
    return results


def provenance(commit: str | None) -> dict[str, Any]:
    def output(*command: str) -> str:
        return subprocess.check_output(command, text=True, cwd=Path(__file__).parent).strip()

    packages = ("numba", "numba-cuda", "numpy", "cuda-bindings", "torch")
    return {
        "card": torch.cuda.get_device_name(),
        "driver": output("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader", "--id=0"),
        "versions": {"python": sys.version.split()[0], "cuda": torch.version.cuda}
        | {name: metadata.version(name) for name in packages},
        "commit": commit or output("git", "describe", "--always", "--dirty"),
    }
