"""Compiled kernels on disk. The cache is disposable: any fault in it costs only a compile."""

import contextlib
import functools
import hashlib
import os
import zlib
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from cuda.core.utils import FileStreamProgramCache

from ..isa.linker import PTX_DIRECTORY

MAX_BYTES = 256 * 2**20
COMPILERS = ("numba", "numba-cuda", "llvmlite", "cuda-core", "nvidia-nvvm", "nvidia-nvjitlink")


def directory() -> Path:
    if chosen := os.environ.get("NUMBAGEMM_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "numbagemm")


def fetch(key: str, build: Callable[[], bytes]) -> bytes:
    """The bytes stored under `key` for these sources and compilers. On a miss, `build` makes them."""
    key = toolchain() + key
    with contextlib.suppress(KeyError, OSError, zlib.error):  # zlib's checksum finds a damaged entry
        return zlib.decompress(FileStreamProgramCache(directory())[key])
    code = build()
    with contextlib.suppress(OSError):
        FileStreamProgramCache(directory(), max_size_bytes=MAX_BYTES)[key] = zlib.compress(code)
    return code


@functools.cache
def toolchain() -> str:
    """A digest of our sources and the compilers' versions.

    To read the versions is quicker than to load the compilers.
    """
    digest = hashlib.sha256()
    package = Path(__file__).parents[1]
    sources = set(package.rglob("*.py")) - set(package.glob("emulator/**/*.py"))
    for path in sorted([*sources, *PTX_DIRECTORY.glob("*.ptx")]):
        digest.update(path.read_bytes())
    for name in COMPILERS:
        digest.update(repr([found.version for found in metadata.distributions(name=name)]).encode())
    return digest.hexdigest()
