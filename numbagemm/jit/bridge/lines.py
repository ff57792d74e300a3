"""The source lines of a user's kernel, which the emulator's reports and profilers name."""

import contextlib
import re
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

from llvmlite import ir

_HELPERS: tuple[dict[Any, Any], ...] = {}, {}  # Numba's own helpers with lines: without fastmath, and with it


@contextlib.contextmanager
def kept_apart(fastmath: bool) -> Iterator[None]:
    """Compile with lines inside this. Left in Numba's cache of helpers, they would break the link of other kernels."""
    from numba.cuda.descriptor import cuda_target  # Numba's simulator lacks this module

    helpers = mock.patch.object(cuda_target.target_context, "cached_internal_func", _HELPERS[fastmath])
    with helpers, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Could not find source")  # which Numba says of every lambda
        yield


def mark(builder: ir.IRBuilder) -> None:
    """Give the function a line. One that has none loses those of all that is inlined into it."""
    from numba.cuda.debuginfo import CUDADIBuilder
    from numba.cuda.descriptor import cuda_target

    function = builder.function
    lines = CUDADIBuilder(builder.module, function.name, cuda_target.target_context, directives_only=True)
    lines.mark_subprogram(function, function.name, (), (), 0)
    lines.mark_location(builder, 0)
    lines.finalize()


def linkable(module: str) -> str:
    """The IR without its variables' records, some of whose names NVVM refuses, and with NVRTC's flag for its lines."""
    module = re.sub(r'(?m)^ *call void @"llvm\.dbg\.(declare|value)".*$', "", module)
    return module.replace('i32 2, !"Debug Info Version"', 'i32 1, !"Debug Info Version"')
