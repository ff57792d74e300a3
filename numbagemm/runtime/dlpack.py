"""Reads and writes DLPack capsules. `cuda.core` does neither for FP8."""

import ctypes
from typing import Any

import numpy as np

from ..core import dtypes
from ..core.views import View, dense
from .streams import LEGACY_STREAM

CUDA, PINNED, MANAGED = 2, 3, 13  # the kinds of memory that a GPU can reach
READ_ONLY, IS_COPIED = 1, 2
# The type codes of dlpack.h: by kind for NumPy's own types, and by dtype for those of ml_dtypes.
KIND_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
OWN_CODES = {dtypes.BFLOAT16: 4, dtypes.FP8[0]: 10, dtypes.FP8[1]: 12}
CODES = {x: OWN_CODES.get(x) or KIND_CODES[x.kind] for x in dtypes.SUPPORTED.values()}
TYPES = {(code, 8 * dtype.itemsize, 1): dtype for dtype, code in CODES.items()}

_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("memory", ctypes.c_int32),
        ("device", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (("header", ctypes.c_uint64 * 3), ("flags", ctypes.c_uint64), ("tensor", _Tensor))


def _contents(capsule: Any) -> tuple[Any, int]:
    """The capsule's DLTensor and its flags."""
    address = _pointer(capsule, name := _name(capsule))
    if name == b"dltensor":
        return _Tensor.from_address(address), 0
    managed = _Versioned.from_address(address)
    return managed.tensor, managed.flags


def capsule_of(array: Any, stream: int) -> Any:
    """A capsule of `array`, which keeps its memory alive. The exporter makes `stream` wait for the array's stream."""
    try:
        return array.__dlpack__(stream=stream or LEGACY_STREAM, max_version=(1, 0))
    except TypeError:  # an exporter from before versioned capsules; the standard says to ask again
        return array.__dlpack__(stream=stream or LEGACY_STREAM)


def is_copy(capsule: Any, again: Any) -> bool:
    """Whether an exporter hands over copies, from two capsules of one array. An old exporter sets no IS_COPIED flag."""
    (tensor, flags), (other, _) = _contents(capsule), _contents(again)
    return bool(flags & IS_COPIED) or tensor.data + tensor.offset != other.data + other.offset


def read(name: str, capsule: Any) -> tuple[View, bool]:
    """The View of a capsule's tensor, and whether the tensor is writable."""
    tensor, flags = _contents(capsule)
    kind = tensor.code, tensor.bits, tensor.lanes
    dtype = dtypes.checked(name, TYPES.get(kind, f"of DLPack code {tensor.code} and {tensor.bits} bits"))
    view = dense(tuple(tensor.shape[: tensor.ndim]), dtype)
    if tensor.strides:
        view = view._replace(strides=tuple(step * dtype.itemsize for step in tensor.strides[: tensor.ndim]))
    return view._replace(address=tensor.data + tensor.offset, device=tensor.device), not flags & READ_ONLY


def written(view: View, owner: object, **request: Any) -> Any:
    """A capsule of `view` that keeps `owner` alive.

    NumPy makes the capsule, as its deleter must be a C function. We then correct its address, device and type.
    """
    if view.dtype not in CODES:
        raise BufferError(f"DLPack has no type for {view.dtype}; use the CUDA array interface")
    stand_in = np.dtype("c16" if view.dtype.itemsize == 16 else f"u{view.dtype.itemsize}")
    capsule = view._replace(dtype=stand_in).phantom(owner).__dlpack__(**request)
    tensor, _ = _contents(capsule)
    tensor.data, tensor.memory, tensor.device, tensor.code = view.address, CUDA, view.device, CODES[view.dtype]
    return capsule
