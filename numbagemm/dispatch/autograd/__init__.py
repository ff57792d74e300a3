"""What PyTorch's autograd is told of a call. Nothing imports this until a tensor requires a gradient."""
