"""The script that a worker process runs. It calls each function that arrives on its pipe, and sends back the result."""

import contextlib
import importlib.util
import os
import pickle
import sys
import threading
from multiprocessing.connection import Connection
from pathlib import Path

NICENESS = 10


def main(toolchain: str) -> None:
    _register_package()
    from numbagemm.runtime import cache

    if cache.toolchain() != toolchain:  # numbagemm was upgraded while the program ran
        return
    pipe = Connection(sys.stdin.fileno())
    with contextlib.suppress(EOFError, OSError):
        while True:  # this thread only listens, so it sees the pipe close amid a compile too
            threading.Thread(target=_answer, args=(pipe, *pipe.recv()), name="numbagemm work").start()


def _register_package() -> None:
    """Make this script's package importable, without its `__init__`, which would import all of it."""
    spec = importlib.util.spec_from_file_location("numbagemm", Path(__file__).parents[1] / "__init__.py")
    assert spec
    sys.modules["numbagemm"] = importlib.util.module_from_spec(spec)


def _answer(pipe: Connection, work: bytes, background: bool) -> None:
    if background:
        with contextlib.suppress(OSError):
            os.nice(NICENESS)  # on Linux, of this thread and those that it starts
    try:
        answer = pickle.dumps((True, pickle.loads(work)()))
    except BaseException as error:
        answer = pickle.dumps((False, repr(error)))
    pipe.send_bytes(answer)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    finally:
        os._exit(0)  # with no wait for a compile
