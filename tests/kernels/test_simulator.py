from pathlib import Path

from support import GPU, without_gpu


def test_simt_is_right_in_numbas_simulator(pytestconfig):
    """The simulator is chosen when Numba is imported, so it needs a process of its own."""
    wide = ["--wide"] * (bool(GPU) or pytestconfig.getoption("wide"))
    run = without_gpu("-m", "pytest", "-q", *wide, str(Path(__file__).with_name("simulated")), NUMBA_ENABLE_CUDASIM="1")
    assert run.returncode == 0 and " passed" in run.stdout, run.stdout + run.stderr
