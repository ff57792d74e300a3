"""A worker process, as its parent sees it.

`multiprocessing` would import the user's `__main__` or fork a CUDA context, and its pools wait at exit.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import TypeVar

from . import cache, pickling

T = TypeVar("T")
SCRIPT = Path(__file__).with_name("worker_main.py")
ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "OPENBLAS_NUM_THREADS": "1", "NUMBAGEMM_WORKERS": "0"}
MOST_USES = 24  # of one process, as Numba keeps about 12 MB for each kernel
MOST_SECONDS = 300  # for one answer

_processes: dict["Worker", tuple[subprocess.Popen[bytes], Connection]] = {}
_starting = threading.RLock()  # so that a fork inherits no pipe that is not yet in `_processes`


class Failed(Exception):
    """The work raised, or could not be pickled."""


class Died(Failed):
    """The process did not start, ended or hung."""


class Worker:
    """Starts its process when it needs one. The process ends when its pipe closes, as it does if this one is killed."""

    def __init__(self) -> None:
        self._uses = 0

    def run(self, work: Callable[[], T], background: bool) -> T:
        """The result of `work()` in the process. `background` work runs at a low priority."""
        try:
            pickled = pickling.dumps(work)
        except Exception as error:  # a `__reduce__` may raise anything
            raise Failed(repr(error)) from None
        try:
            pipe = self._pipe()
            pipe.send((pickled, background))
            if not pipe.poll(MOST_SECONDS):
                raise TimeoutError
            succeeded, result = pipe.recv()
        except (OSError, EOFError, RuntimeError) as error:
            self.stop()
            raise Died(repr(error)) from None
        if not succeeded:
            raise Failed(result)
        return result

    def stop(self) -> None:
        with _starting:
            if self not in _processes:
                return
            process, pipe = _processes.pop(self)
            pipe.close()
        process.kill()
        process.wait()

    def _pipe(self) -> Connection:
        if self in _processes and (self._uses >= MOST_USES or _processes[self][0].poll() is not None):
            self.stop()
        if self not in _processes:
            with _starting:
                _processes[self], self._uses = _start(), 0
        self._uses += 1
        return _processes[self][1]


def _start() -> tuple[subprocess.Popen[bytes], Connection]:
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", SCRIPT, cache.toolchain()],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            process_group=0,  # out of reach of the terminal's Ctrl-C
        )
    return process, ours


def _disown() -> None:
    """In a forked child, close the parent's pipes. Else its workers would live as long as the child."""
    for process, pipe in _processes.values():
        pipe.close()
        process.returncode = 0  # or Popen would warn that it still runs
    _processes.clear()
    _starting.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_starting.acquire, after_in_parent=_starting.release, after_in_child=_disown)
