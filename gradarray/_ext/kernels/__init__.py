"""Loops that run without the GIL, one file for each family. See `load_kernels`."""
