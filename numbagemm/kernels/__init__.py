"""One module a kernel. Each has a frozen `Config`, and the functions that `planning` expects."""
