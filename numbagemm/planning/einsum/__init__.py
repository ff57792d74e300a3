"""Plans `einsum`: `equations` reads the subscripts, `network` orders the contractions, and `ways` makes each one."""
