"""Compiles run one at a time, on a thread of their own, and never across a fork."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from numba.cuda.core.compiler_lock import global_compiler_lock

T = TypeVar("T")
COMPILING = threading.RLock()

if hasattr(os, "register_at_fork"):  # otherwise a child would inherit locks that none of its threads can release
    for lock in global_compiler_lock, COMPILING:  # a fork takes the locks in the reverse order
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def apart(work: Callable[[], T]) -> T:
    """Run `work` on a new thread, and return its result.

    Numba leaves cycles that reach every frame of the compiling thread, and these would keep the caller's arrays alive.
    """
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    try:
        # Not a pool, which refuses work once the main thread has ended.
        threading.Thread(target=run, name="numbagemm compiler").start()
    except RuntimeError:  # in Python 3.12.0 to 3.12.2, no thread starts once the main one has ended
        return work()
    return outcome.result()
