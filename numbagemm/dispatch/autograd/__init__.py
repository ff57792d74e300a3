"""Records calls in PyTorch's autograd. A plain call imports this package only if a tensor requires a gradient."""
