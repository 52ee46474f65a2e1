"""Plait compiles NumPy functions into fused OpenCL kernels."""
