"""From array layouts to a Problem, and from that to a kernel and a Config. It needs no GPU and compiles nothing."""
