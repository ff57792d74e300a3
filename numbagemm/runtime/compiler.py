"""From a launch to PTX or machine code, with no GPU."""

import functools
from typing import Any, Literal

from cuda.core import Linker, LinkerOptions, ObjectCode, Program, ProgramOptions

from ..jit.bridge import Opaque, PointerTo, compile_kernel
from ..jit.functions import specialise
from ..launch import Launch, Mapped, Pointer, map_arguments
from ..problem import Chip
from . import cache

Target = Literal["ptx", "cubin"]
TENSOR_MAP = Opaque(size=128, alignment=64)


def entry_name(program: Any) -> str:
    return f"numbagemm_{type(program).__module__.rpartition('.')[2]}"


def compiled(launch: Launch, chip: Chip, target: Target) -> bytes:
    """From the disk cache if it is there."""
    key = repr((launch.program, _parameters(launch), chip.arch, target))
    return cache.fetch(key, lambda: link(launch, chip, target)[0])


def link(launch: Launch, chip: Chip, target: Target) -> tuple[bytes, str]:
    """The code, and what the linker and ptxas had to say.

    The cubin too is linked from IR. Given PTX, the linker compiles it as one unit among others,
    and ptxas then ignores `setmaxnreg`.
    """
    options = LinkerOptions(
        arch=chip.arch,
        link_time_optimization=True,
        ptx=target == "ptx",
        kernels_used=[entry_name(launch.program)],
        verbose=True,
        no_cache=True,
    )
    linker = Linker(*_objects(launch.program, _parameters(launch), chip), options=options)
    code = bytes(linker.link(target).code)
    return code.rstrip(b"\0") if target == "ptx" else code, linker.get_info_log()


def _parameters(launch: Launch) -> Any:
    def parameter(argument: Any) -> Any:
        if isinstance(argument, Mapped):
            return TENSOR_MAP
        return PointerTo(argument.dtype) if isinstance(argument, Pointer) else argument.dtype

    return map_arguments(parameter, launch.arguments)


@functools.lru_cache(maxsize=32)
def _objects(program: Any, parameters: Any, chip: Chip) -> tuple[ObjectCode, ObjectCode]:
    cc = (*chip.capability, "a" if chip.arch.endswith("a") else "")
    body, entry = compile_kernel(entry_name(program), specialise(program.main.python), parameters, program.threads, cc)
    options = ProgramOptions(arch=chip.arch, link_time_optimization=True)
    return Program(entry, "nvvm", options).compile("ltoir"), ObjectCode.from_ltoir(body)
