"""Matmuls from another compiler, whose habits the emulator cannot share with our kernels."""

import numpy as np
import pytest
from support import F16, integers, poison, wide

from numbagemm import emulator

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")
TILE_M, TILE_N, TILE_K, WARPS = 128, 64, 64, 8


@triton.jit
def matmul(a, b, out, k, TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr):
    row, col = tl.program_id(0) * TILE_M, tl.program_id(1) * TILE_N
    sums = tl.zeros((TILE_M, TILE_N), tl.float32)
    for step in range(0, k, TILE_K):
        sums = tl.dot(a.load([row, step]), b.load([step, col]), sums)
    out.store([row, col], sums.to(tl.float16))


def descriptor(array, box):
    """As Triton passes one: a tensor map, the shape and the strides."""
    tensor_map = emulator.tensor_map(array.ctypes.data, 2, array.shape[::-1], array.strides[:1], box[::-1], 128)
    return tensor_map + np.int32(array.shape).tobytes() + (np.int64(array.strides) // 2).tobytes()


@pytest.mark.parametrize("seed", [None, 1])
def test_tritons_matmul_is_right_in_the_emulator(seed):
    boxes = {"a": [TILE_M, TILE_K], "b": [TILE_K, TILE_N], "out": [TILE_M, TILE_N]}
    constants = {"TILE_M": TILE_M, "TILE_N": TILE_N, "TILE_K": TILE_K}
    signature = {name: f"tensordesc<fp16{box}>" for name, box in boxes.items()} | {"k": "i32"}
    source = triton.compiler.ASTSource(matmul, signature | dict.fromkeys(constants, "constexpr"), constants)
    target = triton.backends.compiler.GPUTarget("cuda", 90, 32)
    kernel = triton.compile(source, target, {"num_warps": WARPS, "num_stages": 3})
    assert "wgmma.mma_async" in kernel.asm["ptx"] and "cp.async.bulk.tensor" in kernel.asm["ptx"]

    a, b, out = integers((200, 328), F16, 1), integers((328, 136), F16, 2), poison((200, 136), F16)
    arguments = b"".join(map(descriptor, (a, b, out), boxes.values())) + np.int32(328).tobytes() + bytes(16)
    arrays = [array.reshape(-1).view(np.uint8) for array in (a, b, out)]
    program, shared_bytes = emulator.load(kernel.asm["ptx"]), kernel.metadata.shared
    emulator.launch(program, (2, 3, 1), (32 * WARPS, 1, 1), arguments, arrays, shared_bytes=shared_bytes, seed=seed)
    np.testing.assert_array_equal(wide(out), wide(a) @ wide(b))


@triton.jit
def ampere_matmul(a, b, out, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows, cols, depth = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :], tl.arange(0, K)
    sums = tl.zeros((M, N), tl.float32)
    for step in range(0, k, K):
        at = step + depth
        left, right = tl.load(a + rows * k + at[None, :], at[None, :] < k, 0), b + at[:, None] * N + cols
        sums = tl.dot(left, tl.load(right, at[:, None] < k, 0), sums)
    tl.store(out + rows * N + cols, sums)


@pytest.mark.parametrize("seed", [None, 1])
def test_tritons_matmul_for_ampere_is_right_in_the_emulator(seed):
    constants = {"M": 64, "N": 64, "K": 32}
    signature = {"a": "*fp16", "b": "*fp16", "out": "*fp32", "k": "i32"} | dict.fromkeys(constants, "constexpr")
    aligned = {(i,): [["tt.divisibility", 16]] for i in range(4)}
    source = triton.compiler.ASTSource(ampere_matmul, signature, constants, aligned)
    kernel = triton.compile(source, triton.backends.compiler.GPUTarget("cuda", 80, 32), {"num_stages": 3})
    assert all(name in kernel.asm["ptx"] for name in ("cp.async.cg", "ldmatrix", ".trans", "mma.sync"))

    a, b, out = integers((64, 208), F16, 1), integers((208, 64), F16, 2), poison((64, 64), np.float32)
    arguments = np.uint64([x.ctypes.data for x in (a, b, out)]).tobytes() + np.int32(208).tobytes() + bytes(16)
    arrays = [array.reshape(-1).view(np.uint8) for array in (a, b, out)]
    program, shared_bytes = emulator.load(kernel.asm["ptx"]), kernel.metadata.shared
    emulator.launch(program, (1, 1, 1), (128, 1, 1), arguments, arrays, shared_bytes=shared_bytes, seed=seed)
    np.testing.assert_array_equal(out, wide(a) @ wide(b))
