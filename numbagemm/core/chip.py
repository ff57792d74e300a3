"""What planning knows of a GPU, including the winners that `numbagemm tune` has stored for it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from .designs import Design, Memory, Rates, design_of, rates_of

SPECIFIC = (9, 0), (10, 0), (10, 3)  # the chips whose own instructions we use, which no later one need have
Gpcs = tuple[tuple[int, int], ...]  # how many GPCs have room for so many blocks of a cluster, the largest first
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
    memory: Memory | None = None  # the card's own, if it is known; else that of a typical one of its capability
    ptx_for: tuple[int, int] | None = None  # if it is newer than the compilers, the older chip whose PTX it runs
    gpcs: Gpcs = ()  # the card's own, if its driver has told them
    overlaps_grids: bool = True  # whether PDL holds: in a graph from CUDA 12.3, and unless launches block

    @property
    def arch(self) -> str:
        """What its code is compiled for."""
        major, minor = self.ptx_for or self.capability
        return f"sm_{major}{minor}{'a' if self.capability in SPECIFIC and not self.ptx_for else ''}"

    @property
    def has_clusters(self) -> bool:
        """Programmatic dependent launch came with them."""
        return self.capability >= (9, 0)

    @property
    def design(self) -> Design:
        return design_of(self.capability)

    @property
    def shared_bytes(self) -> int:
        """The most that a block may have."""
        return (self.memory or self.design.memory).shared_kibibytes * 1024

    @property
    def bandwidth(self) -> int:
        """Memory's peak, in bytes a nanosecond."""
        return (self.memory or self.design.memory).bandwidth

    @property
    def l2_bytes(self) -> int:
        return (self.memory or self.design.memory).l2_mebibytes * 2**20

    @property
    def rates(self) -> Rates:
        """An SM's peak multiply-adds in a nanosecond."""
        return rates_of(self.name, self.capability)
