"""What the user is told: warnings that are given once, the progress of long work, and the reason for a stall."""

import contextlib
import inspect
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

QUIET_SECONDS = 2
STALL_SECONDS = 1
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
    shown = 0.0

    def show(share: float) -> None:
        nonlocal due, shown
        shown = max(shown, share)
        if (now := time.monotonic()) > due:
            due = now + 1
            print(f"\rnumbagemm: {activity}, {shown:.0%}", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if due != first:
            print(f"\rnumbagemm: {activity}, ended", file=sys.stderr)


@contextlib.contextmanager
def stall(reason: str) -> Iterator[None]:
    """Prints the reason if the block takes long, and only on a terminal, so that logs stay clean."""
    timer = threading.Timer(STALL_SECONDS, lambda: print(f"numbagemm: {reason}", file=sys.stderr, flush=True))
    timer.name, timer.daemon = "numbagemm notice", True
    with contextlib.suppress(AttributeError, ValueError, RuntimeError):  # no stderr, a closed one, or no new threads
        if sys.stderr.isatty():
            timer.start()
    try:
        yield
    finally:
        timer.cancel()
