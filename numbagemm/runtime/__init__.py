"""Arrays in and out, streams, compiling and caching, and launches through the driver."""
