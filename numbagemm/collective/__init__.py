"""What the GEMM kernels share: tile schedulers, pipelines, mainloop parts and cluster split-K."""
