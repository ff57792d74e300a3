"""The Triton rival: the matmul of Triton's tutorial, with a batch axis added."""

import contextlib
import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace
from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from . import workloads


class Tile(NamedTuple):
    M: int
    N: int
    K: int
    num_warps: int
    num_stages: int


TUTORIAL_TILES = [
    Tile(128, 256, 64, 8, 3),
    *(Tile(m, n, 32, 4, 4) for m, n in ((64, 256), (128, 128), (128, 64), (64, 128), (128, 32))),
    *(Tile(m, n, 32, 2, 5) for m, n in ((64, 32), (32, 64))),
    *(Tile(m, n, 128, 8, 3) for m, n in ((128, 256), (256, 128))),
    *(Tile(m, n, 128, 4, 4) for m, n in ((256, 64), (64, 256), (128, 128))),
    *(Tile(m, n, 64, 4, 4) for m, n in ((128, 64), (64, 128), (128, 32))),
]
MMA_TILES = [
    (128, 256, 64, 8, 3),
    (256, 128, 64, 8, 3),
    (128, 128, 64, 4, 3),
    (128, 128, 32, 4, 4),
    (64, 128, 64, 4, 3),
]
BAND = tl.constexpr(8)  # a raster group: the rows of tiles that run together, to share L2
WORKERS = 16  # the most compiling processes, as a container may count cores that it cannot use


@triton.jit
def _kernel(
    a,
    b,
    out,
    batch,
    m,
    n,
    k,
    a_down,
    a_across,
    b_down,
    b_across,
    WIDE: tl.constexpr,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
):
    down, across, block = tl.cdiv(m, M), tl.cdiv(n, N), tl.program_id(0)
    if batch != 1:  # the batch is folded into the grid's first axis, as the other axes stop at 65535
        matrix = (block // (down * across)).to(tl.int64)
        block %= down * across
        a += matrix * m * k
        b += matrix * k * n
        out += matrix * m * n
    i, j = tl.swizzle2d(block // across, block % across, down, across, BAND)
    rows, cols, depth = i * M + tl.arange(0, M), j * N + tl.arange(0, N), tl.arange(0, K)
    if WIDE:
        rows, cols = rows.to(tl.int64), cols.to(tl.int64)
        a_across, b_down = tl.cast(a_across, tl.int64), tl.cast(b_down, tl.int64)
    a += (rows % m)[:, None] * a_down + depth[None, :] * a_across
    b += depth[:, None] * b_down + (cols % n)[None, :] * b_across
    acc = tl.zeros((M, N), tl.float32)
    for start in range(0, k, K):
        left, right = tl.load(a, depth[None, :] < k - start, 0.0), tl.load(b, depth[:, None] < k - start, 0.0)
        acc = tl.dot(left, right, acc)
        a += K * a_across
        b += K * b_down
    tl.store(out + rows[:, None] * n + cols[None, :], acc, (rows[:, None] < m) & (cols[None, :] < n))


_tuned_for_mma = triton.autotune(
    [triton.Config({"M": m, "N": n, "K": k}, num_warps=w, num_stages=s) for m, n, k, w, s in MMA_TILES],
    key=["m", "n", "k", "a_down", "b_down"],
)(_kernel)


def _numbers(batch: int, m: int, n: int, k: int, strides: Sequence[int]) -> tuple[int, ...]:
    """The kernel's arguments from `batch` to `WIDE`. Offsets have 32 bits, as in the tutorial, if that is enough."""
    return batch, m, n, k, *strides, max(m * k, k * n, m * n) >= 2**31


def _launch(kernel: Any, a: Any, b: Any, out: Any, **tile: int) -> Any:
    """The matrices of a batch must follow each other with no gap, and `out` must be row-major."""
    batch, (m, k), n = len(out) if out.ndim == 3 else 1, a.shape[-2:], b.shape[-1]
    launch = kernel[lambda sizes: (batch * triton.cdiv(m, sizes["M"]) * triton.cdiv(n, sizes["N"]),)]
    return launch(a, b, out, *_numbers(batch, m, n, k, (*a.stride()[-2:], *b.stride()[-2:])), **tile)


def matmul(a: Any, b: Any, out: Any, tile: Tile) -> None:
    _launch(_kernel, a, b, out, **tile._asdict())


def mma_matmul(a: Any, b: Any, out: Any) -> None:
    """Triton's product, autotuned over the tiles that suit mma.sync."""
    if "wgmma" in _launch(_tuned_for_mma, a, b, out).asm["ptx"]:
        raise SystemExit("Triton used wgmma, and this race is about mma.sync; use a Triton that obeys DISABLE_MMA_V3")


def _compile(dtype: str, numbers: tuple[int, ...], tile: Tile) -> None:
    hopper = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    triton.runtime.driver.set_active(hopper)  # so that no worker opens the GPU
    with contextlib.suppress(triton.TritonError):  # the race skips a tile that does not compile
        _kernel.warmup(*[triton.MockTensor(getattr(tl, dtype))] * 3, *numbers, grid=(1,), **tile._asdict())


def precompile() -> None:
    """Compile every tile for every 16-bit shape into Triton's cache, in parallel."""
    variants = {}
    for work in (work for name in workloads.SUITES_16_BIT for work in workloads.suite(name)):
        a = (work.k, 1) if work.layout[0] == "N" else (1, work.m)
        b = (work.n, 1) if work.layout[1] == "N" else (1, work.k)
        numbers = _numbers(work.batch, work.m, work.n, work.k, (*a, *b))
        # Triton specialises only on whether an integer is 1, or a multiple of 16.
        variants[work.dtype, *((x == 1, x % 16 == 0) for x in numbers)] = work.dtype, numbers
    tiles = sorted(TUTORIAL_TILES, key=lambda x: -(x.M + x.N) * x.K / x.num_warps)  # the slowest to compile first
    jobs = [(*variant, tile) for tile in tiles for variant in variants.values()]
    with ProcessPoolExecutor(min(multiprocessing.cpu_count(), WORKERS), multiprocessing.get_context("fork")) as pool:
        list(pool.map(_compile, *zip(*jobs, strict=True)))
    print(f"Triton's cache has its {len(jobs)} variants")
