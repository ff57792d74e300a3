"""Warnings that are given once and point at the caller's line, and the progress display of long work."""

import contextlib
import inspect
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

QUIET_SECONDS = 2
SAID: set[str] = set()


def warn_once(message: str) -> None:
    if message in SAID:
        return
    SAID.add(message)
    package = Path(__file__).parents[1]
    ours = [level for level, frame in enumerate(inspect.stack(0), 1) if package in Path(frame.filename).parents]
    warnings.warn(message, RuntimeWarning, stacklevel=ours[-1] + 1)


@contextlib.contextmanager
def progress(activity: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that prints the share of the work that is done. Short work prints nothing."""
    first = due = time.monotonic() + QUIET_SECONDS

    def show(share: float) -> None:
        nonlocal due
        if (now := time.monotonic()) > due:
            due = now + 1
            print(f"\rnumbagemm: {activity}, {share:.0%}", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if due != first:
            print(f"\rnumbagemm: {activity}, ended", file=sys.stderr)
