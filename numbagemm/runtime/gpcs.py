"""Asks a Hopper's driver how its SMs are grouped, which differs from card to card and limits the clusters."""

import json
import os
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver
from cuda.core import ObjectCode

from ..core.chip import Chip, Gpcs
from ..core.designs import HOPPER
from . import cache, nvjitlink
from .status import checked, driver_version
from .streams import beside_captures

EMPTY_KERNEL = b".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry empty() { ret; }\n"
PDL_IN_GRAPHS = 12030  # the first driver that has it
ATTRIBUTE = driver.CUfunction_attribute


def with_own_clusters(chip: Chip, device: Any) -> Chip:
    """The answer is kept on disk, as the question takes a context."""
    if chip.capability != HOPPER:
        return chip
    key = f"the GPCs of {bytes(checked(driver.cuDeviceGetUuid(device)).bytes).hex()} with {chip.sm_count} SMs"
    found = json.loads(cache.fetch(key, lambda: json.dumps(_asked(chip, device)).encode()))
    overlaps = driver_version() >= PDL_IN_GRAPHS and os.environ.get("CUDA_LAUNCH_BLOCKING") != "1"
    return chip._replace(gpcs=tuple(map(tuple, found)), overlaps_grids=overlaps)


def explaining(clusters: Callable[[int], int], largest: int) -> Gpcs:
    """The GPCs with which so many `clusters` of each size run at once."""
    gpcs: list[tuple[int, int]] = []
    for size in range(largest, 2, -1):
        if (more := clusters(size) - sum(count * (sms // size) for count, sms in gpcs)) > 0:
            gpcs.append((more, size))
    return tuple(gpcs)


def _asked(chip: Chip, device: Any) -> Gpcs:
    cubin, _ = nvjitlink.link([ObjectCode.from_ptx(EMPTY_KERNEL)], ["-arch=sm_90"])
    checked(driver.cuCtxPushCurrent(checked(driver.cuDevicePrimaryCtxRetain(device))))
    try:
        with beside_captures():
            function = checked(driver.cuModuleGetFunction(checked(driver.cuModuleLoadData(cubin)), b"empty"))
            limit = ATTRIBUTE.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            checked(driver.cuFuncSetAttribute(function, limit, chip.shared_bytes))
            checked(
                driver.cuFuncSetAttribute(function, ATTRIBUTE.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
            )
            return explaining(lambda size: _clusters(function, size, chip.shared_bytes), chip.design.gpc_sms)
    finally:
        checked(driver.cuCtxPopCurrent())
        checked(driver.cuDevicePrimaryCtxRelease(device))


def _clusters(function: Any, size: int, shared_bytes: int) -> int:
    """The driver refuses a size that no GPC has room for."""
    config, cluster = driver.CUlaunchConfig(), driver.CUlaunchAttribute()
    cluster.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    cluster.value.clusterDim.x, cluster.value.clusterDim.y, cluster.value.clusterDim.z = size, 1, 1
    config.gridDimX, config.gridDimY, config.gridDimZ = size, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = 32, 1, 1
    config.sharedMemBytes, config.attrs, config.numAttrs = shared_bytes, [cluster], 1
    return int(driver.cuOccupancyMaxActiveClusters(function, config)[1] or 0)
