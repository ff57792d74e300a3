"""Compiles a Launch to PTX or machine code, with no GPU."""

import contextlib
import functools
import json
import re
import warnings
from collections.abc import Sequence
from typing import Any, Literal

from cuda.bindings import nvrtc
from cuda.core import ObjectCode, Program, ProgramOptions

from ..core.chip import Chip
from ..core.designs import DESIGNS, HOPPER
from ..core.launch import Array, Fixed, Launch, Mapped, Pointer, map_arguments
from ..core.views import dense
from ..jit import dispatchers, traits
from ..jit.bridge import SIMULATING
from ..jit.bridge.entry import ArrayOf, Constant, Opaque, PointerTo, compile_kernel
from ..jit.functions import specialise
from ..jit.guests import Raise
from ..jit.hosted import Hosted
from ..jit.serial import COMPILING, apart
from ..jit.snapshots import Snapshot
from . import cache, nvjitlink, pickling
from .builds import Build, fetch
from .formats import TENSOR_MAP_ALIGNMENT, TENSOR_MAP_BYTES

FASTMATH = ["-ftz=1", "-prec-div=0", "-prec-sqrt=0"]
Target = Literal["ptx", "cubin"]
TENSOR_MAP = Opaque(size=TENSOR_MAP_BYTES, alignment=TENSOR_MAP_ALIGNMENT)


def entry_name(program: Any) -> str:
    return f"numbagemm_{program.name}"


def require_compiler() -> None:
    if SIMULATING:
        raise RuntimeError("Numba compiles no PTX under NUMBA_ENABLE_CUDASIM=1; unset it")


def within_reach(chip: Chip) -> Chip:
    """The chip, which if it is newer than the compilers runs the PTX of the last design before it that they know."""
    if not chip.runs_ptx or _is_known(chip.capability):
        return chip
    return chip._replace(ptx_for=next((x for x in reversed(DESIGNS) if x < chip.capability and _is_known(x)), None))


@functools.cache
def _is_known(capability: tuple[int, int]) -> bool:
    """NVRTC's list comes first: the linker of CUDA 12 takes any architecture, and may then crash on it."""
    if capability in DESIGNS and capability <= HOPPER:  # which spares most programs the loading of NVRTC
        return True
    major, minor = capability
    if 10 * major + minor not in nvrtc.nvrtcGetSupportedArchs()[1]:
        return False
    try:
        nvjitlink.link([], [f"-arch=sm_{major}{minor}"])
    except nvjitlink.LinkError:
        return False
    return True


def compiled(launch: Launch, chip: Chip, target: Target) -> bytes:
    """The launch's PTX or cubin, from the disk cache if it is there.

    In place of a cubin, a chip that is newer than the compilers gets PTX as a C string, which its driver compiles.
    """
    code = fetch([build(launch, chip, target)])[0]
    return code + b"\0" if chip.ptx_for and target == "cubin" else code


def build(launch: Launch, chip: Chip, target: Target) -> Build:
    target = "ptx" if chip.ptx_for else target
    is_auxiliary = ".auxiliary." in type(launch.program).__module__  # a copy or a reduction, which is short
    make = functools.partial(_code, launch, chip._replace(tuned=None), target)
    return Build(_key(launch, chip, target), make, launch.program.name, 0.5 if is_auxiliary else 2.0)


def _code(launch: Launch, chip: Chip, target: Target) -> bytes:
    with COMPILING:
        return link(launch, chip, target)[0]


def registers(launch: Launch, chip: Chip) -> int:
    """The number of registers that ptxas gives each thread of the launch."""
    with COMPILING:
        log = cache.fetch(_key(launch, chip, "log"), lambda: link(launch, chip, "cubin")[1].encode())
    return int(re.findall(rb"[Uu]sed (\d+) registers", log)[0])


@functools.lru_cache(maxsize=1024)
def _traits(function: Snapshot, parameters: tuple[Any, ...]) -> traits.Traits | None:
    def make() -> bytes:
        return json.dumps(apart(lambda: traits.traits(function.restore(), parameters))).encode()

    with COMPILING:
        found = json.loads(cache.fetch(repr((function, parameters)), make))
    if not found:
        pickling.UNCOMPILABLE.add(hash(function))
    return found and traits.Traits(found[0], tuple(found[1]), tuple(Raise(*each) for each in found[2]))


def traits_of(function: Snapshot, arguments: tuple[Any, ...]) -> traits.Traits | None:
    """The Traits of a user's function for these arguments of a Launch, or None if it cannot be compiled."""
    return _traits(function, _parameters(arguments))


