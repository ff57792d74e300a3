"""A rival: the usual tiled matmul in Triton, tuned over the tiles that suit mma.sync."""

from typing import Any

import triton
import triton.language as tl

TILES = [(128, 256, 64, 8, 3), (256, 128, 64, 8, 3), (128, 128, 64, 4, 3), (128, 128, 32, 4, 4), (64, 128, 64, 4, 3)]
BAND = tl.constexpr(8)  # rows of tiles that run together, to share L2


@triton.autotune(
    [triton.Config({"M": m, "N": n, "K": k}, num_warps=warps, num_stages=stages) for m, n, k, warps, stages in TILES],
    key=["m", "n", "k", "a_down", "b_down"],
)
@triton.jit
def _kernel(a, b, out, m, n, k, a_down, a_across, b_down, b_across, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    down, across = tl.cdiv(m, M), tl.cdiv(n, N)
    i, j = tl.swizzle2d(tl.program_id(0) // across, tl.program_id(0) % across, down, across, BAND)
    rows, cols, depth = i * M + tl.arange(0, M), j * N + tl.arange(0, N), tl.arange(0, K)
    a += (rows % m)[:, None] * a_down + depth[None, :] * a_across
    b += depth[:, None] * b_down + (cols % n)[None, :] * b_across
    sums = tl.zeros((M, N), tl.float32)
    for start in range(0, k, K):
        left, right = tl.load(a, depth[None, :] < k - start, 0.0), tl.load(b, depth[:, None] < k - start, 0.0)
        sums = tl.dot(left, right, sums)
        a += K * a_across
        b += K * b_down
    tl.store(out + rows[:, None] * n + cols[None, :], sums, (rows[:, None] < m) & (cols[None, :] < n))


def matmul(a: Any, b: Any, out: Any) -> None:
    (m, k), n = a.shape, b.shape[1]
    launch = _kernel[lambda tile: (triton.cdiv(m, tile["M"]) * triton.cdiv(n, tile["N"]),)]
    if "wgmma" in launch(a, b, out, m, n, k, *a.stride(), *b.stride()).asm["ptx"]:
        raise SystemExit("Triton used wgmma, and this race is about mma.sync; use a Triton that obeys DISABLE_MMA_V3")
