"""Launches through the driver, with the arguments packed once and replayed."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Mapping
from typing import Any

from cuda.bindings import driver
from cuda.bindings.driver import cuLaunchKernelEx

from ..core.chip import Chip
from ..core.launch import Launch
from ..core.tensor_map import TensorMap, corrected
from ..core.views import View
from . import compiler
from .arguments import Arguments, values_of
from .context import Context
from .status import checked, driver_version
from .streams import beside_captures

_functions: dict[tuple[Context, Any], Any] = {}  # functions are never unloaded, as a graph may hold one


def _function(context: Context, chip: Chip, launch: Launch) -> Any:
    key = context, compiler.identity(launch)
    if key not in _functions:
        with context, beside_captures():
            _functions.setdefault(key, _load(context, chip, launch))
    return _functions[key]


def _load(context: Context, chip: Chip, launch: Launch) -> Any:
    cubin = compiler.compiled(launch, chip, "cubin")
    library = checked(driver.cuLibraryLoadData(cubin, None, None, 0, None, None, 0))
    kernel = checked(driver.cuLibraryGetKernel(library, compiler.entry_name(launch.program).encode()))
    limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    checked(driver.cuKernelSetAttribute(limit, launch.shared_bytes, kernel, context.device))
    return checked(driver.cuKernelGetFunction(kernel))


@functools.lru_cache(maxsize=4096)
def encode(layout: TensorMap, address: int) -> bytes:
    """The driver's 128-byte encoding of a tensor map, which depends only on `layout` and `address`."""
    element = "TFLOAT32" if layout.tf32 else f"UINT{8 * layout.itemsize}"
    encoded = checked(
        driver.cuTensorMapEncodeTiled(
            getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{element}"),
            len(layout.shape),
            address,
            [driver.cuuint64_t(extent) for extent in layout.shape],
            [driver.cuuint64_t(stride) for stride in layout.strides],
            [driver.cuuint32_t(extent) for extent in layout.box],
            [driver.cuuint32_t(1)] * len(layout.shape),
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{layout.swizzle}B"),
            getattr(driver.CUtensorMapL2promotion, f"CU_TENSOR_MAP_L2_PROMOTION_L2_{layout.fetch}B"),
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    )
    return corrected(ctypes.string_at(encoded.getPtr(), compiler.TENSOR_MAP.size), layout, driver_version())


class Kernel:
    def __init__(self, context: Context, chip: Chip, launch: Launch) -> None:
        self.context, self.launch = context, launch
        self.function = _function(context, chip, launch)
        self.attributes, self.arguments = _attributes(launch), Arguments(launch)

    @property
    def registers(self) -> int:
        count = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NUM_REGS
        return int(checked(driver.cuFuncGetAttribute(count, self.function)))

    def bind(self, views: Mapping[str, View], scalars: Mapping[str, Any], stream: int) -> Bound:
        return _bound(self, stream, **values_of(views, scalars))


@functools.lru_cache(maxsize=1024)
def _bound(kernel: Kernel, stream: int, **values: Any) -> Bound:
    return Bound(kernel, values, stream)


def _attributes(launch: Launch) -> list[Any]:
    attributes = []
    if launch.cluster > 1:
        attributes.append(cluster := driver.CUlaunchAttribute())
        cluster.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        shape = cluster.value.clusterDim
        shape.x, shape.y, shape.z = launch.cluster, 1, 1
    if launch.pdl:
        attributes.append(pdl := driver.CUlaunchAttribute())
        pdl.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        pdl.value.programmaticStreamSerializationAllowed = 1
    return attributes


class Bound:
    """A kernel with its packed arguments and its stream. The driver copies the arguments at each launch."""

    __slots__ = ("_buffers", "_config", "_context", "_function", "_parameters")

    def __init__(self, kernel: Kernel, values: Mapping[str, Any], stream: int) -> None:
        packed = kernel.arguments.filled(values, encode)
        pointers = kernel.arguments.offsets + ctypes.addressof(ctypes.c_char.from_buffer(packed))

        launch, config = kernel.launch, driver.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = launch.blocks, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = launch.program.threads, 1, 1
        config.sharedMemBytes, config.hStream = launch.shared_bytes, stream
        config.attrs, config.numAttrs = kernel.attributes, len(kernel.attributes)
        self._context, self._config, self._function = kernel.context, config, kernel.function
        self._buffers, self._parameters = (packed, pointers), pointers.ctypes.data

    def run(self) -> None:
        """Launch the kernel, and if the driver refuses, try again with the kernel's own context current.

        The driver refuses a function of any context but the current one, and to try is cheaper than to ask first.
        """
        if cuLaunchKernelEx(self._config, self._function, self._parameters, 0)[0]:
            with self._context:
                checked(cuLaunchKernelEx(self._config, self._function, self._parameters, 0))
