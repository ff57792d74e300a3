"""From array layouts to a Problem, and from that to a kernel. Needs no GPU and compiles nothing."""
