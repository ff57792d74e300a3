"""The tutorials' kernels on a GPU, the first through Numba's own launch and cache."""

import itertools
import os
import re
import runpy
import subprocess
import sys

import pytest
from support import ROOT, example

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:.*(Grid size|Host array used)")]
torch = pytest.importorskip("torch")


def test_attention_agrees_with_pytorch_and_no_kernel_uses_local_memory_or_calls(tmp_path):
    names = runpy.run_path(str(example("docs/tutorial.md", tmp_path)))
    torch.manual_seed(0)
    for queries, keys, width in [(1, 1, 64), (1000, 777, 64), (256, 4096, 64), (130, 65, 40), (50, 50, 7)]:
        q, k, v = (torch.randn(3, n, width, device="cuda", dtype=torch.float16) for n in (queries, keys, keys))
        out = torch.full_like(q, torch.nan)
        names["attention"][(-(-queries // 128), 3), 128](q, k, v, out)
        attend = torch.nn.functional.scaled_dot_product_attention
        torch.testing.assert_close(out.double(), attend(q.double(), k.double(), v.double()), rtol=1e-3, atol=1e-3)
        torch.testing.assert_close(out, attend(q, k, v), rtol=2e-3, atol=2e-3)
    for name in "gemm", "mlp", "attention":
        assert set(names[name].get_local_mem_per_thread().values()) == {0}
        assert not any(re.search(r"\bcall\b|\.local", ptx) for ptx in names[name].inspect_asm().values())


def test_a_second_process_loads_the_kernels_from_numbas_cache(tmp_path):
    with (script := example("docs/tutorial.md", tmp_path)).open("a") as file:
        file.write("print([len(kernel.stats.cache_hits) for kernel in (gemm, mlp, attention)])\n")
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    first, second = (subprocess.check_output([sys.executable, script], env=environment, text=True) for _ in range(2))
    assert first.endswith("[0, 0, 0]\n") and second == "gemm: True\nmlp: True\nattention: True\n[1, 1, 1]\n"


@pytest.mark.hopper
def test_the_hopper_tutorials_kernels_agree_with_float64_at_any_size(tmp_path):
    names = runpy.run_path(str(example("docs/hopper-tutorial.md", tmp_path)))
    torch.manual_seed(0)
    for m, n, k in [(1, 1, 8), (4095, 4097, 520), (2177, 300, 64), (129, 9000, 1000), (6500, 2304, 136)]:
        a, b = (torch.randint(-2, 3, (rows, k), device="cuda").half() for rows in (m, n))
        fence = torch.full((m + 2, n + 8), torch.nan, device="cuda", dtype=torch.float16)
        names["gemm"](a, b, out := fence[1:-1, :n], grid="persistent")
        assert torch.equal(out.double(), a.double() @ b.double().T) and fence.isnan().sum() == fence.numel() - m * n
    attend = torch.nn.functional.scaled_dot_product_attention
    for (width, kernel), causal in itertools.product(names["ATTENTION"].items(), (False, True)):
        for heads, queries, keys in [(1, 1, 1), (70, 1000, 777), (3, 256, 4096), (200, 130, 65), (9, 2500, 2500)]:
            q, k, v = (
                torch.randn(n, heads, width, device="cuda").half().transpose(0, 1) for n in (queries, keys, keys)
            )
            kernel(4 * q, k, v, out := torch.full_like(q, torch.nan), causal, grid="persistent")
            exact = attend(4 * q.double(), k.double(), v.double(), is_causal=causal)
            torch.testing.assert_close(out.double(), exact, rtol=1e-3, atol=2e-3)
