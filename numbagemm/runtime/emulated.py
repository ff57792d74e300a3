"""The emulator as a device. It gets the PTX and the bytes of arguments that a GPU would."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import emulator
from ..core.chip import Chip
from ..core.launch import Launch
from ..core.notices import progress, warn_once
from . import compiler, emulated_driver
from .cpu import Cpu
from .device import Function, require_shared
from .launcher import Kernel
from .operators import Operators

ARCHITECTURES = {
    "sm_75": (7, 5),
    "sm_80": (8, 0),
    "sm_86": (8, 6),
    "sm_89": (8, 9),
    "sm_90a": (9, 0),
    "sm_100a": (10, 0),
    "sm_120": (12, 0),
}
DEFAULT_ARCHITECTURE = "sm_90a"
SM_COUNT = 4  # so few that a persistent block has several tiles of a small product

_program = functools.lru_cache(maxsize=32)(emulator.load)


class EmulatedArray(Operators, np.ndarray):
    """What `to_device` gives inside `emulate`: a NumPy array that calls treat as they would one on a GPU."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """NumPy's own arithmetic on it, which is all but `@`, gives plain arrays and numbers."""
        return array[()] if return_scalar else array


class Emulated(Cpu):
    largest_cube = 1024
    way_out = "use a GPU"
    target, driver, checks_bounds = "ptx", emulated_driver.DRIVER, True

    def __init__(self, arch: str, seed: int | None = None) -> None:
        self.chip, self.seed = Chip(f"an emulated {arch}", ARCHITECTURES[arch], SM_COUNT), seed

    def load(self, launch: Launch) -> Kernel:
        return Kernel(self, launch)

    def function(self, launch: Launch) -> Function:
        ptx = compiler.compiled(launch, self.chip, "ptx").decode()
        return emulated_driver.function(functools.partial(self.run, ptx, joins=launch.joins))

    def registers(self, launch: Launch) -> int:
        return compiler.registers(launch, self.chip)

    def upload(self, array: Any) -> Any:
        return array.copy("K").view(EmulatedArray)

    def run(
        self,
        ptx: str,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        arguments: bytes,
        arrays: Sequence[np.ndarray],
        shared_bytes: int,
        joins: bool = False,
        **options: Any,
    ) -> None:
        program = _program(ptx)
        require_shared(shared_bytes, sum(variable.size for variable in program.static_shared), self.chip)
        with progress("emulating") as show:
            options |= {"shared_bytes": shared_bytes, "seed": self.seed, "progress": show}
            if joins:  # all that it reads is ready, so it need not wait
                options["pdl"] = False
            emulator.launch(program, grid, block, arguments, arrays, **options)


class StandIn(Emulated):
    """Runs in place of a GPU that is missing, and says so the first time."""

    reaches_host = False  # so that a plan takes the same arrays as it would there

    def __init__(self, reason: str) -> None:
        super().__init__(DEFAULT_ARCHITECTURE)
        self.reason, self.way_out = reason, f"use a GPU ({reason})"

    def announce(self) -> None:
        warn_once(f"products will run slowly, on {self.chip.name} on the CPU: {self.reason}")
