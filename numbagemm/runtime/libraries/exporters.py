"""JAX, and whatever else offers DLPack or the CUDA array interface."""

import contextlib
import sys
from typing import Any, NamedTuple

import numpy as np

from ...core import dtypes
from ...core.views import View, dense
from .. import dlpack, gpu
from ..device import Device
from ..streams import DEFAULT_STREAM, LEGACY_STREAM
from .base import Library, read_only
from .device_array import Export
from .numba_arrays import MakesNumbaArrays


class Borrowed(NamedTuple):
    """Memory that its library may reuse as soon as the array is dropped, whatever is queued on our streams."""

    view: View
    owner: object
    lasting: object  # the object to keep alive once the work is queued
    hides_its_stream: bool = False  # if so, nothing can make the library's later work wait


class Borrowing(Library):
    def view(self, array: Borrowed) -> View:
        return array.view


class Exporters(MakesNumbaArrays):
    def settled(self, name: str, array: Any, written: bool) -> Borrowed:
        kind = type(array).__name__
        if hasattr(array, "__dlpack__"):
            if array.__dlpack_device__()[0] not in (dlpack.CUDA, dlpack.PINNED, dlpack.MANAGED):
                raise TypeError(f"{name} is a {kind} on the host; move it to the GPU, or pass a NumPy array")
            owner = dlpack.capsule_of(array, DEFAULT_STREAM)
            view, writable = dlpack.read(name, owner)
            if written and dlpack.is_copy(owner, dlpack.capsule_of(array, DEFAULT_STREAM)):
                raise ValueError(
                    f"{name} is a {kind} that hands over a copy, so what is written would be lost; pass an array "
                    "that can be shared in place"
                )
        elif interface := getattr(array, "__cuda_array_interface__", None):
            owner, (view, writable) = array, _read_interface(name, interface, array)
        else:
            raise TypeError(f"{name} is a {kind}; pass a Numba, NumPy, CuPy, PyTorch or JAX array")
        if written and not writable:
            raise read_only(name)
        return Borrowed(view, owner, owner, hides_its_stream=owner is not array)

    def finished(self, result: Any, model: Any) -> Any:
        """The result as an array of `model`'s library, or as a Numba array if that has no `__array_namespace__`."""
        return model.__array_namespace__().from_dlpack(result) if hasattr(model, "__array_namespace__") else result


def _read_interface(name: str, interface: dict[str, Any], array: Any) -> tuple[View, bool]:
    if interface.get("mask") is not None:
        raise TypeError(f"{name} has a mask; pass its data, filled with zeros")
    # The interface has no names for bfloat16 and FP8.
    named = interface["typestr"][1:] not in ("V1", "V2", "f1")
    dtype = dtypes.checked(name, interface["typestr"] if named else getattr(array, "dtype", interface["typestr"]))
    view = dense(tuple(interface["shape"]), np.dtype(interface["typestr"]) if named else dtype)
    (address, is_read_only), stream = interface["data"], interface.get("stream")
    return view._replace(
        address=address or 0,
        strides=tuple(interface.get("strides") or view.strides),
        device=gpu.ordinal_of(address),
        stream=DEFAULT_STREAM if stream in (None, LEGACY_STREAM) else stream,
    ), not is_read_only


class Jax(Exporters):
    def __init__(self) -> None:
        self._jax = sys.modules["jax"]
        self._tokens: dict[Device, Export] = {}

    def settled(self, name: str, array: Any, written: bool) -> Borrowed:
        if isinstance(array, self._jax.core.Tracer):
            raise TypeError(f"{name} is a JAX tracer, which has no memory; call this outside `jit`, `grad` and `vmap`")
        if written:
            raise ValueError(f"{name} is a JAX array, and so read-only; leave it out, or pass another library's")
        if isinstance(array, self._jax.Array) and len(array.devices()) > 1:
            raise ValueError(f"{name} is spread over {len(array.devices())} devices; put it on one GPU")
        # Keeping the capsule would stop the array from being donated. `wait_for` makes it safe to drop the capsule.
        return super().settled(name, array, written)._replace(lasting=array, hides_its_stream=False)

    def finished(self, result: Any, model: Any) -> Any:
        """The result as a JAX array. 64-bit types are turned on for the import, or JAX would narrow such a result."""
        narrows = dtypes.real(result.view.dtype).itemsize == 8 and not self._jax.config.jax_enable_x64
        with self._jax.enable_x64(True) if narrows else contextlib.nullcontext():
            return super().finished(result, model)

    def wait_for(self, device: Device, stream: int) -> None:
        """Make JAX's one stream wait for `stream`, by having JAX take a token array through DLPack and use it."""
        if device not in self._tokens:
            self._tokens[device], _ = self.empty(dense((1,), dtypes.INT8), device, stream, None)
        token = self._tokens[device]
        with self._jax.ensure_compile_time_eval():
            self._jax.numpy.negative(self._jax.dlpack.from_dlpack(Export(token.view._replace(stream=stream), token)))

    def empty(self, layout: View, device: Device, stream: int, stream_owner: Any) -> tuple[Any, int]:
        """A new array from JAX's pool, which has most of the GPU's memory and knows when JAX is done with an array."""
        jax = self._jax
        place = next(each for each in jax.local_devices(backend="cuda") if each.local_hardware_id == device.ordinal)
        with jax.ensure_compile_time_eval():
            capsule = dlpack.capsule_of(jax.numpy.empty(layout.span[1], np.uint8, device=place), stream)
        address = dlpack.read("the result", capsule)[0].address
        return Export(layout._replace(address=address, device=device.ordinal, stream=stream), capsule), address
