"""Times work as a CUDA graph, which the host cannot hold up however short its kernels are."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

from cuda.core import EventOptions, Stream

from . import streams

REST_SECONDS = 0.01  # before each timing, so that the GPU stays clear of its limit on power


@contextlib.contextmanager
def opened() -> Iterator["GraphClock"]:
    with streams.aside() as handle:
        try:
            yield GraphClock(handle)
        finally:  # after an interrupt too, as the memory that the work writes is about to be freed
            Stream.from_handle(handle).sync()


class GraphClock:
    def __init__(self, stream: int) -> None:
        self.stream, self._stream = stream, Stream.from_handle(stream)

    def timer(self, work: Callable[[], None]) -> Callable[[], float]:
        # Relaxed, as the collector or another thread may free memory meanwhile.
        builder = self._stream.create_graph_builder().begin_building("relaxed")
        try:
            work()
        finally:
            builder.end_building()
        return functools.partial(self._seconds, builder.complete())

    def _seconds(self, graph: Any) -> float:
        time.sleep(REST_SECONDS)
        # The first replay is not timed: while it runs, the host queues the second.
        start, end = self._replay(graph), self._replay(graph)
        end.sync()
        return float(end - start) / 1e3

    def _replay(self, graph: Any) -> Any:
        """Queues the graph, and gives an event after it."""
        graph.launch(self._stream)
        return self._stream.record(options=EventOptions(timing_enabled=True))
