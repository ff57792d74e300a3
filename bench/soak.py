"""Makes 100,000 calls over 1,000 shapes on four threads. Every result must be right, and memory must stay flat.

python bench/soak.py [--calls N]
"""

import argparse
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import cupy
import torch
from common.harness import memory

import numbagemm as ng

SHAPES, THREADS, ROUNDS, WARM_ROUNDS = 1000, 4, 10, 3
ALLOWED_GROWTH = 16 * 2**20
KINDS = (lambda tensor: tensor, ng.to_device, cupy.from_dlpack)
TYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.float8_e4m3fn)


def cases() -> list[tuple]:
    """`a`, `b` and the expected result for each shape. They hold small integers, so that the results are exact.

    Two kinds of case use a workspace: FP8 is repacked, and float64 with a long K uses split-K.
    """
    draw, shapes = random.Random(0), set()
    while len(shapes) < SHAPES:
        shapes.add((draw.randint(1, 200), 8 * draw.randint(1, 25), draw.choice([8 * draw.randint(1, 25), 2048])))
    made = []
    for i, (m, n, k) in enumerate(sorted(shapes)):
        a, b = (torch.randint(-1, 2, shape, device="cuda").double() for shape in [(m, k), (k, n)])
        dtype = TYPES[i % len(TYPES)]
        made.append((a.to(dtype), b.to(dtype), (a @ b).to(torch.float64 if dtype == torch.float64 else torch.float32)))
    return made


def work(made: list[tuple], stream: torch.cuda.Stream, calls: range) -> int:
    """Make the `calls` and count the wrong results. The arrays are new objects of each library; some are an `out`."""
    with torch.cuda.stream(stream), cupy.cuda.Stream.from_external(stream):
        wrong = torch.zeros((), dtype=torch.int64, device="cuda")
        for call in calls:
            a, b, expected = made[call % SHAPES]
            kind = KINDS[call % (2 if a.itemsize == 1 else 3)]  # CuPy takes no FP8
            out = kind(torch.full_like(expected, torch.nan)) if call % 7 < 3 else None
            result = ng.matmul(kind(a), kind(b), out, out_dtype=expected.dtype, stream=None if call % 11 else stream)
            wrong += (torch.from_dlpack(result) != expected).any()
        return int(wrong)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=100_000)
    each = parser.parse_args().calls // ROUNDS
    made, streams, wrong, used = cases(), [torch.cuda.Stream() for _ in range(THREADS)], 0, []
    torch.cuda.synchronize()
    with ThreadPoolExecutor(THREADS) as pool:
        for first in range(0, ROUNDS * each, each):
            start, share = time.perf_counter(), each // THREADS
            shares = [range(at, at + share) for at in range(first, first + each, share)]
            wrong += sum(pool.map(work, [made] * THREADS, streams, shares))
            used.append(memory())
            host, device = (size / 2**20 for size in used[-1])
            print(f"{first + each:7} calls, {wrong} wrong, host {host:.1f} MiB, GPU {device:.1f} MiB", end="")
            print(f", {time.perf_counter() - start:.1f} s")
    if wrong or any(last - warm > ALLOWED_GROWTH for warm, last in zip(used[WARM_ROUNDS - 1], used[-1], strict=True)):
        sys.exit("a result was wrong, or memory grew")


if __name__ == "__main__":
    main()
