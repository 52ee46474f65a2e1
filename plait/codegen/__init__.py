"""Groups to a Program: each schedule rendered through loopy as OpenCL C."""
