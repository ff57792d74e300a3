from pathlib import Path

from support import without_gpu


def test_simt_is_right_in_numbas_simulator():
    """The simulator is chosen when Numba is imported, so it needs a process of its own."""
    run = without_gpu(
        "-m", "pytest", "-q", "--wide", str(Path(__file__).with_name("simulated")), NUMBA_ENABLE_CUDASIM="1"
    )
    assert run.returncode == 0 and "skipped" not in run.stdout, run.stdout + run.stderr
