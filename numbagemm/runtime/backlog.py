"""The tasks that wait for a worker or are running, and a thread for each worker, which feeds it."""

import contextlib
import math
import threading
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import NamedTuple, TypeVar

from .worker_count import most_workers
from .workers import Died, Worker

K = TypeVar("K", bound=Hashable)
MOST_DEATHS = 3  # in a row, after which workers are given up
IDLE_SECONDS = 30  # after which a worker ends
PATIENCE_SECONDS = 20  # with a running task, whose worker may be stopped, or starved by its low priority


class Task(NamedTuple):
    rank: int  # the lowest runs first
    run: Callable[[Worker], None]


class Backlog:
    """Tasks by key, each queued once. A task may be dropped or fail, so whoever needs its result must `claim` it."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._queued: dict[Hashable, Task] = {}
        self._running: set[Hashable] = set()  # in a worker, or claimed by a caller
        self._threads = self._busy = self._deaths = 0

    def add(self, tasks: Mapping[K, Task], most_queued: float = math.inf) -> None:
        """Queue the tasks, but drop those that find `most_queued` there. A key that is queued keeps its lower rank."""
        most = most_workers()
        with self._changed:
            if not most or self._deaths >= MOST_DEATHS:
                return
            for key, task in tasks.items():
                if key in self._queued:
                    self._queued[key] = min(self._queued[key], task, key=lambda each: each.rank)
                elif key not in self._running and len(self._queued) < most_queued:
                    self._queued[key] = task
            self._changed.notify_all()
            # In Python 3.12.0 to 3.12.2, no thread starts once the main one has ended.
            with contextlib.suppress(RuntimeError):
                while self._threads < min(most, self._busy + len(self._queued)):
                    threading.Thread(target=self._feed, name="numbagemm worker", daemon=True).start()
                    self._threads += 1

    def holds(self, keys: Collection[K]) -> bool:
        """Whether a task with one of the keys is waiting or running."""
        with self._changed:
            return any(key in self._queued or key in self._running for key in keys)

    def withdraw(self, keys: Collection[K]) -> None:
        with self._changed:
            for key in keys:
                self._queued.pop(key, None)
            self._changed.notify_all()

    @contextlib.contextmanager
    def claim(self, keys: Collection[K]) -> Iterator[K]:
        """Wait until one of the keys is not running, and keep it from the workers and other threads."""
        with self._changed:
            self._changed.wait_for(lambda: not self._running.issuperset(keys), PATIENCE_SECONDS)
            key = min(keys, key=self._running.__contains__)
            self._queued.pop(key, None)
            self._running.add(key)
        try:
            yield key
        finally:
            with self._changed:
                self._running.discard(key)
                self._changed.notify_all()

    def drain(self, most_tasks: int, seconds: float) -> None:
        """Wait for the workers to finish, unless they have more than `most_tasks` left, or take longer than that."""
        with self._changed:
            self._changed.wait_for(lambda: not (self._threads and 0 < self._left <= most_tasks), seconds)

    @property
    def _left(self) -> int:
        return self._busy + len(self._queued)

    def _feed(self) -> None:
        worker = Worker()
        try:
            while taken := self._take():
                self._run(*taken, worker)
        finally:
            worker.stop()

    def _take(self) -> tuple[Hashable, Task] | None:
        with self._changed:
            if not self._changed.wait_for(lambda: self._queued, IDLE_SECONDS):
                self._threads -= 1
                return None
            key = min(self._queued, key=lambda key: self._queued[key].rank)
            self._running.add(key)
            self._busy += 1
            return key, self._queued.pop(key)

    def _run(self, key: Hashable, task: Task, worker: Worker) -> None:
        died = False
        try:
            task.run(worker)
        except Exception as failure:  # whoever needs the result will meet the error again, or do without a worker
            died = isinstance(failure, Died)
        finally:
            with self._changed:
                self._deaths = self._deaths + 1 if died else 0
                if self._deaths >= MOST_DEATHS:
                    self._queued.clear()
                self._running.discard(key)
                self._busy -= 1
                self._changed.notify_all()
