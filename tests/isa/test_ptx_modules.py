"""Every routine in `ptx/`, inlined into an ordinary Numba kernel and given to ptxas."""

import itertools
import re

import numpy as np
import pytest
from cuda.core import Linker, LinkerOptions, ObjectCode
from numba import cuda

from numbagemm import isa
from numbagemm.isa import linker
from numbagemm.jit import registers

CONSTANTS = {
    "type": ["f16", "bf16"],
    "pending": [0, 1],
    "count": [168],
    "threads": [256],
    "format": ["e4m3", "e5m2"],
    "types": ["s32.s8.s8.s32", "f32.e4m3.e5m2.f32"],
    "space": ["global", "shared"],
    "form": ["v4.b32"],
    "how": ["", ".trans"],
    "otherwise": ["it_is_wrong"],
}
OWN_CONSTANTS = {
    "ldmatrix": {"count": [4]},
    "cp_async": {"size": [4, 8, 16], "cache": ["ca"]},
    "wgmma": {"shape": ["n8k8.f32.tf32.tf32", "n8k32.f32.e4m3.e5m2"], "flags": [", 1, 1"]},
    "dmma": {"k": [4, 8, 16]},
    "tcgen05": {"columns": [32, 512], "blocks": [2], "kind": ["f16", "tf32", "f8f6f4", "i8"], "repeats": [1]},
}
MODULES = {path.stem: path.read_text() for path in sorted(linker.PTX_DIRECTORY.glob("*.ptx"))}
ROUTINES = [(module, routine) for module, source in MODULES.items() for routine in linker.parse(source)]


def ptx_of(kernel, cc=(9, 0, "a")):
    return cuda.compile_ptx(kernel, (cuda.int64[::1],), cc=cc, launch_bounds=(384, 1))[0]


def assemble(ptx, arch):
    return Linker(ObjectCode.from_ptx(ptx.encode()), options=LinkerOptions(arch=arch, no_cache=True)).link("cubin").code


def instances(module, routine):
    """The routine's arguments in source form, for each sample of its constants."""
    names = [parameter.name for parameter in routine.parameters if parameter.constant]
    samples = CONSTANTS | OWN_CONSTANTS.get(module, {})
    for values in itertools.product(*(samples[name] for name in names)):
        constants = dict(zip(names, values, strict=True))
        counts = {"a": constants["k"] // 2, "b": constants["k"] // 4} if "k" in constants else {}
        yield ", ".join(
            f"{p.name}={constants[p.name]!r}"
            if p.constant
            else f"registers({counts.get(p.name, 4)}, np.{p.dtype or 'uint32'})"
            if p.array
            else f"np.{p.dtype}(x[{i}])"
            for i, p in enumerate(routine.parameters)
        )


@pytest.mark.parametrize(("module", "routine"), ROUTINES, ids=[f"{module}.{r.name}" for module, r in ROUTINES])
def test_every_routine_assembles_for_its_modules_target(module, routine):
    major, minor, suffix = re.search(r"\.target sm_(\d+)(\d)(a?)", MODULES[module]).groups()
    targets = ", ".join(["x[0]"] * len(routine.results)) or "_"
    calls = [f"    {targets} = function({arguments})" for arguments in instances(module, routine)]
    scope = {"function": getattr(getattr(isa, module), routine.name), "registers": registers, "np": np}
    exec("\n".join(["def kernel(x):", *calls]), scope)
    ptx = ptx_of(scope["kernel"], (int(major), int(minor), suffix))
    assert ptx.count("begin inline asm") == len(calls) and ".func" not in ptx
    assert assemble(ptx, f"sm_{major}{minor}{suffix}").startswith(b"\x7fELF")
    assert routine.comment


SUM_AND_PRODUCT = linker.parse("""
// Operands that share their names with parts of opcodes.
.func (.reg .s32 add, .reg .s32 lo) both(.reg .s32 s32, .reg .s32 mul, .const shift)
{
    add.s32 add, s32, mul;  // a comment, with s32 in it
    mul.lo.s32 lo, s32, ${shift};
}
""")[0]
both = SUM_AND_PRODUCT.link()


def test_only_whole_operands_are_renamed():
    spelling = {"add": "$0", "lo": "$1", "s32": "$2", "mul": "$3", "shift": "7"}
    assert SUM_AND_PRODUCT.render(spelling) == "{ add.s32 $0, $2, $3; mul.lo.s32 $1, $2, 7; }"


def test_several_results_are_a_tuple():
    def kernel(x):
        x[0], x[1] = both(x[0], x[1], 7)

    assert assemble(ptx_of(kernel), "sm_90a").startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("kernel", "complaint"),
    [
        (lambda x: both(1.5, 2, 7), "`s32` must be int32, not float64"),
        (lambda x: both(1, 2, x[0]), "`shift` must be a compile-time constant"),
        (lambda x: isa.wgmma.wait(x, 0), r"`d` must be registers\(count, type\)"),
    ],
)
def test_a_wrong_argument_is_a_compile_time_error(kernel, complaint):
    with pytest.raises(Exception, match=complaint):
        ptx_of(kernel)


@pytest.mark.parametrize("source", [".func f(.param .b32 x)\n{\n}", ".func f() { }"])
def test_a_malformed_routine_is_refused(source):
    with pytest.raises(ValueError, match=r"cannot read|malformed"):
        linker.parse(source)
