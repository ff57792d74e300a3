"""The description of a chip, and that estimates and choices follow it. No GPU is needed."""

import pickle
import re
from types import SimpleNamespace

import pytest
from support import B200, BF16, C128, F16, F32, F64, H100, I8, ROOT, check, operands, pinned

import numbagemm as ng
from numbagemm.cli.info import description
from numbagemm.core.chip import Chip
from numbagemm.core.cost import byte_time, nanoseconds, slowdown
from numbagemm.core.designs import DESIGNS
from numbagemm.core.views import dense
from numbagemm.kernels import fp64, sm80
from numbagemm.kernels.sliced import occupancy
from numbagemm.planning.selection import choose
from numbagemm.planning.shapes import describe
from numbagemm.runtime import compiler, gpu_models
from numbagemm.runtime.gpu_models import MODELS, chip_named, chip_of, chip_stored

pytestmark = pytest.mark.filterwarnings("ignore:.*uses a slower kernel")


def product(m, n, k, dtype, stack=()):
    return describe(dense((*stack, m, k), dtype), dense((*stack, k, n), dtype), None, None)[0]


@pytest.fixture
def reported(monkeypatch):
    """The Chip of a GPU of which the driver says this."""

    def chip(name, capability, sm_count, shared, kilohertz, bits, integrated=False):
        properties = SimpleNamespace(
            multiprocessor_count=sm_count,
            max_shared_memory_per_block_optin=shared,
            memory_clock_rate=kilohertz,
            global_memory_bus_width=bits,
            integrated=integrated,
            l2_cache_size=50 * 2**20,
        )
        device = SimpleNamespace(name=name, compute_capability=capability, properties=properties)
        monkeypatch.setattr(gpu_models, "Device", lambda _: device)
        return chip_of(0)

    return chip


@pytest.mark.parametrize(
    "facts",
    [
        ("Tesla T4", (7, 5), 40, 65536, 5_001_000, 256),
        ("NVIDIA A100-SXM4-80GB", (8, 0), 108, 166912, 1_593_000, 5120),
        ("NVIDIA GeForce RTX 4090", (8, 9), 128, 101376, 10_501_000, 384),
        ("NVIDIA H100 80GB HBM3", (9, 0), 132, 232448, 2_619_000, 5120),
    ],
    ids=lambda facts: facts[0],
)
def test_a_card_is_the_same_from_the_driver_from_its_name_and_from_a_plan(facts, reported):
    """Or a cache that was filled ahead would hold other kernels."""
    chip = reported(*facts)
    assert chip == chip_named(chip.name) == chip_stored(*facts[:3], True) == pickle.loads(pickle.dumps(chip))
    assert chip.shared_bytes == facts[3]


def test_the_driver_overrules_the_table_unless_it_cannot_tell(reported):
    new = reported("New", (13, 0), 200, 300 * 1024, 5_000_000, 8192)
    assert (new.shared_bytes, new.bandwidth) == (300 * 1024, 10240)
    assert reported("GB10", (12, 1), 48, 101376, 8_533_000, 256, integrated=True).bandwidth == 273
    assert reported("Tesla T4", (7, 5), 40, 65536, 0, 0).bandwidth == 320


def test_a_plan_for_a_chip_that_the_table_lacks_keeps_its_large_config():
    assert pinned(product(512, 512, 512, F16), sm80.CONFIGS[0], chip_stored("New", (13, 0), 200, True)).kernel == "mma"


@pytest.mark.parametrize("gpu", ["sm_107:224", "sm_110:20"])
def test_blackwells_relatives_have_its_shared_memory(gpu):
    assert chip_named(gpu).shared_bytes == 227 * 1024


@pytest.mark.parametrize(
    ("gpu", "unit", "teraflops"),
    [
        ("T4", "half", 65),
        ("A100", "half", 312),
        ("A100", "dmma", 19.5),
        ("RTX 3090", "half", 71),
        ("RTX 4090", "half", 165),
        ("RTX 4090", "int8", 661),
        ("L40S", "half", 366),
        ("RTX 5090", "half", 210),
        ("H20", "half", 148),
        ("H100", "fp8", 1979),
        ("H200", "half", 989),
        ("B200", "half", 2250),
        ("B200", "dmma", 37),
        ("B300", "double", 1.2),
    ],
)
def test_the_rates_give_the_published_peaks(gpu, unit, teraflops):
    chip = chip_named(gpu)
    assert 2e-3 * chip.sm_count * getattr(chip.rates, unit) == pytest.approx(teraflops, rel=0.1)


def test_turing_has_tensor_cores_unless_its_name_says_otherwise():
    lacking = ["NVIDIA GeForce GTX 1660 SUPER", "NVIDIA GeForce MX450", "NVIDIA T600", "Quadro T2000 with Max-Q Design"]
    having = ["Tesla T4", "NVIDIA T4G", "Quadro RTX 4000", "NVIDIA GeForce RTX 2060"]
    assert [name for name in lacking + having if Chip(name, (7, 5), 22).rates.half] == having


