"""From accumulators to the result: the fused operations, and the stores."""
