"""Which kernels have passed `numbagemm check` on a model of GPU.

A pass is an empty file in the cache. Like compiled code, it holds only for the sources and compilers that earned it.
"""

import contextlib
import hashlib
from pathlib import Path

from ..core.chip import Chip
from . import cache


def _folder(chip: Chip) -> Path:
    return cache.directory() / "passed" / hashlib.sha256((cache.toolchain() + chip.name).encode()).hexdigest()


def recalled(chip: Chip) -> Chip:
    with contextlib.suppress(OSError):
        return chip._replace(passed=frozenset(path.name for path in _folder(chip).iterdir()))
    return chip


def record(chip: Chip, kernel: str, passed: bool) -> None:
    path = _folder(chip) / kernel
    if passed:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    else:
        path.unlink(missing_ok=True)
