"""The Chip of a GPU: from the driver, or from its name if it is not in this machine."""

import re
from typing import Any, NamedTuple

from cuda.core import Device

from ..core.chip import Chip
from ..core.designs import DESIGNS, HOPPER, Memory, design_of
from . import compiler, trials, winners

OLDEST_CAPABILITY = (7, 5)


class Model(NamedTuple):
    capability: tuple[int, int]
    sm_count: int
    bandwidth: int  # peak bytes in a nanosecond
    l2_mebibytes: int = 0

    @property
    def memory(self) -> Memory:
        return design_of(self.capability).memory._replace(bandwidth=self.bandwidth, l2_mebibytes=self.l2_mebibytes)


MODELS = {
    "GTX 1650": Model((7, 5), 14, 128),
    "GTX 1660": Model((7, 5), 22, 192),
    "GTX 1660 Super": Model((7, 5), 22, 336),
    "GTX 1660 Ti": Model((7, 5), 24, 288),
    "T4": Model((7, 5), 40, 320),
    "A100": Model((8, 0), 108, 1555),
    "A100 80GB": Model((8, 0), 108, 2039),
    "A100 80GB PCIe": Model((8, 0), 108, 1935),
    "A10": Model((8, 6), 72, 600),
    "A10G": Model((8, 6), 80, 600),
    "A40": Model((8, 6), 84, 696),
    "RTX 3090": Model((8, 6), 82, 936),
    "L4": Model((8, 9), 58, 300),
    "L40": Model((8, 9), 142, 864),
    "L40S": Model((8, 9), 142, 864),
    "RTX 4090": Model((8, 9), 128, 1008),
    "H20": Model((9, 0), 78, 4023, 60),
    "H100": Model((9, 0), 132, 3352, 50),
    "H100 PCIe": Model((9, 0), 114, 2039, 50),
    "H200": Model((9, 0), 132, 4814, 60),
    "GH200": Model((9, 0), 132, 4023, 60),
    "B200": Model((10, 0), 148, 7672),
    "B300": Model((10, 3), 148, 7672),
    "RTX 5090": Model((12, 0), 170, 1792),
}


def chip_of(ordinal: int) -> Chip:
    described = Device(ordinal)  # which makes no context
    name, (major, minor), properties = described.name, described.compute_capability, described.properties
    chip = Chip(name, (major, minor), properties.multiprocessor_count)
    if chip.capability < OLDEST_CAPABILITY:
        raise RuntimeError(f"{name} is {chip.arch}, and numbagemm needs a GPU of sm_75 or later")
    # Two transfers a cycle, from kHz and bits. A chip that shares the host's memory does not report that so.
    bandwidth = round(2 * properties.memory_clock_rate * properties.global_memory_bus_width / 8e6)
    if properties.integrated or not bandwidth:
        bandwidth = chip.bandwidth
    l2_mebibytes = properties.l2_cache_size // 2**20 if chip.capability == HOPPER else 0
    memory = Memory(properties.max_shared_memory_per_block_optin // 1024, bandwidth, l2_mebibytes)
    return _recalled(chip._replace(memory=memory))


def chip_named(gpu: Any) -> Chip:
    """`gpu` is a model, or an architecture and its SMs. Stored tuning and trials go by the driver's full name."""
    if model := _model(str(gpu)):
        return _recalled(Chip(gpu, model.capability, model.sm_count, memory=model.memory))
    found = re.fullmatch(r"sm_(\d+)(\d)a?:([1-9]\d*)", str(gpu))
    if not found or (capability := (int(found[1]), int(found[2]))) < OLDEST_CAPABILITY:
        raise ValueError(
            f"gpu={gpu!r} is unknown; pass an architecture from sm_75 on and the number of SMs, like 'sm_90a:132', "
            f"or one of {', '.join(MODELS)}"
        )
    return _recalled(Chip(gpu, capability, int(found[3])))


def chip_stored(name: str, capability: tuple[int, int], sm_count: int, runs_ptx: bool) -> Chip:
    """The chip of a pickled plan, which keeps no more of it than this."""
    memory = model.memory if (model := _model(name)) else design_of(capability).memory
    if capability not in DESIGNS:  # its driver may have given the plan's Config more room than the table would
        memory = memory._replace(shared_kibibytes=max(x.memory.shared_kibibytes for x in DESIGNS.values()))
    return compiler.within_reach(Chip(name, capability, sm_count, runs_ptx, memory=memory))


def _model(name: str) -> Model | None:
    return MODELS.get(max((model for model in MODELS if _words(model) <= _words(name)), key=len, default=""))


def _recalled(chip: Chip) -> Chip:
    return winners.recalled(trials.recalled(compiler.within_reach(chip)))


def _words(name: str) -> set[str]:
    return set(re.split(r"[\s-]+", name.lower()))
