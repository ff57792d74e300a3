"""A device that compiles and runs nothing, and records what it is asked to launch; and arrays with no memory for it."""

import contextlib
import ctypes
import hashlib
import struct
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from numbagemm.core.launch import Launch, Mapped
from numbagemm.core.views import CPU, View
from numbagemm.runtime import compiler, devices, drivers, formats
from numbagemm.runtime.device import Device, Function
from numbagemm.runtime.launcher import Kernel
from numbagemm.runtime.libraries import LIBRARIES
from numbagemm.runtime.libraries.base import Library

RESULT, WORKSPACE = 2**50, 2**51


class Phantom:
    def __init__(self, address, shape, strides, dtype):
        self.address, self.shape, self.strides, self.dtype = address, tuple(shape), tuple(strides), np.dtype(dtype)

    @classmethod
    def like(cls, array, base, address):
        """With the layout of a view of the NumPy array `base`, had that lain at `address`."""
        return cls(address + array.ctypes.data - base.ctypes.data, array.shape, array.strides, array.dtype)


class Phantoms(Library):
    def view(self, x):
        return View(x.address, x.shape, x.strides, x.dtype, CPU)

    def read(self, arrays):
        kinds = tuple([(x.dtype, len(x.shape), x.address & 15) for x in arrays])
        return kinds, sum([(x.shape, x.strides) for x in arrays], ()), [x.address for x in arrays]

    def allocator(self, dtype, device, stream):
        address = RESULT + 2**45 * dtype.itemsize
        return lambda shape, strides, size, _: (Phantom(address, shape, strides, dtype), address)


LIBRARIES[Phantom] = Phantoms()


class Launched(NamedTuple):
    identity: tuple
    sizes: tuple  # the grid, the block and the shared bytes
    attributes: bytes
    parameters: bytes


def _read(address, layout):
    return struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))


class Recorder(Device):
    ordinal, reaches_host, target = CPU, True, "cubin"

    def __init__(self, chip, version=13000):
        self.chip, self.log, self.handles, self.identities = chip, [], {}, []
        functions = {"cuLaunchKernelEx": self._launch, "cuMemsetD8Async": self._memset}
        functions |= {"cuTensorMapEncodeTiled": self._encode, "cuTensorMapReplaceAddress": self._replace}
        functions |= {"cuMemAllocFromPoolAsync": self._allocate, "cuMemFreeAsync": lambda address, stream: None}
        self.driver = drivers.Driver(functions, version=version)

    def _launch(self, config, function, _, extra):
        *sizes, _, attributes, count = _read(config, "7I2qI")
        _, start, _, size_at = _read(extra, "4q")
        parameters = ctypes.string_at(start, _read(size_at, "q")[0])
        self.log.append(
            Launched(self.identities[function], sizes, ctypes.string_at(attributes, 72 * count), parameters)
        )

    def _encode(self, target, element, rank, address, shape, strides, box, steps, interleave, swizzle, fetch, fill):
        axes = _read(shape, f"{rank}q"), _read(strides, f"{rank - 1}q"), _read(box, f"{rank}I")
        digest = hashlib.sha256(repr((element, axes, swizzle, fetch)).encode()).digest()
        ctypes.memmove(target, struct.pack("q8s112s", address, b"\xff" * 8, digest), 128)

    def _replace(self, target, address):
        ctypes.memmove(target, struct.pack("q", address), 8)

    def _memset(self, address, value, size, stream):
        self.clear(address, size, stream)

    def _allocate(self, answer, size, pool, stream):
        ctypes.c_uint64.from_address(answer).value = self.allocate(size, stream).address

    def allocate(self, size, stream):
        self.log.append(("allocate", size))
        return SimpleNamespace(address=WORKSPACE, free=lambda: None)

    def clear(self, address, size, stream):
        self.log.append(("clear", address, size))

    def copy(self, target, source, size, stream):
        self.log.append(("copy", target, source, size))

    def has_function(self, launch):
        return True

    def function(self, launch):
        if (identity := compiler.identity(launch)) not in self.handles:
            self.handles[identity] = len(self.identities)
            self.identities.append(identity)
        return Function(self.handles[identity], None)

    def registers(self, launch):
        return 0

    def load(self, launch):
        return Kernel(self, launch)

    def upload(self, array):
        raise NotImplementedError

    def take(self):
        log, self.log = self.log, []
        return log


@contextlib.contextmanager
def recording(chip):
    token = devices.EMULATED.set(device := Recorder(chip))
    try:
        yield device
    finally:
        devices.EMULATED.reset(token)


class Idle(NamedTuple):
    name: str = "idle"
    threads: int = 32


def encoded(layout, address, driver=None, version=13000):
    """The bytes that a kernel gets for this tensor map, if `driver` encodes it."""
    device = Recorder(None, driver.version if driver else version)
    if driver:
        device.driver._table[formats.ENCODE] = driver._table[formats.ENCODE]
    kernel = device.load(Launch(Idle(), (Mapped("x", layout),), 1))
    kernel.bind({"x": View(address, (1,), (1,), np.dtype("i1"))}, {}, 0).run()
    return device.take()[0].parameters
