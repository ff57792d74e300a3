"""Keeps memory alive until the GPU is done with it, with no wait on the caller's thread.

Each wait is a generator, which a thread of our own steps until it ends. The objects that the generator holds are then
dropped.
"""

import atexit
import contextlib
import ctypes
import functools
import queue
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

from cuda.bindings import driver
from cuda.bindings.driver import cuEventRecord, cuStreamIsCapturing

from . import streams
from .status import checked

THREAD = "numbagemm lifetimes"
SHORTEST_PAUSE, LONGEST_PAUSE = 0.005, 0.5  # seconds from one round to the next

# A graph signals its destruction through a C function that must not need Python, so ours only releases a lock.
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))
_free_lock = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThread_free_lock", ctypes.pythonapi))
_RELEASE = ctypes.cast(ctypes.pythonapi.PyThread_release_lock, ctypes.c_void_p).value


def until_done(owner: object, stream: int) -> Iterator[None]:
    """A wait that holds `owner` until the work now on `stream` has run, or amid a capture, while the graph lives."""
    if not streams.capturing(stream):
        return _until_event(owner, streams.mark(stream))
    status, _, _, graph, *_ = driver.cuStreamGetCaptureInfo(stream)
    checked((status,))
    _acquire(lock := _new_lock(), False)
    flags = driver.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
    token = checked(driver.cuUserObjectCreate(lock, driver.CUhostFn(_RELEASE), 1, flags))
    checked(driver.cuGraphRetainUserObject(graph, token, 1, driver.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE))
    return _until_released(owner, lock)


def _until_event(_owner: object, event: Any) -> Iterator[None]:
    while driver.cuEventQuery(event)[0] == driver.CUresult.CUDA_ERROR_NOT_READY:
        yield
    driver.cuEventDestroy(event)


def _until_released(_owner: object, lock: int) -> Iterator[None]:
    while not _acquire(lock, False):
        yield
    _free_lock(lock)


class Keeper:
    """Holds the arrays of many calls on one stream, until their launches are done.

    The calls of one round of the background thread share an event, which each of them records anew.
    """

    def __init__(self, context: AbstractContextManager[object], stream: int) -> None:
        self._context, self._stream, self._lock = context, driver.CUstream(stream), threading.Lock()
        self._event, self._held = None, list[Any]()

    def keep(self, arrays: Any) -> bool:
        if cuStreamIsCapturing(self._stream)[1]:
            return False
        with self._lock:
            if self._event is None or cuEventRecord(self._event, self._stream)[0]:  # recording fails in another context
                self._mark()
            self._held.append(arrays)
        return True

    def _mark(self) -> None:
        with self._context:
            if self._event is None:
                self._event = streams.mark(self._stream)
                follow(self._context, self._until_done())
            else:
                checked(cuEventRecord(self._event, self._stream))

    def _until_done(self) -> Iterator[None]:
        with self._lock:
            held, event, self._held, self._event = self._held, self._event, [], None
        yield from _until_event(held, event)


def until_open(stream: int) -> Iterator[None]:
    """A wait that ends when no capture bars `stream`."""
    while streams.barred(stream):
        yield


def follow(context: AbstractContextManager[object], wait: Iterator[None]) -> None:
    """Have the background thread step `wait`, inside `with context:`. A finalizer may call this."""
    _arrivals().put((context, wait))


def catch_up(context: AbstractContextManager[object]) -> None:
    """Block until every wait that is over has dropped what it held."""
    reached = threading.Event()
    follow(context, iter(reached.set, None))
    reached.wait(10 * LONGEST_PAUSE)


@functools.cache
def _arrivals() -> queue.SimpleQueue[Any]:
    arrivals: queue.SimpleQueue[Any] = queue.SimpleQueue()
    thread = threading.Thread(target=_step_all, args=(arrivals,), name=THREAD, daemon=True)
    # Early releases of Python 3.12 start no thread once the main one has ended. Memory is then held until exit.
    with contextlib.suppress(RuntimeError):
        thread.start()
        atexit.register(thread.join)  # killing the thread while it frees an array could crash
        atexit.register(arrivals.put, None)  # this runs before the join, and tells the thread to end
    return arrivals


def _step_all(arrivals: queue.SimpleQueue[Any]) -> None:
    waits: list[Any] = []
    pause = SHORTEST_PAUSE
    while True:
        try:
            waits.append(arrivals.get(timeout=pause if waits else None))
            time.sleep(pause := SHORTEST_PAUSE)  # to wake for each arrival would slow the caller
        except queue.Empty:
            pause = min(2 * pause, LONGEST_PAUSE)
        waits += [arrivals.get() for _ in range(arrivals.qsize())]
        if None in waits:
            return
        waits = [each for each in waits if _goes_on(*each)]


def _goes_on(context: AbstractContextManager[object], wait: Iterator[None]) -> bool:
    # After a fault in a kernel, every driver call fails. The program learns of that from its own calls.
    with contextlib.suppress(StopIteration, RuntimeError), context, streams.beside_captures():
        next(wait)
        return True
    return False
