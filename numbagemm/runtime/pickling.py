"""Pickles work for a worker process, with any user's function in it.

It imports `jit` late, so that a worker that compiles for the host alone never loads `numba.cuda`.
"""

import dataclasses
import functools
import io
import marshal
import pickle
import sys
from types import CodeType
from typing import Any

import cloudpickle

IMPORTABLE = {*sys.stdlib_module_names, "numpy", "numba", "ml_dtypes", "cloudpickle", "numbagemm"}
UNCOMPILABLE: set[int] = set()
"""The hashes of Snapshots that Numba refuses. A copy might compile all the same, as it has lost any `@overload`."""


def dumps(work: Any) -> bytes:
    _Pickler(file := io.BytesIO()).dump(work)
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        from ..jit.snapshots import Snapshot

        if isinstance(value, Snapshot):
            if hash(value) in UNCOMPILABLE:
                raise pickle.PicklingError("the function cannot be compiled")
            return _snapshot, (dumps(value.plain()), value.form, value.digests)
        if isinstance(value, CodeType):  # cloudpickle drops the file's name, which is part of an exception's code
            return marshal.loads, (marshal.dumps(value),)
        if dataclasses.is_dataclass(kind := type(value)) and kind.__module__.startswith("numbagemm."):
            # Only the fields, as what an instance has cached holds for one process.
            fields = {each.name: getattr(value, each.name) for each in dataclasses.fields(kind) if each.init}
            return functools.partial(kind, **fields), ()
        return super().reducer_override(value)


class _OfLibraries(pickle.Unpickler):
    """Imports none of the user's modules, which could do anything as they load."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] not in IMPORTABLE:
            raise pickle.UnpicklingError(f"the function needs {module}.{name}")
        return super().find_class(module, name)


def _snapshot(function: bytes, form: Any, digests: tuple[str | None, ...]) -> Any:
    from ..jit.snapshots import snapshot

    copy = snapshot(_OfLibraries(io.BytesIO(function)).load())
    if copy.form != form:
        raise pickle.UnpicklingError("the function's copy differs from it")
    return dataclasses.replace(copy, digests=digests)
