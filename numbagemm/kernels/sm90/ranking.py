"""The Configs in the order of their estimates, and the few of them that one weight matrix may use."""

import functools
import math
from collections.abc import Iterable

import numpy as np

from .config import Config
from .cost import Candidate, Estimate, Sizes, estimate

MOST_KERNELS = 10  # for one `b` and any rows of `a`, up to the last of these
ROWS = (16, 64, 128, 192, 256, 384, 512, 640, *range(768, 4097, 256))


def ranked(sizes: Sizes, candidates: Iterable[Candidate]) -> dict[Config, Estimate]:
    """The fastest first."""
    estimates = [(candidate.config, found) for candidate in candidates if (found := estimate(sizes, candidate))]
    return dict(sorted(estimates, key=lambda entry: entry[1].nanoseconds))


def shortlist(sizes: Sizes, candidates: tuple[Candidate, ...], transposed: bool, copies: int) -> tuple[Candidate, ...]:
    """Those for this `b`, whatever the rows, or each batch size could mean a compile. The `copies` are kernels too."""
    rows, weights = (sizes.b, sizes.a) if transposed else (sizes.a, sizes.b)
    if rows.length > ROWS[-1]:
        return candidates
    # A list takes milliseconds to make, so similar sizes share one.
    depth = 1 << sizes.k_bytes.bit_length() >> 1
    rows, weights = rows._replace(length=0), weights._replace(length=weights.length + -weights.length % 64)
    similar = sizes._replace(a=rows, b=weights, k_bytes=depth, most_parts=1 << sizes.most_parts.bit_length() >> 1)
    return _shortlist(similar, candidates, transposed, MOST_KERNELS - copies)


@functools.lru_cache(maxsize=1024)
def _shortlist(sizes: Sizes, candidates: tuple[Candidate, ...], transposed: bool, room: int) -> tuple[Candidate, ...]:
    """Each in turn is the one that gains most over all ROWS. The first, which splits no K, can serve any."""
    ladder = [sizes._replace(a=sizes.a._replace(length=rows)) for rows in ROWS]
    ladder = [x._replace(a=x.b, b=x.a) for x in ladder] if transposed else ladder
    times = np.log(
        [[x.nanoseconds if (x := estimate(each, one)) else math.inf for each in ladder] for one in candidates]
    )
    kernels = np.array([1 + candidate.config.partials for candidate in candidates])
    allowed, chosen = np.array([not candidate.config.splits for candidate in candidates]), []
    while allowed.any():
        pick = int(np.where(allowed, times.sum(axis=1), math.inf).argmin())
        chosen.append(candidates[pick])
        times, room = np.minimum(times, times[pick]), room - kernels[pick]
        allowed = kernels <= room
    return tuple(dict.fromkeys(chosen))
