"""The Blackwell kernel's PTX before a static verifier, which knows nothing of our emulator.

For one launch, it proves that no schedule has a race or a deadlock, and that the result is `a @ b` in real arithmetic.
"""

import json
from dataclasses import replace

import numpy as np
import pytest
from support import B200, BF16, F32, I8, I32, marked, pinned, problem_of

from numbagemm.core.launch import Mapped, Pointer, map_arguments
from numbagemm.kernels import sm100
from numbagemm.planning.shapes import Fused
from numbagemm.runtime import compiler
from numbagemm.tiles.pieces import PIECES, PRODUCTS, SLICE, UNSCALE

sentryward = pytest.importorskip("sentryward")
pytest.importorskip("torch")
TYPES = {BF16: "bf16", F32: "f32", I8: "s8", I32: "s32"}
PRODUCT = "a @ b"


def kernel_input(launch, types):
    leaves = []
    map_arguments(leaves.append, launch.arguments)
    maps = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, Mapped)}
    return {
        "schema": "spverify.kernel-input/v1",
        "launch": {
            "grid_dim": [launch.blocks, 1, 1],
            "block_dim": [launch.program.threads, 1, 1],
            "cluster_dim": [launch.cluster, 1, 1],
            "dynamic_shared_bytes": launch.shared_bytes,
        },
        "arguments": [
            {"parameter": i, "type": f"u{8 * x.itemsize}", "value": int(x)}
            for i, x in enumerate(leaves)
            if isinstance(x, np.integer)
        ],
        "declarations": [
            {"parameter": i, "type": "pointer", "space": "global", "object": x.name}
            for i, x in enumerate(leaves)
            if isinstance(x, Pointer)
        ],
        "tma_descriptors": [
            {
                "parameter": i,
                "object": leaf.name,
                "element_type": TYPES[types[leaf.name]],
                "global_shape": leaf.layout.shape,
                "coordinate_strides_bytes": [types[leaf.name].itemsize, *leaf.layout.strides],
                "box_shape": leaf.layout.box,
                "element_strides": [1] * 5,
                "swizzle": f"{leaf.layout.swizzle}B",
                "interleave": "none",
                "oob_fill": "zero",
            }
            for i, leaf in maps.items()
        ],
    }


def binding(a, b, out):
    """The reference is on the left, and takes row-major arrays."""
    names = {f"6:global1:{name}": name for name in "ab"}

    def inputs(*arrays):
        layouts = (
            {"source_offset": 0, "target_offset": 0, "element_bytes": x.itemsize, "shape": x.shape}
            | {"source_strides_bytes": x.strides, "target_strides_bytes": x.copy().strides}
            for x in arrays
        )
        return {"allocations": names, "parameters": {}, "layouts": dict(zip(names, layouts, strict=True))}

    result = {"allocation": "6:global3:out", "offset": 0, "strides_bytes": out.strides}
    return {
        "schema": "spverify.equivalence-mapping.v1",
        "left_inputs": inputs(a.copy(), b.copy()),
        "right_inputs": inputs(a, b),
        "outputs": {"kind": "dense_tensor", "element_bytes": out.itemsize, "shape": out.shape}
        | {f"{side}_{key}": value for side in ("left", "right") for key, value in result.items()},
        "output_value_semantics": "ideal_real",
        "reference": {"arguments": [{"name": x, "dtype": a.dtype.name, "allocation": key} for key, x in names.items()]},
    }


def verdict(config, layout, k, folder, mistake=("", ""), dtype=BF16, fast=False, reference=PRODUCT):
    """On one block, or one pair, with three tiles. Pieces are the kernel's inputs, and their fallback is left out."""
    (m, n), chip = (
        (3 * config.tile_m, config.tile_n)[:: -1 if config.swap else 1],
        B200._replace(sm_count=config.blocks),
    )

    def inputs(k, dtype):
        return [np.empty(x, dtype, "CF"["NT".index(order)]) for x, order in zip(((m, k), (k, n)), layout, strict=True)]

    out = np.empty((m, n), I32 if dtype == I8 else dtype)
    problem = pinned(problem_of(*inputs(k, dtype), out, terms=Fused(fast=fast)), config, chip).steps[-1].problem
    problem = replace(
        problem, a=replace(problem.a, name=problem.a.name[0]), b=replace(problem.b, name=problem.b.name[0])
    )
    launch, (a, b) = config.launch(problem, chip), inputs(problem.k, problem.a.dtype)
    ptx = compiler.compiled(launch, chip, "ptx").decode()
    assert mistake[0] in ptx
    files = {
        "kernel.ptx": ptx.replace(*mistake),
        "input.json": json.dumps(kernel_input(launch, {"a": a.dtype, "b": b.dtype, "out": out.dtype})),
        "reference.py": f"def reference(a, b):\n    return {reference}\n",
        "reference_binding.json": json.dumps(binding(a, b, out)),
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    against = folder / "reference.py" if reference else None
    return sentryward.verify(folder / "kernel.ptx", input=folder / "input.json", reference=against)


@pytest.mark.parametrize(
    ("index", "layout", "k"),
    marked([(0, "NT", 192), (1, "TN", 192), (3, "TT", 192), (4, "NN", 192), (5, "NT", 256)], [(4, "NN", 192)]),
)
def test_it_is_verified(index, layout, k, tmp_path):
    found = verdict(sm100.CONFIGS[index], layout, k, tmp_path)
    assert found["result"] == "verified", found["diagnostics"]


@pytest.mark.wide
@pytest.mark.parametrize("config", [sm100.NARROW_CONFIGS[0], *sm100.SWAPPED_CONFIGS[:2]], ids=str)
def test_narrow_and_swapped_tiles_are_verified(config, tmp_path):
    found = verdict(config, "NT", 192, tmp_path)
    assert found["result"] == "verified", found["diagnostics"]


@pytest.mark.wide
def test_pieces_are_verified_to_make_their_six_products(tmp_path):
    k = 4 * SLICE
    starts = [(at + SLICE * i, at + SLICE * j) for at in range(0, PIECES * k, PIECES * SLICE) for i, j in PRODUCTS]
    six = " + ".join(f"a[:, {i}:{i + SLICE}].float() @ b[{j}:{j + SLICE}].float()" for i, j in starts)
    found = verdict(sm100.NARROW_CONFIGS[0], "NT", k, tmp_path, dtype=F32, reference=f"({six}) * {UNSCALE}")
    assert found["result"] == "verified", found["diagnostics"]


@pytest.mark.wide
@pytest.mark.parametrize(
    ("index", "dtype", "fast", "k"), [(2, F32, False, 64), (4, F32, True, 96), (4, I8, False, 384)], ids=str
)
def test_a_pair_in_pieces_and_tf32_and_int8_have_no_race(index, dtype, fast, k, tmp_path):
    """The verifier cannot compare a product of TF32 or of int8 with a reference."""
    found = verdict(sm100.CONFIGS[index], "NT", k, tmp_path, dtype=dtype, fast=fast, reference=None)
    assert found["result"] == "race_free", found["diagnostics"]


@pytest.mark.wide
@pytest.mark.parametrize(
    ("mistake", "failing"),
    [
        ((str(0x4000404000010000), str(0x4000402000010000)), "equivalence"),
        (("@!done bra retry;", ""), "synchronization"),
    ],
    ids=["a short stride", "no waits"],
)
def test_a_broken_one_is_not(mistake, failing, tmp_path):
    found = verdict(sm100.CONFIGS[4], "NN", 192, tmp_path, mistake)
    assert found["result"] != "verified" and found["checks"][failing] not in ("passed", "not_run"), found["checks"]
