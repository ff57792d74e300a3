"""The part of a call that runs as machine code.

`replay.py` plans sizes from traces, `launch.py` runs scripts, and `tensors.py` reads PyTorch's tensors.
"""

import functools
import sysconfig
from typing import Any

from numba.core.compiler_lock import global_compiler_lock

from .. import builds
from .bridge import builtins_of, object_code


def _compile() -> bytes:
    with global_compiler_lock:  # A fork waits for it. A child could else inherit the lock of an import, or of llvmlite.
        from .launch import launch  # which only this needs, and which takes a while to import
        from .replay import estimates, replay
        from .tensors import read_tensors

        return object_code([launch, estimates, replay, read_tensors])


BUILD = builds.Build(f"host code for {sysconfig.get_platform()}", _compile, "the launcher", 1.5)


def missing() -> list[builds.Build]:
    return [] if functions.cache_info().currsize else [BUILD]


@functools.cache
def functions() -> Any:
    (code,) = builds.fetch([BUILD])
    with global_compiler_lock:
        return builtins_of(code, ("launch", "estimates", "replay", "read_tensors"))
