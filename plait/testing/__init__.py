"""Tests a function under Plait against the same function under NumPy. docs/inspection.md describes it.

`plait.testing.strategies` needs Hypothesis, which the extra `testing` installs. The rest does not.
"""

from plait.testing.comparing import assert_same
from plait.testing.matching import assert_matches_numpy

__all__ = ["assert_matches_numpy", "assert_same"]
