"""Calling a function in a new process, and waiting for compiles in the background. Needs Linux, and no GPU."""

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

CHILD = """
import pathlib, pickle, sys
sys.path.insert(0, sys.argv[1])
file = pathlib.Path(sys.argv[2])
function, arguments = pickle.loads(file.read_bytes())
file.write_bytes(pickle.dumps(function(*arguments)))
"""
LONGEST_SECONDS = 300
GLANCE_SECONDS, BUSY_CORES = 0.1, 0.3
QUIET_GLANCES = 5  # once work has been seen, as there may be a pause between two compiles


def empty_folder() -> tempfile.TemporaryDirectory:
    """A temporary folder, which a worker that outlives its parent for a moment may still write to."""
    return tempfile.TemporaryDirectory(ignore_cleanup_errors=True)


def in_new_process(cache: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """The result of `function(*arguments)` in a process that keeps its compiled kernels in the folder `cache`.

    Unlike a child of `multiprocessing`, that process imports only what `function` needs.
    """
    with empty_folder() as folder:
        file = Path(folder, "call.pickle")
        file.write_bytes(pickle.dumps((function, arguments)))
        words = [sys.executable, "-c", CHILD, str(Path(__file__).parents[1]), str(file)]
        subprocess.run(words, env=os.environ | {"NUMBAGEMM_CACHE_DIR": cache}, check=True, timeout=LONGEST_SECONDS)
        return pickle.loads(file.read_bytes())


def settle() -> None:
    """Wait until this process and its descendants leave the CPU idle, and so have nothing more to compile."""
    deadline, glances, before = time.monotonic() + LONGEST_SECONDS, 1, _cpu_seconds()
    while glances:
        if time.monotonic() > deadline:
            raise TimeoutError(f"this process or its workers are still busy after {LONGEST_SECONDS} s")
        time.sleep(GLANCE_SECONDS)
        after = _cpu_seconds()
        used = sum(seconds - before.get(process, 0) for process, seconds in after.items())
        glances, before = QUIET_GLANCES if used > BUSY_CORES * GLANCE_SECONDS else glances - 1, after


def _cpu_seconds() -> dict[int, float]:
    """The CPU time so far of this process and of each descendant, by process id."""
    parents, seconds = {}, {}
    for process in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError, IndexError):  # it has just ended
            fields = Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()
            seconds[process] = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
            parents[process] = int(fields[1])
    family = [os.getpid()]
    for member in family:
        family += [process for process, parent in parents.items() if parent == member]
    return {process: seconds[process] for process in family}
