"""The Blackwell kernel's PTX before a static verifier, which knows nothing of our emulator.

For one launch, it proves that no schedule has a race or a deadlock, and that the result is `a @ b` in real arithmetic.
"""

import json

import numpy as np
import pytest
from support import B200, BF16, marked, pinned, problem_of

from numbagemm.core.launch import Mapped, map_arguments
from numbagemm.kernels import sm100
from numbagemm.runtime import compiler

sentryward = pytest.importorskip("sentryward")
pytest.importorskip("torch")


def kernel_input(launch):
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
            {"parameter": i, "type": "u32", "value": int(x)} for i, x in enumerate(leaves) if isinstance(x, np.integer)
        ],
        "tma_descriptors": [
            {
                "parameter": i,
                "object": leaf.name,
                "element_type": "bf16",
                "global_shape": leaf.layout.shape,
                "coordinate_strides_bytes": [2, *leaf.layout.strides],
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
            {"source_offset": 0, "target_offset": 0, "element_bytes": 2, "shape": x.shape}
            | {"source_strides_bytes": x.strides, "target_strides_bytes": x.copy().strides}
            for x in arrays
        )
        return {"allocations": names, "parameters": {}, "layouts": dict(zip(names, layouts, strict=True))}

    result = {"allocation": "6:global3:out", "offset": 0, "strides_bytes": out.strides}
    return {
        "schema": "spverify.equivalence-mapping.v1",
        "left_inputs": inputs(a.copy(), b.copy()),
        "right_inputs": inputs(a, b),
        "outputs": {"kind": "dense_tensor", "element_bytes": 2, "shape": out.shape}
        | {f"{side}_{key}": value for side in ("left", "right") for key, value in result.items()},
        "output_value_semantics": "ideal_real",
        "reference": {"arguments": [{"name": x, "dtype": "bfloat16", "allocation": key} for key, x in names.items()]},
    }


def verdict(config, layout, k, folder, mistake=("", "")):
    """On one block, or one pair, with three tiles."""
    m, n, chip = 3 * config.tile_m, config.tile_n, B200._replace(sm_count=config.blocks)
    a, b = (np.empty(x, BF16, "CF"["NT".index(order)]) for x, order in zip(((m, k), (k, n)), layout, strict=True))
    launch = pinned(problem_of(a, b, out := np.empty((m, n), BF16)), config, chip).launch
    ptx = compiler.compiled(launch, chip, "ptx").decode()
    assert mistake[0] in ptx
    files = {
        "kernel.ptx": ptx.replace(*mistake),
        "input.json": json.dumps(kernel_input(launch)),
        "reference.py": "def reference(a, b):\n    return a @ b\n",
        "reference_binding.json": json.dumps(binding(a, b, out)),
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    return sentryward.verify(folder / "kernel.ptx", input=folder / "input.json", reference=folder / "reference.py")


@pytest.mark.parametrize(
    ("index", "layout", "k"),
    marked([(0, "NT", 192), (1, "TN", 192), (3, "TT", 192), (4, "NN", 192), (5, "NT", 256)], [(4, "NN", 192)]),
)
def test_it_is_verified(index, layout, k, tmp_path):
    found = verdict(sm100.CONFIGS[index], layout, k, tmp_path)
    assert found["result"] == "verified", found["diagnostics"]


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
