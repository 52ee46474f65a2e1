"""Derivatives, batching and control flow, as functions from graphs to graphs.

`gradients`, `custom`, `mapping` and `control` take Python functions, and run only while a trace does. `staging` turns
such a function into a closed graph. The other modules know graphs alone, and have one rule for each primitive.
"""
