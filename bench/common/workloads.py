"""The shapes that are raced, by suite. Needs no GPU."""

import csv
import itertools
import math
import random
from pathlib import Path

from numbagemm.benchmark.workloads import WIDER_RESULTS, Workload

SUITES_16_BIT = ("large", "prefill", "mid", "decode", "deep", "batched", "ragged")
SUITES = (*SUITES_16_BIT, "fp8", "int8", "tf32", "fp32", "fp64", "fp64-batched")
SUSTAINED_SUITES = ("large",)  # `--sustained` also times these suites at the power cap
# Dense operations a second on the tensor cores of an H100 SXM, by NVIDIA. Full float32 is six bfloat16 products.
PEAKS = dict.fromkeys(SUITES_16_BIT, 989.4e12) | {
    "fp8": 1978.9e12,
    "int8": 1978.9e12,
    "tf32": 494.7e12,
    "fp32": 989.4e12 / 6,
    "fp64": 66.9e12,
    "fp64-batched": 66.9e12,
}
PEAKS_BY_TYPE = (
    dict.fromkeys(("float16", "bfloat16"), PEAKS["large"])
    | dict.fromkeys(("float32", "complex64"), PEAKS["fp32"])
    | dict.fromkeys(("float64", "complex128"), PEAKS["fp64"])
)

# Models on which nothing was tuned: the width, the hidden size, and the features of the queries and of the keys.
MODELS = {
    "Qwen2.5 7B": (3584, 18944, 3584, 512),
    "Gemma 2 27B": (4608, 36864, 4096, 2048),
    "Yi 34B": (7168, 20480, 7168, 1024),
}
ROWS = {"decode": (1, 8, 32, 64, 96, 128, 160, 200, 256), "prefill": (384, 512, 768, 1024, 2048, 4096, 8192)}


def suite(name: str) -> list[Workload]:
    with (Path(__file__).parents[1] / "workloads.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.reader(file) if row[0] == name]
    return [Workload(*row[:4], *map(int, row[4:]), out_dtype=WIDER_RESULTS.get(row[2], "")) for row in rows]


def straddling() -> list[Workload]:
    """Known losses to cuBLAS: large products whose rows do not start on L2's 128-byte lines."""
    shapes = (302, 12616, 6632), (3706, 368, 5872)
    return [Workload("straddling", "", "bfloat16", "NT", 1, *shape) for shape in shapes]


def layers() -> list[Workload]:
    """The layers of MODELS, whole and split among GPUs. Each weight takes the next two of each suite's rows."""
    works, turns = [], {suite: itertools.cycle(rows) for suite, rows in ROWS.items()}
    for (model, (width, hidden, queries, keys)), ways in itertools.product(MODELS.items(), (1, 2, 4, 8)):
        by_columns = {"qkv": queries + 2 * keys, "gate+up": 2 * hidden}
        weights = {name: (n // ways, width) for name, n in by_columns.items()}
        weights |= {name: (width, k // ways) for name, k in {"o": queries, "down": hidden}.items()}
        for (name, sizes), (suite, rows), _ in itertools.product(weights.items(), turns.items(), range(2)):
            works.append(Workload(suite, f"{model} {name} / {ways}", "bfloat16", "NT", 1, next(rows), *sizes))
    return sorted(works, key=lambda work: work.suite)


def drawn(seed: int, count: int = 30) -> list[Workload]:
    """Random shapes that the cost model was not fitted to. Each size is log-uniform."""
    uniform = random.Random(seed).uniform

    def size(least: int, most: int, step: int = 1) -> int:
        return step * round(math.exp(uniform(math.log(least), math.log(most))) / step)

    shapes = [(size(1, 8192), size(256, 16384, 8), size(256, 16384, 8)) for _ in range(count)]
    return [Workload("model", "", "bfloat16", "NT", 1, *shape) for shape in shapes]
