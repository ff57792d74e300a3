"""How many worker processes may compile at once."""

import contextlib
import functools
import math
import os
import sys
from pathlib import Path

VARIABLE = "NUMBAGEMM_WORKERS"
MOST_BY_DEFAULT = 16
MEMORY_PER_WORKER = 2 * 2**30  # four times what one takes, so that most is left to the program
RANKS_VARIABLES = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_NTASKS_PER_NODE")
CGROUP = Path("/sys/fs/cgroup")
# In a frozen or embedded program, `sys.executable` is the program itself.
CAN_START = os.name == "posix" and "python" in os.path.basename(sys.executable or "").lower()


def most_workers() -> int:
    chosen = os.environ.get(VARIABLE, "").strip()
    if chosen and not chosen.isdecimal():
        raise ValueError(
            f"{VARIABLE}={chosen!r} is not a number of processes; set it to 0 to compile in this process only, "
            "or to 1 or more, or unset it"
        )
    if not CAN_START:
        return 0
    return int(chosen) if chosen else _default()


@functools.cache
def _default() -> int:
    """This rank's share of the node's cores and memory, less a core for the program."""
    ranks = max([1, *(int(text) for name in RANKS_VARIABLES if (text := os.environ.get(name, "")).isdecimal())])
    on_node = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else on_node
    cores = min(allowed, min(on_node, _cpu_quota()) / ranks)
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    memory = min([installed, *_limits("memory.max", "memory/memory.limit_in_bytes")]) / ranks
    return max(0, int(min(cores - 1, memory / MEMORY_PER_WORKER, MOST_BY_DEFAULT)))


def _cpu_quota() -> float:
    """The cores' worth of time that a container may use."""
    found = _limits("cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    return found[0] / found[1] if len(found) == 2 else math.inf


def _limits(*files: str) -> list[int]:
    """The numbers in those of these cgroup files that exist. "max" and -1, which mean no limit, are left out."""
    words = []
    for file in files:
        with contextlib.suppress(OSError):
            words += (CGROUP / file).read_text().split()
    return [int(word) for word in words if word.isdecimal()]
