"""What the compilers make of each kernel. None of it needs a GPU."""

import re
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from numba import cuda
from support import (
    B200,
    BF16,
    E4M3,
    F16,
    F32,
    F64,
    H100,
    LAYOUTS,
    cuda_tool,
    operands,
    pinned,
    problem_of,
    some,
    splits_k,
)
from tcgen05_cases import IN_PIECES

from numbagemm.core import dtypes, packages
from numbagemm.core.chip import Chip
from numbagemm.core.problem import EpilogueSpec
from numbagemm.core.views import dense
from numbagemm.jit import device, unroll
from numbagemm.kernels import fp64, register_tile, simt, sm75, sm80, sm90, sm100
from numbagemm.planning.shapes import Fused
from numbagemm.runtime import compiler


def sass_of(cubin, folder):
    (path := folder / "kernel.cubin").write_bytes(cubin)
    return subprocess.check_output([cuda_tool("nvdisasm"), path], text=True)


def variants():
    """Every Config, with the layouts in turn; then each store and epilogue on the largest tile."""
    for i, config in enumerate(sm90.CONFIGS):
        yield config, LAYOUTS[(i + 1) % 4], BF16, BF16, 64, False
    for config in sm90.HYBRID, *sm90.PING_PONG_CONFIGS, *sm90.SWAPPED_CONFIGS:
        yield config, "NT", BF16, BF16, 64, False
    yield sm90.Config(128, 128, 1), "NT", F16, F16, 64, False
    for out_dtype in F16, F32:
        yield sm90.CONFIGS[0], "NT", F16, out_dtype, 64, True
        yield sm90.CONFIGS[2], "NT", F16, out_dtype, 64, True
        yield sm90.CONFIGS[0], "NT", F16, out_dtype, 63, out_dtype == F16


