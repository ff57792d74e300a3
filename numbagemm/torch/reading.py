"""What the host code needs of PyTorch to read its tensors."""

import ctypes
import functools
import os
import struct
from collections.abc import Callable

import torch
from torch import Tensor

from ..runtime import formats, host_code

LIBRARY = ctypes.PyDLL("torch_cpu.dll" if os.name == "nt" else torch._C.__file__)
SCRATCH_BYTES = 8192  # for four tensors of 120 axes. The host code keeps the GIL while it is in use.


@functools.cache
def reader() -> Callable[[tuple[Tensor, ...], list[int]], bytes | None]:
    """`read_tensors`, for this PyTorch."""
    getters = [ctypes.cast(LIBRARY[f"aoti_torch_get_{x}"], ctypes.c_void_p).value for x in formats.TENSOR_GETTERS]
    table = bytearray(struct.pack(f"{1 + len(getters)}Q", _handle_offset(), *getters))
    return functools.partial(host_code.functions().read_tensors, table, bytearray(SCRATCH_BYTES))


def _handle_offset() -> int:
    """Where a Python tensor holds its C++ one, which is a pointer. The C interface takes the address of that."""
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        tensor = torch.empty(0, device="cpu")
        words = (ctypes.c_uint64 * (torch._C.TensorBase.__basicsize__ // 8)).from_address(id(tensor))
        return 8 * list(words).index(tensor._cdata)
