"""Stops an import that would fail obscurely, after PyTorch 2.10 has taken `cuda-bindings` back to CUDA 12."""

from importlib import metadata

if (found := next(iter(metadata.distributions(name="cuda-bindings")), None)) and found.version.startswith("12."):
    raise ImportError(
        f"numbagemm needs cuda-bindings 13, and {found.version} is installed, as after an install of PyTorch; "
        'run `pip install "cuda-bindings>=13.1,<14"`'
    )
