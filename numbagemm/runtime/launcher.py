"""One launch at a time, for a call that does more than launch: each launch has a script of its own."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..core.launch import Launch
from ..core.views import View
from . import drivers, host_code
from .device import Device
from .script import Script


class Kernel:
    def __init__(self, device: Device, launch: Launch) -> None:
        self._device, self.launch, self._function = device, launch, device.function(launch)
        self._scripts: dict[Any, bytearray] = {}

    @property
    def registers(self) -> int:
        return self._device.registers(self.launch)

    def bind(self, views: Mapping[str, View], scalars: Mapping[str, Any], stream: int) -> "Bound":
        numbers = {name: number.dtype for name, number in scalars.items()}
        script = self._scripts.get(key := (*views, *numbers.items()))
        if script is None:
            writer = Script(self._device, views, numbers)
            writer.launch(self.launch, self._function)
            script = writer.ended().data
            if not self._device.checks_bounds:  # which would make the script depend on the views
                self._scripts[key] = script
        return Bound(script, stream, b"".join(scalars.values()), [int(x.address) for x in views.values()], self)


class Bound(NamedTuple):
    script: bytearray
    stream: int
    numbers: bytes
    addresses: list[int]
    kernel: Kernel  # which keeps the script's function alive

    def run(self) -> None:
        if status := host_code.functions().launch(*self[:4]):
            drivers.raise_for(status)
