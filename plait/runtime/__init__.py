"""Program -> results: devices, memory, execution and profiling. Nothing else in Plait imports pyopencl."""
