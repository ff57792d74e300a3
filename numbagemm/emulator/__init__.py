"""A strict interpreter of PTX on the CPU. It is written from the PTX manual, and knows nothing of our kernels.

`load` turns text into a Program, whose instructions `launch` runs with NumPy on many threads at once.
"""

from .faults import Fault
from .instructions.tma import tensor_map, with_address
from .loader import load
from .program import Program
from .scheduler import launch

__all__ = ["Fault", "Program", "launch", "load", "tensor_map", "with_address"]
