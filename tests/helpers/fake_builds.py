"""Builds that cost nothing. A worker imports this module, so it imports little."""

import functools
import os
import time
from pathlib import Path

from numbagemm.runtime.builds import Build


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


class Fakes:
    """Each build notes the process that begins it, and returns that process's id."""

    def __init__(self, folder):
        self.log = Path(folder, "log")
        self.log.touch()

    def build(self, name, *, after=(), in_worker=None, seconds=1.0):
        """It ends once all the names in `after` are in the log. In a worker, `in_worker()` gives the result."""
        return Build(name, functools.partial(self._make, name, after, in_worker, os.getpid()), name, seconds)

    def note(self, name):
        with self.log.open("a") as file:
            file.write(f"{name} {os.getpid()}\n")

    def names(self):
        return self.log.read_text().split()[::2]

    def pids(self, name):
        return [int(line.split()[1]) for line in self.log.read_text().splitlines() if line.split()[0] == name]

    def await_begun(self, *names):
        until(lambda: set(names) <= set(self.names()))

    def _make(self, name, after, in_worker, parent):
        self.note(name)
        self.await_begun(*after)
        return in_worker() if in_worker and os.getpid() != parent else b"%d" % os.getpid()