def identity(launch: Launch) -> tuple[Any, Any, int]:
    """The parts of a launch that shape its compiled code."""
    return launch.program, _parameters(launch.arguments), launch.resident


def _key(launch: Launch, chip: Chip, product: str) -> str:
    return repr((*identity(launch), chip.arch, product))


def link(launch: Launch, chip: Chip, target: Target) -> tuple[bytes, str]:
    """The launch's PTX or cubin, and the log of the linker and ptxas.

    The cubin too is linked from IR. Given PTX, the linker compiles it as one unit among others,
    and ptxas then ignores `setmaxnreg`.
    """
    require_compiler()
    objects = apart(lambda: _objects(*identity(launch), chip))
    only = f"-kernels-used={entry_name(launch.program)}"
    if hosted := _hosted(launch.program):
        return _link_users(hosted.name, objects, chip, target, only, *FASTMATH * hosted.fastmath)
    return _link(objects, chip, target, only)


@functools.lru_cache(maxsize=64)
def users_ptx(kernel: Any, types: tuple[Any, ...], chip: Chip) -> str:
    """The PTX of a user's `@cuda.jit` kernel. Raises if the kernel does not assemble for the chip."""
    with COMPILING:
        codes = dispatchers.compile_all(kernel, types, _cc(chip))
        return _link_users(kernel.__name__, list(map(_as_object, codes)), chip, "ptx")[0].decode()


def _link_users(name: str, objects: Sequence[ObjectCode], chip: Chip, target: Target, *more: str) -> tuple[bytes, str]:
    """Link a user's kernel, with its lines. Only ptxas knows which instructions a chip has, so it always runs."""
    try:
        cubin, log = _link(objects, chip, "cubin", "-lineinfo", *more)
    except nvjitlink.LinkError as error:
        if "'wgmma." in str(error):
            raise RuntimeError(
                f"{name} uses wgmma, which only Hopper has, and {chip.name} is {chip.arch}; use `tiles.gemm`, or run "
                'it on an H100 or H200, or inside `numbagemm.emulate("sm_90a")`'
            ) from None
        raise RuntimeError(f"{name} does not assemble for {chip.arch}: {error}") from None
    for loss in dict.fromkeys(
        re.findall(r"Potential Performance Loss: (.*?)(?: (?:in|for) the function.*)?$", log, re.M)
    ):
        warnings.warn(f"{name} will be slow, as ptxas says: {loss}", RuntimeWarning, stacklevel=1)
    return (cubin, log) if target == "cubin" else _link(objects, chip, "ptx", "-lineinfo", *more)


def _link(objects: Sequence[ObjectCode], chip: Chip, target: Target, *more: str) -> tuple[bytes, str]:
    options = [f"-arch={chip.arch}", "-lto", "-verbose", "-no-cache"]
    if target == "ptx":
        options.append("-ptx")
    return nvjitlink.link(objects, [*options, *more])


def _cc(chip: Chip) -> tuple[Any, ...]:
    return *(chip.ptx_for or chip.capability), "a" if chip.arch.endswith("a") else ""


def _parameters(arguments: tuple[Any, ...]) -> Any:
    def parameter(argument: Any) -> Any:
        if isinstance(argument, Mapped):
            return TENSOR_MAP
        if isinstance(argument, Array):
            order = "C" if argument.strides == dense(argument.shape, argument.dtype).strides else "A"
            return ArrayOf(argument.dtype, len(argument.shape), order, argument.written, argument.codec)
        if isinstance(argument, Fixed):
            return Constant(argument.value.dtype, int(argument.value))
        return PointerTo(argument.dtype) if isinstance(argument, Pointer) else argument.dtype

    return map_arguments(parameter, arguments)


@functools.lru_cache(maxsize=32)
def _objects(program: Any, parameters: Any, resident: int, chip: Chip) -> list[ObjectCode]:
    main, hosted, cc = specialise(program.main.python), _hosted(program), _cc(chip)
    options = {"fastmath": hosted.fastmath, "has_lines": True} if hosted else {}
    with dispatchers.as_if_on(cc) if hosted else contextlib.nullcontext():
        codes, entry = compile_kernel(entry_name(program), main, parameters, program.threads, resident, cc, **options)
    entry_code = Program(entry, "nvvm", ProgramOptions(arch=chip.arch, link_time_optimization=True)).compile("ltoir")
    return [entry_code, *map(_as_object, codes)]


def _as_object(code: Any) -> ObjectCode:
    return code if isinstance(code, ObjectCode) else ObjectCode.from_ltoir(code)


def _hosted(program: Any) -> Hosted | None:
    """The user's kernel that a Program runs, if it does."""
    return getattr(program, "hosted", None)
