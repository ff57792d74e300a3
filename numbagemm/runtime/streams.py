"""Streams by their handles: the order between two, and their capture into a graph."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from cuda.bindings import driver
from cuda.bindings.driver import cuStreamIsCapturing
from numba import cuda

from ..jit.bridge import SIMULATING
from .status import checked

DEFAULT_STREAM, LEGACY_STREAM = 0, 1  # two handles of one stream; DLPack knows only LEGACY_STREAM


def stream_handle(stream: Any) -> int:
    if hasattr(stream, "cuda_stream"):  # a PyTorch stream, which before 2.10 lacks `__cuda_stream__`
        handle = int(stream.cuda_stream)
    elif hasattr(stream, "__cuda_stream__"):
        handle = int(stream.__cuda_stream__()[1])
    elif hasattr(stream, "ptr") and hasattr(stream, "wait_event"):  # CuPy before 14
        handle = int(stream.ptr)
    elif isinstance(stream, cuda.stream if SIMULATING else ()) or (isinstance(stream, int) and stream == 0):
        handle = 0  # Numba's spelling of the default stream, which is the only one in its simulator
    else:
        raise TypeError(f"stream={stream!r} is not a stream; pass one of Numba, CuPy, PyTorch or cuda.core")
    return DEFAULT_STREAM if handle == LEGACY_STREAM else handle


def capturing(stream: int) -> bool:
    return bool(stream and checked(driver.cuStreamIsCapturing(stream)))


def torch_capture() -> int:
    """This thread's current PyTorch stream if it is being captured into a graph, and else 0."""
    torch = sys.modules.get("torch")
    handle = torch._C._cuda_getCurrentRawStream(-1) if torch and torch.cuda._initialized else 0
    return handle if handle and cuStreamIsCapturing(handle)[1] else 0


def cupy_capture() -> int:
    """This thread's current CuPy stream if it is being captured into a graph, and else 0."""
    cupy = sys.modules.get("cupy")
    handle = cupy.cuda.get_current_stream().ptr if cupy else 0
    return handle if handle and cuStreamIsCapturing(handle)[1] else 0


def capturing_stream() -> int:
    return torch_capture() or cupy_capture()


def barred(stream: int) -> bool:
    """Whether a capture keeps ordinary work off `stream`. Capturing a blocking stream also bars the default stream."""
    status, capture = driver.cuStreamIsCapturing(stream)
    return status == driver.CUresult.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT or bool(capture)


@contextlib.contextmanager
def beside_captures() -> Iterator[None]:
    """Relax this thread's capture mode, for work outside any graph that CUDA would refuse amid a capture."""
    mode = checked(driver.cuThreadExchangeStreamCaptureMode(driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
    try:
        yield
    finally:
        checked(driver.cuThreadExchangeStreamCaptureMode(mode))


@contextlib.contextmanager
def aside() -> Iterator[int]:
    """A temporary stream, for work that must neither wait for the caller's work nor join a graph.

    The end of the `with` block waits for that work.
    """
    with beside_captures():
        stream = checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
        try:
            yield int(stream)
            checked(driver.cuStreamSynchronize(stream))
        finally:
            driver.cuStreamDestroy(stream)


def mark(stream: int) -> Any:
    """A new event that follows all the work on `stream`. The caller destroys the event."""
    event = checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
    checked(driver.cuEventRecord(event, stream))
    return event


def order(first: int, second: int, fork: bool = False) -> bool:
    """Make later work on `second` wait for what is on `first`, and tell if that took an event.

    A graph cannot wait for work outside it, nor can such work wait for the graph. With `fork`, `second` joins the
    capture that `first` is in.
    """
    inside = capturing(first)
    if inside != capturing(second) and not (inside and fork and second):
        return False
    if DEFAULT_STREAM in (first, second) and not checked(driver.cuStreamGetFlags(first or second)):
        return False  # the driver orders a blocking stream with the default one
    event = mark(first)
    checked(driver.cuStreamWaitEvent(second, event, 0))
    checked(driver.cuEventDestroy(event))
    return True
