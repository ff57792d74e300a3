"""What planning knows of a GPU, including the winners that `numbagemm tune` has stored for it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

# The KiB of shared memory that a block may have, by capability, from the CUDA programming guide. Other chips have 99.
SHARED_KIBIBYTES = {(7, 5): 64, (8, 0): 163, (8, 7): 163, (9, 0): 227, (10, 0): 227, (10, 3): 227}
PlainConfig = tuple[str, dict[str, Any]]  # a Config's tag, which never changes, and its fields


class Workload(NamedTuple):
    """The products that share a stored winner."""

    types: tuple[str, str, str]  # of a, b and the result
    layout: str  # of a and b: N is row-major, T a transposed view
    precision: str
    sizes: tuple[int, int, int, int]  # the matrices of the stack, M, N and K


class Winner(NamedTuple):
    kernel: str
    config: PlainConfig


@dataclass(frozen=True, eq=False)
class Tuned:
    """What `numbagemm tune` has stored for a GPU. It hashes by identity, so a Chip stays a cheap key."""

    file: str
    winners: Mapping[Workload, Winner]


class Chip(NamedTuple):
    """What planning needs to know of a GPU."""

    name: str
    capability: tuple[int, int]
    sm_count: int
    runs_ptx: bool = True
    passed: frozenset[str] = frozenset()  # the kernels on trial that `numbagemm check` has found right on it
    tuned: Tuned | None = None

    @property
    def arch(self) -> str:
        major, minor = self.capability
        return f"sm_{major}{minor}{'a' if major in (9, 10) else ''}"

    @property
    def has_clusters(self) -> bool:
        """Programmatic dependent launch came with them."""
        return self.capability >= (9, 0)

    @property
    def shared_bytes(self) -> int:
        return SHARED_KIBIBYTES.get(self.capability, 99) * 1024