def test_an_h200_is_estimated_as_an_h100():
    h200 = chip_named("H200")
    assert h200.bandwidth > H100.bandwidth and byte_time(h200) == byte_time(H100) < byte_time(chip_named("H100 PCIe"))
    assert {slowdown(h200, unit) for unit in h200.rates._fields} == {1}


@pytest.mark.parametrize(
    ("kernel", "problem", "gpu", "least"),
    [
        ("wgmma", product(8192, 8192, 8192, BF16), "H20", 3),
        ("dmma", product(4096, 4096, 4096, F64), "A100", 2),
        ("sliced", product(2048, 2048, 2048, F64), "B200", 1.5),
        ("gemv", product(8192, 1, 8192, F32), "T4", 5),  # by memory
        ("gemv", product(8192, 8, 8192, C128), "B300", 8),  # by float64
        ("stack", product(16, 16, 16, F64, (10**5,)), "B300", 3),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_estimates_follow_the_chip(kernel, problem, gpu, least):
    chip = chip_named(gpu)
    slow, fast = (nanoseconds(choose(problem, x, kernel).steps, x) for x in (chip, Chip("H100", (9, 0), chip.sm_count)))
    assert slow > least * fast


@pytest.mark.parametrize(("gpu", "pieces"), [("A100", 1), ("H100", 1), ("B300", 1), ("H20", 0), ("RTX 4090", 0)])
def test_float32_takes_pieces_where_six_products_beat_one(gpu, pieces):
    assert (choose(product(4096, 4096, 4096, F32), chip_named(gpu)).kernel != "simt") == pieces


def test_float64_takes_tensor_cores_where_they_are_fast():
    large, narrow = product(4096, 4096, 4096, F64), product(4096, 24, 4096, F64)
    assert [choose(x, chip_named("H100")).kernel for x in (large, narrow)] == ["dmma", "sliced"]
    assert [choose(x, B200).kernel for x in (large, narrow)] == ["mma", "sliced"]  # until tcgen05 has been checked
    assert [choose(x, chip_named("B300")).kernel for x in (large, narrow)] == ["mma", "simt"]
    assert choose(narrow, chip_named("H20")).kernel != "sliced" == choose(narrow, chip_named("H20"), "sliced").kernel


@pytest.mark.parametrize(
    ("gpu", "dtype", "kernel"),
    [("GTX 1660", F16, "mma_turing"), ("GTX 1660", I8, "mma_turing"), ("H20", F64, "dmma"), ("H20", C128, "dmma")],
    ids=str,
)
def test_a_card_without_tensor_cores_takes_their_kernels_only_by_name(gpu, dtype, kernel):
    chip, large = chip_named(gpu), product(2048, 2048, 2048, dtype)
    default = choose(large, chip)
    assert default.kernel == ("wgmma" if gpu == "H20" else "simt") and f"{gpu} has no" in default.why
    assert choose(product(64, 64, 64, dtype, (4096,)), chip).kernel in ("simt", "stack")
    assert choose(large, chip, kernel).kernel == kernel


def test_dmma_fits_the_registers_of_sm_100():
    _, log = compiler.link(pinned(product(64, 64, 64, F64), fp64.CONFIGS[0], B200).launch, B200, "cubin")
    assert " 0 bytes stack frame, 0 bytes spill stores" in log


@pytest.mark.parametrize("kernel", ["dmma", "sliced"])
def test_float64_is_right_on_sm_100(kernel):
    with ng.emulate("sm_100a"):
        check(*operands(37, 29, 70, F64), kernel=kernel)


def test_clusters_lie_within_the_chips_own_gpcs():
    """Of 170 SMs, eight GPCs have 16 and three have 14."""
    assert [occupancy.clusters(split, 1, chip_named("RTX 5090")) for split in (2, 4, 8)] == [85, 41, 19]


def test_info_gives_the_description():
    text = description(chip_named("RTX 4090"))
    assert all(part in text for part in ("sm_89, 128 SMs", "1008 GB/s", "99 KiB", "16-bit 165.2", "float64 1.3"))


def test_the_manual_has_the_table_and_the_models():
    page = (ROOT / "docs/gpus.md").read_text(encoding="utf-8")
    rows = re.findall(r"(?m)^\| sm_(\d+)(\d) \| [^|]+ \| (.*) \|$", page)
    listed = {(int(major), int(minor)): tuple(map(float, rest.split("|"))) for major, minor, rest in rows}
    assert listed == {capability: (x.gigahertz, *x.per_cycle, *x.memory[:2]) for capability, x in DESIGNS.items()}
    assert all(f"`{model}`" in page for model in MODELS)
