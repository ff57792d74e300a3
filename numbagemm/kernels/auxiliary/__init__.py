"""The kernels that multiply nothing: they copy, convert, reduce and quantize."""
