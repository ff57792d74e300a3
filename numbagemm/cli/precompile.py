"""`numbagemm precompile`: fills the cache for some weights, or for pickled plans."""

import argparse
import functools
import pickle
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .. import precompiling
from ..api.matmul import matmul
from ..core import dtypes
from ..plans import Plan
from ..runtime import cache

ROWS = 256  # any number would do that shows the layout of `a`


def precompile(arguments: argparse.Namespace) -> None:
    products: list[Callable[..., Any]] = []
    for text in arguments.products:
        if shape := re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", text):
            products.append(_call(int(shape[1]), int(shape[2]), arguments))
        else:
            products += _plans(text)
    count = precompiling.precompile(*products, gpu=arguments.gpu)
    print(f"{count} kernel(s) are in {cache.directory()}")


def _call(n: int, k: int, arguments: argparse.Namespace) -> Callable[[], Any]:
    """The arrays are never read, so they take no memory."""
    dtype = dtypes.checked("--dtype", arguments.dtype)
    out_dtype = None if arguments.out_dtype is None else dtypes.checked("--out-dtype", arguments.out_dtype)
    transpose_a, transpose_b = (order == "T" for order in arguments.layout)
    a, b = np.empty((k, ROWS) if transpose_a else (ROWS, k), dtype), np.empty((n, k) if transpose_b else (k, n), dtype)
    bias = np.empty(n, out_dtype or dtypes.default_result(dtype, dtype, False, False)) if arguments.bias else None
    options = {"transpose_a": transpose_a, "transpose_b": transpose_b, "bias": bias, "out_dtype": out_dtype}
    return functools.partial(matmul, a, b, epilogue=arguments.epilogue, precision=arguments.precision, **options)


def _plans(file: str) -> list[Plan]:
    if not Path(file).is_file():
        raise ValueError(f"{file!r} is neither NxK nor a file; pass a weight's sizes, like 4096x1024, or pickled plans")
    try:
        loaded = pickle.loads(Path(file).read_bytes())
    except Exception as error:  # to unpickle may raise anything
        raise ValueError(f"{file} cannot be unpickled ({error}); pass a file of `pickle.dump(plan, file)`") from None
    plans = list(loaded) if isinstance(loaded, list | tuple) else [loaded]
    if not all(isinstance(each, Plan) for each in plans):
        raise TypeError(f"{file} holds {loaded!r:.80}; pickle a plan, or a list of plans")
    return plans
