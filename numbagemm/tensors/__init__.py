"""How kernels address, decode and encode the elements of arrays."""
