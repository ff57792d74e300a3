"""Compiles run one at a time, on a thread of their own, and never across a fork."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from numba.cuda.core.compiler_lock import global_compiler_lock

T = TypeVar("T")
COMPILING = threading.RLock()

if hasattr(os, "register_at_fork"):  # a child would else inherit locks that none of its threads can release
    for lock in global_compiler_lock, COMPILING:  # which are taken in the reverse order
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def apart(work: Callable[[], T]) -> T:
    """Numba leaves cycles that reach every frame of their thread, and would keep the caller's arrays alive."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=run, name="numbagemm compiler").start()  # a pool refuses once the main thread has ended
    except RuntimeError:  # and so does this, in Python 3.12.0 to 3.12.2
        return work()
    return outcome.result()
