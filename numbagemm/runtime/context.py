"""A GPU's primary context, which is all that the launcher and the memory pools need of a GPU."""

import functools
from typing import Any, Self

from cuda.bindings import driver

from . import lifetimes
from .status import checked


class Context:
    """The primary context of one GPU. `with context:` makes it current, and restores the previous one at the end."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self.device = ordinal, checked(driver.cuDeviceGet(ordinal))

    @functools.cached_property
    def handle(self) -> Any:
        """The driver's context, which is retained only at its first use.

        On a GPU that takes one process at a time, an early context would shut out the children of `numbagemm check`.
        """
        return checked(driver.cuDevicePrimaryCtxRetain(self.device))

    def __enter__(self) -> Self:
        checked(driver.cuCtxPushCurrent(self.handle))
        return self

    def __exit__(self, *_: object) -> None:
        checked(driver.cuCtxPopCurrent())

    def hold(self, owner: object, stream: int) -> None:
        """Keep `owner` alive for the work that is on `stream`."""
        lifetimes.follow(self, lifetimes.until_done(owner, stream))
