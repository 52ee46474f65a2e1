"""Plait timed beside NumPy, jax.jit and torch.compile. Run `python -m benchmarks --help`."""