@pytest.mark.parametrize(("config", "layout", "dtype", "out_dtype", "n", "with_c"), some(variants(), 1, 2), ids=str)
def test_wgmma_has_no_spill_call_or_serialised_product(config, layout, dtype, out_dtype, n, with_c, tmp_path):
    a, b, out = operands(63, n, 64, dtype, out_dtype, layout)
    launch = pinned(problem_of(a, b, out, out if with_c else None), config, H100).launch
    cubin, log = compiler.link(launch, H100, "cubin")
    sass = sass_of(cubin, tmp_path)
    assert " 0 bytes stack frame, 0 bytes spill stores" in log and "Performance Loss" not in log
    assert not re.search(r"\b(CALL|LDL|STL)\b", sass)
    products = re.findall(rf"HGMMA\.64x{config.tile_n}x16\.F32.*", sass)
    group = 4 * (config.tile_m // 64 if config.ping_pong else 1)
    assert products and sum("gsb0" in product for product in products) * group == len(products)  # a wait for each
    assert ("USETMAXREG" in sass, "MULTICAST" in sass) == (config.warps > 4, config.cluster != (1, 1))
    assert with_c or not re.search(r"\b(LDG|FMUL|FFMA|REDG|ATOMG)\b", sass)  # an epilogue that is unused costs nothing
    assert "UTMALDG" in sass and ("UTMASTG" in sass) == (n == 64)
    assert launch.shared_bytes <= 227 * 1024


@pytest.mark.parametrize("config", some(sm90.SPLIT_CONFIGS, 0), ids=str)
def test_a_split_along_k_fits_the_registers(config):
    choice = pinned(problem_of(*operands(64, 64, 4096, layout="NT")), config)
    assert splits_k(choice)
    for each in choice.launches.launches:
        _, log = compiler.link(each, H100, "cubin")
        assert " 0 bytes stack frame, 0 bytes spill stores" in log and "Performance Loss" not in log


@pytest.mark.parametrize(
    ("dtype", "terms"),
    [
        (E4M3, Fused(scale_a=dense((256, 2), F32), scale_b=dense((2, 2), F32))),
        (BF16, Fused(bias=dense((256,), BF16), epilogue=EpilogueSpec("gelu_tanh"))),
    ],
    ids=["block scales", "bias and gelu"],
)
def test_what_is_fused_into_wgmma_fits_its_registers(dtype, terms):
    problem = problem_of(*operands(256, 256, 256, dtype, BF16, "NT"), terms=terms)
    _, log = compiler.link(pinned(problem, sm90.CONFIGS[0], H100).launch, H100, "cubin")
    assert " 0 bytes stack frame, 0 bytes spill stores" in log and "Performance Loss" not in log


TCGEN05_CONFIGS = *sm100.CONFIGS, *sm100.NARROW_CONFIGS[:2]


@pytest.mark.parametrize(
    ("index", "layout", "dtype", "minor"),
    some(
        [
            (0, "NT", E4M3, 0),
            (1, "NN", BF16, 3),
            *((i, LAYOUTS[i % 4], BF16, 0) for i in range(2, len(TCGEN05_CONFIGS))),
        ],
        0,
        1,
    ),
    ids=str,
)
def test_tcgen05_has_its_instructions_and_no_spill_or_call(index, layout, dtype, minor, tmp_path):
    if minor and packages.CUDA == 12:
        pytest.skip("needs CUDA 13")
    config, chip = TCGEN05_CONFIGS[index], B200._replace(capability=(10, minor))
    launch = pinned(problem_of(*operands(64, 64, 64, dtype, BF16, layout)), config, chip).launch
    cubin, log = compiler.link(launch, chip, "cubin")
    sass = sass_of(cubin, tmp_path)
    assert " 0 bytes stack frame, 0 bytes spill stores" in log and chip.arch in log
    # ptxas ends every tcgen05.dealloc with two calls of traps, for a bad address.
    assert not re.search(r"\b(CALL(?!.*guardrail_trap)|LDL|STL)\b", sass)
    product = ("UTCQMMA" if dtype == E4M3 else "UTCHMMA") + (".2CTA " if config.blocks == 2 else " ")
    assert all(name in sass for name in (product, "UTCBAR", "LDTM.16dp256bit", "UTCATOMSWS", "UTMALDG", "UTMASTG"))
    assert launch.shared_bytes <= chip.shared_bytes


@pytest.mark.parametrize(
    ("config", "dtype", "fast", "minor"),
    some(
        [
            (sm100.CONFIGS[2], F32, False, 3),
            *((config, dtype, False, 0) for config in IN_PIECES for dtype in (F32, dtypes.COMPLEX64)),
            *((config, F32, True, 3) for config in (*sm100.CONFIGS[:2], *sm100.SWAPPED_CONFIGS)),
            *((config, dtypes.INT8, False, 0) for config in (*sm100.CONFIGS[:2], *sm100.SWAPPED_CONFIGS)),
            (sm100.CONFIGS[1], dtypes.COMPLEX64, True, 0),
        ],
        0,
    ),
    ids=str,
)
def test_tcgen05_has_no_spill_in_int8_or_float32(config, dtype, fast, minor, tmp_path):
    chip, whole = B200._replace(capability=(10, minor)), dtype == dtypes.INT8
    problem = problem_of(*operands(528, 528, 128, dtype, dtypes.INT32 if whole else dtype), terms=Fused(fast=fast))
    cubin, log = compiler.link(launch := pinned(problem, config, chip).launch, chip, "cubin")
    sass = sass_of(cubin, tmp_path)
    assert " 0 bytes stack frame, 0 bytes spill stores" in log and launch.shared_bytes <= chip.shared_bytes
    assert ("UTCIMMA" if whole else "UTCHMMA") + (".2CTA " if config.blocks == 2 else " ") in sass
    if problem.needs_pieces:  # a block that starts with fewer registers would wait for ever for those that it trades
        assert "Used 168 registers" in log and sass.count("USETMAXREG") == 2


@pytest.mark.wide
@pytest.mark.parametrize("out_dtype", [E4M3, BF16, F32], ids=str)
@pytest.mark.parametrize(("dtype", "index"), [(E4M3, 1), (dtypes.INT8, 1), (F32, 2)], ids=str)
def test_what_is_fused_into_tcgen05_fits_its_registers(dtype, index, out_dtype):
    terms = Fused(bias=dense((256,), BF16), scale_a=dense((256, 1), F32), epilogue=EpilogueSpec("gelu_tanh", amax=True))
    a, b, out = operands(256, 256, 256, dtype, out_dtype, "NT")
    _, log = compiler.link(
        pinned(problem_of(a, b, out, out, terms=terms), sm100.CONFIGS[index], B200).launch, B200, "cubin"
    )
    assert " 0 bytes stack frame, 0 bytes spill stores" in log


@pytest.mark.parametrize(
    ("capability", "dtype"),
    some([((7, 5), BF16), ((8, 0), np.complex128), ((8, 9), dtypes.FP8[0]), ((10, 0), np.int8), ((12, 0), bool)], 0),
    ids=str,
)
def test_simt_compiles_for_every_generation_with_its_sums_in_registers(capability, dtype):
    a, b, out = operands(8, 8, 8, dtype)
    chip = Chip("any", capability, 40)
    ptx, _ = compiler.link(launch := pinned(problem_of(a, b, out, out), simt.Config(), chip).launch, chip, "ptx")
    assert f".target {chip.arch}".encode() in ptx and b".local" not in ptx and b"call" not in ptx
    assert compiler.link(launch, chip, "cubin")[0].startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("kernel", "config", "capability", "layout", "instructions"),
    some(
        [
            (sm80, 0, (8, 0), "NN", {"HMMA.16816", "LDSM.16.M88.4", "LDSM.16.MT88.4", "LDGSTS.E.BYPASS"}),
            (sm80, 1, (8, 6), "TT", {"HMMA.16816", "LDSM.16.M88.4", "LDSM.16.MT88.4", "LDGSTS.E.BYPASS"}),
            (sm80, 2, (12, 0), "NT", {"HMMA.16816", "LDSM.16.M88.4", "LDGSTS.E.BYPASS"}),
            (sm75, 0, (7, 5), "NN", {"HMMA.1688", "LDSM.16.M88.4", "LDSM.16.MT88.4", "LDG.E.128", "STS.128"}),
            (register_tile, 0, (8, 0), "NT", {"HMMA.16816"}),
        ],
        0,
    ),
)
def test_kernels_of_tiles_have_no_spill_call_or_path_for_single_elements(
    kernel, config, capability, layout, instructions, tmp_path
):
    chip = Chip("any", capability, 40)
    launch = pinned(problem_of(*operands(64, 64, 64, F16, layout=layout)), kernel.CONFIGS[config], chip).launch
    cubin, log = compiler.link(launch, chip, "cubin")
    sass = sass_of(cubin, tmp_path)
    assert " 0 bytes stack frame, 0 bytes spill stores" in log and not re.search(r"\b(RET|LDL|STL|U16)\b", sass)
    assert not [instruction for instruction in instructions if instruction not in sass]


