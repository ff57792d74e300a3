"""The kernels that only `einsum` needs. Each takes tensors of any rank, whose sizes and strides it gets as it runs."""
