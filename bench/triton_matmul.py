"""Fills Triton's cache with every variant of the Triton rival that the suites time. Needs no GPU.

python bench/triton_matmul.py
"""

from common.triton_rival import precompile

if __name__ == "__main__":
    precompile()