@pytest.mark.parametrize("dtype", some([F32, np.complex64]), ids=str)
def test_pieces_fit_the_registers(dtype):
    problem = problem_of(*operands(520, 520, 128, dtype))
    for kernel, chip in (sm90, H100), (sm80, Chip("A100", (8, 0), 108)), (sm80, B200):  # where each is the default
        _, log = compiler.link(pinned(problem, kernel.PIECES_CONFIGS[0], chip).launch, chip, "cubin")
        assert " 0 bytes stack frame, 0 bytes spill stores" in log and "Performance Loss" not in log


@pytest.mark.wide
def test_dmma_has_no_spill_and_moves_no_operand_between_registers(tmp_path):
    launch = pinned(problem_of(*operands(64, 64, 64, F64)), fp64.CONFIGS[0], H100).launch
    cubin, log = compiler.link(launch, H100, "cubin")
    sass = sass_of(cubin, tmp_path)
    loop = sass[sass.index("DMMA.16x8x8") : sass.rindex("DMMA.16x8x8")]
    assert " 0 bytes stack frame, 0 bytes spill stores" in log and loop.count("MOV") < loop.count("DMMA")


@pytest.mark.parametrize("kernel", [sm80, sm75, register_tile])
def test_aligned_sizes_do_not_shape_the_code(kernel):
    problems = (problem_of(*operands(*shape)) for shape in [(64, 64, 64), (1, 8, 8), (999, 4096, 72)])
    assert len({compiler.identity(pinned(each, kernel.CONFIGS[0], H100).launch) for each in problems}) == 1


@pytest.mark.parametrize("kernel", [sm90, sm100, simt])
def test_sizes_do_not_shape_the_code(kernel):
    problem = problem_of(*operands(64, 64, 64))
    problems = problem, replace(problem, m=1), replace(problem, m=9999, n=4096, k=7, batch=(1, 2, 3))
    assert len({compiler.identity(kernel.CONFIGS[0].launch(each, H100)) for each in problems}) == 1


@dataclass(frozen=True)
class Example:
    count: int

    @device
    def fill(self, x):
        for i in unroll(self.count):
            if i % 2:
                x[i] = 1000 + self.count * i
            elif self.count > 4:
                x[i] = x.no_such_attribute


def test_a_device_method_is_unrolled_and_pruned():
    fill = Example(4).fill
    ptx, _ = cuda.compile_ptx(lambda x: fill(x), (cuda.int32[::1],), cc=(7, 5))
    assert re.findall(r"\b10\d\d\b", ptx.split(".entry")[1]) == ["1004", "1012"] and "bra" not in ptx


def test_an_error_points_into_the_source_file():
    fill = Example(5).fill
    line = Path(__file__).read_text().splitlines().index("                x[i] = x.no_such_attribute") + 1
    with pytest.raises(Exception, match=rf'test_compile\.py", line {line}:'):
        cuda.compile_ptx(lambda x: fill(x), (cuda.int32[::1],), cc=(7, 5))
