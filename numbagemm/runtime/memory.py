"""Copies of an array to, from and within a device, which keep the array's layout."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.tensor_map import TMA_ALIGNMENT
from ..core.views import HOST, View
from .device import Allocation, Device


def compacted(array: np.ndarray) -> np.ndarray:
    """An array equal to `array`, with no gaps and in native byte order. Broadcast axes stay broadcast."""
    core = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
    if not (core.flags.forc and core.dtype.isnative):
        core = core.astype(core.dtype.newbyteorder("="), order="K")
    return core if core.shape == array.shape else np.broadcast_to(core, array.shape)


def host_view(array: np.ndarray, device: int = HOST) -> View:
    return View(array.ctypes.data, array.shape, array.strides, array.dtype, device)


def blank(device: Device, view: View, stream: int) -> tuple[View, Allocation]:
    """New device memory for all that `view` spans, aligned as its `layout` says."""
    start, end = view.span
    padding = (view.layout.address - (view.address - start)) % 16
    memory = device.allocate(end - start + padding, stream)
    return view._replace(address=memory.address + padding + view.address - start), memory


def duplicate(device: Device, view: View, stream: int) -> tuple[View, Allocation]:
    start, end = view.span
    if view.device == HOST:  # a host array has been compacted, so its span starts at its address
        memory = device.receive(start, end - start, stream)
        return view._replace(address=memory.address, device=device.ordinal), memory
    copy, memory = blank(device, view, stream)
    device.copy(copy.span[0], start, end - start, stream)
    return copy, memory


def duplicate_together(
    device: Device, views: Mapping[str, View], stream: int
) -> tuple[dict[str, View], list[Allocation]]:
    """Device copies of host arrays. Arrays that share memory on the host share it on the device too."""
    clusters: list[dict[str, View]] = []
    for name, view in sorted(views.items(), key=lambda item: item[1].span):
        if not clusters or view.span[0] >= max(each.span[1] for each in clusters[-1].values()):
            clusters.append({})
        clusters[-1][name] = view
    copies, blocks = {}, []
    for cluster in clusters:
        start, end = min(x.span[0] for x in cluster.values()), max(x.span[1] for x in cluster.values())
        start -= start % TMA_ALIGNMENT  # so that each copy is as aligned as its array
        blocks.append(block := device.receive(start, end - start, stream))
        for name, view in cluster.items():
            copies[name] = view._replace(address=block.address + view.address - start, device=device.ordinal)
    return copies, blocks


def download(device: Device, view: View, stream: int) -> Any:
    start, end = view.span
    host = np.empty(end - start, np.uint8)
    device.copy(host.ctypes.data, start, host.size, stream)
    device.synchronize(stream)
    if not host.size:
        return np.empty(view.shape, view.dtype)
    array = np.ndarray(view.shape, view.dtype, host, view.address - start, view.strides)
    return array if array.flags.forc else array.copy()
