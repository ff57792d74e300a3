"""A GPU through the driver: its context, stream-ordered memory, copies and the order of streams."""

import ctypes
import functools
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from cuda.bindings import driver
from numba import cuda

from ..core.chip import Chip
from ..core.launch import Launch
from . import clock, compiler, drivers, gpcs, gpu_models, lifetimes, pools, streams
from .context import Context
from .device import Allocation, Clock, Device, Function, require_shared
from .launcher import Kernel
from .script import parameters_at
from .startup import start_driver
from .status import checked
from .streams import DEFAULT_STREAM, beside_captures

STATIC_SHARED = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES


def current_ordinal() -> int:
    """The ordinal of the GPU whose context is current on this thread, or 0 if there is none."""
    start_driver()
    return int(checked(driver.cuCtxGetDevice())) if int(checked(driver.cuCtxGetCurrent())) else 0


@functools.cache
def count() -> int:
    start_driver()
    return int(checked(driver.cuDeviceGetCount()))


def ordinal_of(address: int) -> int:
    if count() == 1:
        return 0
    if not address:  # an empty array
        return current_ordinal()
    attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(checked(driver.cuPointerGetAttribute(attribute, address)))


def reaches(address: int) -> bool:
    """Whether a GPU can reach the host memory at `address`, which it can if that is pinned or managed."""
    kind = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
    return bool(checked(driver.cuPointerGetAttributes(1, [kind], address))[0])


class Gpu(Context, Device):
    """The Device for a real GPU. `with gpu:` makes its primary context current."""

    target = "cubin"

    def __init__(self, ordinal: int) -> None:
        start_driver()
        super().__init__(ordinal)
        self._functions: dict[Any, Function] = {}  # never unloaded, as a graph may hold one
        self.chip = gpcs.with_own_clusters(gpu_models.chip_of(ordinal), self.device)

    @functools.cached_property
    def memory(self) -> pools.Pooled | pools.Unpooled:
        return pools.memory_of(self)

    def load(self, launch: Launch) -> Kernel:
        return Kernel(self, launch)

    def function(self, launch: Launch) -> Function:
        if (key := (self.chip.arch, compiler.identity(launch))) not in self._functions:
            cubin = compiler.compiled(launch, self.chip, "cubin")
            with self, beside_captures():
                self._functions.setdefault(key, _loaded(cubin, launch, self.device, self.chip))
        return self._functions[key]

    def has_function(self, launch: Launch) -> bool:
        return (self.chip.arch, compiler.identity(launch)) in self._functions

    def registers(self, launch: Launch) -> int:
        count = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NUM_REGS
        return int(checked(driver.cuFuncGetAttribute(count, self.function(launch).handle)))

    @functools.cached_property
    def driver(self) -> drivers.Driver:  # type: ignore[override]
        with self:
            pool = self.memory.handle
            return drivers.cuda_driver(int(self.handle), pool, {} if pool else drivers.memory_functions(self.allocate))

    def allocate(self, size: int, stream: int) -> Allocation:
        return self.memory.allocate(size, stream, stream)

    def allocate_result(self, size: int, stream: int, stream_owner: object) -> Allocation:
        return self.memory.allocate_result(size, stream, stream_owner)

    def reclaim(self) -> None:
        self.memory.reclaim()

    def shared_word(self) -> ctypes.c_int32:
        with beside_captures():
            flags = driver.CU_MEMHOSTALLOC_PORTABLE | driver.CU_MEMHOSTALLOC_DEVICEMAP
            word = ctypes.c_int32.from_address(checked(driver.cuMemHostAlloc(4, flags)))
        word.value = 0
        return word

    def receive(self, source: int, size: int, stream: int) -> Allocation:
        if streams.capturing(stream):
            return super().receive(source, size, stream)
        if reaches(source):  # the source is pinned, so a copy on the stream may still be filling it
            memory = super().receive(source, size, stream)
            self.synchronize(stream)
            return memory
        with streams.aside() as idle:  # on `stream`, the copy would block the host until earlier work had run
            memory = self.memory.allocate(size, idle, stream)
            self.copy(memory.address, source, size, idle)
        return memory

    def upload(self, array: Any) -> Any:
        result = cuda.device_array(array.shape, array.dtype, order="F" if np.isfortran(array) else "C")
        self.copy(result.device_ctypes_pointer.value or 0, array.ctypes.data, array.nbytes, DEFAULT_STREAM)
        self.synchronize(DEFAULT_STREAM)
        return result

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        if size:
            checked(driver.cuMemcpyAsync(target, source, size, stream))

    def clear(self, address: int, size: int, stream: int) -> None:
        if size:
            checked(driver.cuMemsetD8Async(address, 0, size, stream))

    def synchronize(self, stream: int) -> None:
        checked(driver.cuStreamSynchronize(stream))

    def clock(self) -> AbstractContextManager[Clock]:
        return clock.opened()

    def order(self, first: int, second: int, fork: bool = False) -> bool:
        return streams.order(first, second, fork)

    def capturing(self, stream: int) -> bool:
        return streams.capturing(stream)

    def owns(self, stream: int) -> bool:
        with self:
            checked(driver.cuCtxSetCurrent(checked(driver.cuStreamGetCtx(stream))))  # until the block ends
            return int(checked(driver.cuCtxGetDevice())) == int(self.device)

    def keeper(self, stream: int) -> Callable[[object], bool]:
        return lifetimes.Keeper(self, stream).keep

    def lease(self, owner: object) -> object:
        """A token that keeps `owner` alive while the token lives, and then for the work on the default stream."""

        def end() -> Iterator[None]:
            yield from lifetimes.until_open(DEFAULT_STREAM)
            yield from lifetimes.until_done(owner, DEFAULT_STREAM)

        weakref.finalize(lease := _Lease(), lifetimes.follow, self, end()).atexit = False
        return lease


def _loaded(cubin: bytes, launch: Launch, device: Any, chip: Chip) -> Function:
    library = checked(driver.cuLibraryLoadData(cubin, None, None, 0, None, None, 0))
    kernel = checked(driver.cuLibraryGetKernel(library, compiler.entry_name(launch.program).encode()))
    if launch.shared_bytes:  # another launch of the kernel may take more
        limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        static = checked(driver.cuKernelGetAttribute(STATIC_SHARED, kernel, device))
        require_shared(launch.shared_bytes, static, chip)
        checked(driver.cuKernelSetAttribute(limit, chip.shared_bytes - static, kernel, device))
    return Function(int(checked(driver.cuKernelGetFunction(kernel))), parameters_at(chip))


@functools.cache
def get(ordinal: int) -> Gpu:
    return Gpu(ordinal)


class _Lease:
    pass
