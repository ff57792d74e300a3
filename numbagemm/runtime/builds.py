"""Gets compiled code from the cache, or has it built: here and in workers side by side, or in the background.

Workers only fill the cache. Whatever a caller does not find there it builds itself, so a worker's failure costs only
time, and an error is raised by a compile in the caller's own process.
"""

import contextlib
import functools
import math
import os
import pickle
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from ..core.notices import stall
from . import cache, garbage, pickling
from .backlog import Backlog, Task
from .worker_count import most_workers
from .workers import Worker

WORKER_START_SECONDS = 1.5  # less work than this is done sooner in this process
URGENT, SEARCH = -1, 1  # ranks. Background builds have 0, 1, 2 and so on, the likeliest first.
MOST_QUEUED, MOST_QUEUED_SEARCHES = 1024, 256

# A program waits for the background only if it has just stalled, and enough workers can finish in a few waves.
COLD_SECONDS, FEWEST_WORKERS, MOST_WAVES, MOST_WAIT_SECONDS = 10, 4, 2, 6


class Build(NamedTuple):
    key: str  # all that shapes the code, besides our sources and the compilers
    make: Callable[[], bytes]  # runs in a worker only if it can be pickled
    name: str = "code"  # for the notice of a stall
    seconds: float = 1.0  # a guess at how long `make` takes


class Pending(Exception):
    """Raised in place of a stall, inside `without_waiting`. Its argument is the keys that workers are building."""


@dataclass
class _State:
    backlog: Backlog = field(default_factory=Backlog)
    building: AbstractContextManager[bool] = field(default_factory=threading.RLock)
    cold_until: float = -math.inf
    deferred: set[str] = field(default_factory=set)  # the keys that were left to workers, each of which gets one try


_state = _State()
_WAITS = ContextVar("waits", default=True)
if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads and workers
    os.register_at_fork(after_in_child=lambda: vars(_state).update(vars(_State())))


def fetch(builds: Sequence[Build], show: Callable[[float], None] | None = None) -> list[bytes]:
    """The code of each build. `show` is told the share that is done, in place of the notice of a stall."""
    found = {build.key: code for build in builds if (code := cache.read(build.key)) is not None}
    if missing := {x.key: x for x in sorted(builds, key=lambda x: -x.seconds) if x.key not in found}:
        if is_deferring():
            _defer(missing)
        found |= _built(missing, show) if show else _stalled(missing)
        garbage.collect()
    return [found[build.key] for build in builds]


@contextlib.contextmanager
def without_waiting() -> Iterator[None]:
    """Make `fetch` hand what is missing to the workers, and raise Pending. It still builds what they cannot."""
    token = _WAITS.set(False)
    try:
        yield
    finally:
        _WAITS.reset(token)


def is_deferring() -> bool:
    return not _WAITS.get()


def raise_while_pending(keys: Collection[str]) -> None:
    if keys and _state.backlog.holds(keys):
        raise Pending(keys)


def start(builds: Iterable[Build]) -> None:
    """Have workers build these in the background, the first ones first. With no workers, nothing happens."""
    missing = {build.key: build for build in builds if not cache.has(build.key)}
    _state.backlog.add({key: _task(build, rank) for rank, (key, build) in enumerate(missing.items())}, MOST_QUEUED)


def start_found(find: Callable[[], Iterable[Build]]) -> None:
    """`start(find())`, with the search `find` run by a worker too."""

    def run(worker: Worker) -> None:
        start(worker.run(functools.partial(_sealed, find), background=True))

    _state.backlog.add({find: Task(SEARCH, run)}, MOST_QUEUED_SEARCHES)


def room_for_guesses() -> int:
    """How many builds to `start` on the chance that they will be needed, as the program is about to stall.

    At its first stall, which may be its last, only so many that they do not slow its own compile.
    """
    workers = most_workers()
    return 0 if workers < FEWEST_WORKERS else MOST_QUEUED if _is_cold() else workers // 2


def finish_background() -> None:
    """Wait for a short backlog, if the program is stalling anyway. That spares it a stall for each build in there."""
    if _is_cold() and not is_deferring() and (workers := most_workers()) >= FEWEST_WORKERS:
        with stall(f"compiling ahead for the cache in {cache.directory()}"):
            _state.backlog.drain(MOST_WAVES * workers, MOST_WAIT_SECONDS)


def _is_cold() -> bool:
    return time.monotonic() < _state.cold_until


def _defer(missing: dict[str, Build]) -> None:
    _state.backlog.add({key: _task(build, URGENT) for key, build in missing.items() if key not in _state.deferred})
    _state.deferred.update(missing)
    raise_while_pending(tuple(missing))


def _stalled(missing: dict[str, Build]) -> dict[str, bytes]:
    names = ", ".join(dict.fromkeys(build.name for build in missing.values()))
    with stall(f"compiling {names} for the cache in {cache.directory()}"):
        codes = _built(missing, lambda _: None)
    _state.cold_until = time.monotonic() + COLD_SECONDS
    return codes


def _built(missing: dict[str, Build], show: Callable[[float], None]) -> dict[str, bytes]:
    """This thread takes the first build, and then any that no worker has begun."""
    backlog, left, codes = _state.backlog, dict(missing), dict[str, bytes]()
    _, *others = missing.values()
    worthwhile = sum(build.seconds for build in missing.values()) > WORKER_START_SECONDS
    try:
        backlog.add({build.key: _task(build, URGENT) for build in others if worthwhile})
        while left:
            with backlog.claim(left) as key, _state.building:
                codes[key] = cache.fetch(key, left.pop(key).make)
            show(len(codes) / len(missing))
    finally:
        backlog.withdraw(left)
    return codes


def _task(build: Build, rank: int) -> Task:
    def run(worker: Worker) -> None:
        if not cache.has(build.key):  # another process may have built it meanwhile
            cache.keep(build.key, worker.run(build.make, background=rank != URGENT))

    return Task(rank, run)


def _sealed(find: Callable[[], Iterable[Build]]) -> list[Build]:
    """The builds with each `make` left as a pickle, which the parent passes on and need not spend time on."""
    return [x._replace(make=functools.partial(_unsealed, pickling.dumps(x.make))) for x in find()]


def _unsealed(make: bytes) -> bytes:
    return pickle.loads(make)()
