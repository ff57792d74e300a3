"""What the kernels on `mma.sync` share. They are built from the public `tiles`."""
