"""Device functions through Numba's extension API, and all their uses of llvmlite, so a port changes little else."""

import numpy as np
from numba.cuda.core import config

# numba-cuda overloads this alias on its first compile, and NumPy 2.5 removed it.
vars(np).setdefault("row_stack", np.vstack)

SIMULATING = bool(config.ENABLE_CUDASIM)
