"""The GEMM kernels, by the first architecture that runs each, and the `auxiliary` ones.

Each GEMM kernel declares itself as a `collective.interface.Kernel`, and is listed in `registry`.
"""
