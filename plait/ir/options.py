"""What a user can ask of the compiler."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class GroupLimits:
    """The most that one kernel may hold. Components are the computing nodes: views and constants are free."""

    max_components: int = 64
    max_outputs: int = 8

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if not isinstance(limit, int) or limit < 1:
                raise ValueError(f"{name} must be a positive integer, not {limit!r}")


@dataclass(frozen=True)
class Options:
    """How a function is compiled."""

    limits: GroupLimits | None = None
    """None takes the target's limits. Given limits are never raised."""
    fast_math: bool = False
    """Allow approximate division and elementary functions, and TF32 products."""
    float16: bool = False
    """Run wide float32 products and large stored intermediates in float16, accumulating in float32."""
    tune: int = 0
    """From 1 to 3, how hard to search for schedules on the device."""
    debug_callback: Callable[..., Any] | None = None
    """Called with the value of every node of the traced graph."""

    def __post_init__(self) -> None:
        if not isinstance(self.limits, GroupLimits | None):
            raise TypeError(f"limits must be a plait.GroupLimits or None, not {self.limits!r}")
        if self.tune not in range(4):
            raise ValueError(f"tune must be 0, 1, 2 or 3, not {self.tune!r}")
        if self.debug_callback is not None and not callable(self.debug_callback):
            raise TypeError(f"debug_callback must be callable, not {self.debug_callback!r}")
