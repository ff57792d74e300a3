import os
import subprocess
import sys
from pathlib import Path


def test_simt_is_right_in_numbas_simulator():
    """The simulator is chosen when Numba is imported, so it needs a process of its own."""
    command = [sys.executable, "-m", "pytest", "-q", str(Path(__file__).with_name("simulated"))]
    run = subprocess.run(command, env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}, capture_output=True, text=True)
    assert run.returncode == 0 and "skipped" not in run.stdout, run.stdout + run.stderr
