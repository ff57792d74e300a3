"""Pays what a compile owes to Python's garbage collector, while the program is stalled anyway."""

import gc

PROMPT = 4000  # so many new objects pass the collector's default threshold, in any version of Python


def collect() -> None:
    """Collect the young objects, and all the others too if the collector finds that due.

    A compile leaves tens of thousands of young objects. Collecting those takes as long as thousands of calls, and
    would else fall on whichever later call keeps a few new objects, as one with new sizes does.
    """
    if gc.isenabled():
        gc.collect(1)
        _ = [set[None]() for _ in range(PROMPT)]  # only an allocation makes Python ask if a full collection is due
