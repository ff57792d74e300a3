"""The kernels that are compiled ahead are those that calls with other numbers of rows then ask for."""

import numpy as np
import pytest
from support import BF16, F16, F32, H100, some

from numbagemm.core.dtypes import FP8, INT32
from numbagemm.core.views import dense
from numbagemm.planning.row_counts import launches_for_any_rows, with_rows
from numbagemm.planning.selection import MatmulJob
from numbagemm.planning.shapes import Fused, describe
from numbagemm.runtime import compiler


def product(a, b, dtype=BF16, out=None, transposes=(False, True), **terms):
    return describe(dense(a, dtype), dense(b, dtype), out, None, transposes, terms=Fused(**terms))[0]


def scaled(m, scale):
    scales = {"scale_a": dense(scale, F32), "scale_b": dense((8, 16) if scale[1] > 1 else (1024, 1), F32)}
    return product((m, 2048), (1024, 2048), FP8[0], fractional=True, **scales)


CALLS = {
    "linear": lambda m: product((m, 8192), (3072, 8192), bias=dense((3072,), BF16)),
    "transposed": lambda m: product((1024, m), (512, 1024), F16, transposes=(True, True)),
    "float32": lambda m: product((m, 2048), (2048, 2048), F32),
    "sequences": lambda m: product((3, m, 1024), (1024, 1024)),
    "groups": lambda m: product((m, 1024), (8, 512, 1024), offsets=dense((9,), INT32)),
    "row scales": lambda m: scaled(m, (m, 1)),
    "block scales": lambda m: scaled(m, (m, 16)),
    "square scales": lambda m: scaled(m, (-(-m // 128), 16)),
    "float64": lambda m: product((m, 4500), (192, 4500), np.dtype("f8")),
    "ragged": lambda m: product((m, 1001), (4099, 1001), F16),
    "by columns": lambda m: product((m, 512), (768, 512), out=dense((768, m), BF16).transposed),
    "stack": lambda m: product((12, m, 128), (12, 256, 128), bias=dense((12, m, 1), BF16)),
}


def kernels(launches):
    return set(map(compiler.identity, launches))


@pytest.mark.parametrize("name", CALLS)
def test_a_problem_with_other_rows_is_that_of_such_a_call(name):
    for rows in 1, 7, 128, 5000:
        assert with_rows(CALLS[name](300), rows) == CALLS[name](rows)


@pytest.mark.parametrize(("name", "seen"), some([(name, seen) for seen in (300, 1) for name in CALLS], 0, 1, 4, 15, 17))
def test_the_sample_finds_every_kernel(name, seen):
    if seen == 1 and name in ("transposed", "by columns", "stack", "square scales"):
        seen = 200  # a single row does not show how more would be laid out
    found = kernels(launches_for_any_rows(MatmulJob(CALLS[name](seen), None, None), H100))
    for rows in 1, 2, *np.geomspace(3, 16000, 60).astype(int).tolist():
        assert kernels(MatmulJob(CALLS[name](rows), None, None).launches(H100).launches) <= found, rows


def test_a_batch_of_single_rows_may_grow():
    found = kernels(launches_for_any_rows(MatmulJob(product((700, 1, 1024), (1024, 1024)), None, None), H100))
    for batch in 1, 5, 40, 200:
        job = MatmulJob(product((batch, 1, 1024), (1024, 1024)), None, None)
        assert kernels(job.launches(H100).launches) <= found


def test_one_row_comes_first_and_then_the_nearest():
    launches = launches_for_any_rows(MatmulJob(CALLS["linear"](1024), None, None), H100)
    for rows in 1, 1024:
        own = MatmulJob(CALLS["linear"](rows), None, None).launches(H100).launches
        assert tuple(next(launches) for _ in own) == own
