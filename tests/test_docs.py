import re
import runpy
from pathlib import Path

import pytest


def run_example(page, folder, without=""):
    text = (Path(__file__).parents[1] / page).read_text(encoding="utf-8")
    script = folder / "example.py"
    script.write_text("\n".join(re.findall(r"(?s)```python\n(.*?)```", text)).replace(without, ""), encoding="utf-8")
    runpy.run_path(str(script))


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        pytest.param("README.md", r"\(2048, 6144\)\n\w+ on ", marks=pytest.mark.gpu),
        pytest.param("docs/usage.md", "Config", marks=pytest.mark.gpu),
        ("docs/emulator.md", r"wgmma 128.0\n\[63. 62. 61.\]"),
    ],
)
def test_the_example_runs(page, printed, tmp_path, capsys):
    run_example(page, tmp_path)
    assert re.search(printed, capsys.readouterr().out)


def test_the_emulators_example_races_without_its_barrier(tmp_path):
    with pytest.raises(RuntimeError, match=r"(?s)read before it arrived: .*example\.py:10\).*example\.py:12\)"):
        run_example("docs/emulator.md", tmp_path, without="cuda.syncthreads()")
