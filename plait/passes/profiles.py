"""The tuning numbers of each kind of target, and the cost model that they feed."""

from dataclasses import dataclass, replace
from functools import cache

from plait.ir.options import GroupLimits
from plait.ir.target import Target

REGISTER_FILE = 64 * 1024
"""32-bit words in one unit of a GPU."""
SECTOR = 32
"""The fewest bytes that a GPU moves to or from memory."""


@dataclass(frozen=True)
class Profile:
    """Rates are for one compute unit. They need only be right to within a factor of two."""

    target: Target
    limits: GroupLimits
    launch: float
    """Seconds that one more kernel costs."""
    bandwidth: float
    """Bytes a second from memory, with every unit busy."""
    lone_bandwidth: float
    """Bytes a second for a work-group that has the device to itself."""
    rate: float
    """float32 instructions a second, counting each lane."""
    row_bytes: int
    """The longest row that stays in registers (GPU) or cache (CPU) from one pass over it to the next."""
    registers: int
    """Values that a work-item can hold without harm: vectors on a CPU, 32-bit words on a GPU."""
    group_size: int
    occupancy: int
    """Work-groups for each unit that keep it busy."""
    unroll: int = 4
    """Vectors that a work-item takes at once in a short loop body."""
    in_flight: int = 32
    """Bytes that each work-item of a GPU should be waiting for."""
    row_share: int = 64
    """Bytes of a row for each work-item of the team that reduces it."""
    span_bytes: int = 4096
    """The longest row whose columns one work-group can accumulate."""
    halo: int = 32
    """The widest window of a stencil's stage, in float32 elements."""
    stencil_lines: int = 24
    """Lines that the stages of a stencil may keep in all."""
    line_bytes: int = 96 * 1024
    """The cache that a CPU keeps those lines in."""
    cache_bytes: int = 24 << 20
    """A CPU kernel that moves more than this finds nothing left in cache, and leaves nothing there."""
    stage_cost: int = 2
    """Instructions that it takes to keep a value as a stage and read it back."""
    panel_bytes: int = 96 * 1024
    """Room for a product's operands: a CPU's cache, or the local memory that tensor cores may use."""
    panels: int = 2
    """Panels of 256 bytes that a CPU packs side by side."""
    stages: int = 8
    """The most tiles of each operand that are on their way to tensor cores."""
    latency: float = 0.43e-6
    """Seconds that a work-group waits for a tile."""
    choice: int = 0
    """Which of a product's schedules to take, counting from the one that the cost model prefers."""

    def moving(self, nbytes: float) -> float:
        return nbytes / (self.bandwidth * self.target.compute_units)

    def computing(self, instructions: float) -> float:
        return instructions / (self.rate * self.target.compute_units)

    def moving_with(self, groups: float, nbytes: float) -> float:
        """Seconds to move `nbytes` with only so many work-groups."""
        return max(self.moving(nbytes), nbytes / (self.lone_bandwidth * max(groups, 1)))

    def holds_columns(self, length: int) -> bool:
        """Whether a work-group's registers have room for columns of this length, one sector wide."""
        return not self.target.is_cpu and length * SECTOR <= 2 * self.row_bytes * self.registers // 128

    @property
    def busy(self) -> int:
        """Work-groups that fill the device."""
        return self.occupancy * self.target.compute_units


@cache
def profile_of(target: Target) -> Profile:
    if target.is_cpu:
        # From stream, launch and FMA loops on Zen 3 and Zen 5 cores, under Intel's runtime.
        return Profile(
            target,
            GroupLimits(2048, 32),
            launch=3e-6,
            bandwidth=15e9,
            lone_bandwidth=20e9,
            rate=1.5e9 * target.vector_bytes,
            row_bytes=128 * 1024,
            registers=32 if target.vector_bytes == 64 else 16,
            group_size=1,
            occupancy=8,
            panels=max(target.vector_bytes // 32, 1),
            stencil_lines=48,
            stage_cost=4,
        )
    # From copies, launches and FMA loops on an H100.
    nvidia = Profile(
        target,
        GroupLimits(2048, 32),
        launch=6e-6,
        bandwidth=23e9,
        lone_bandwidth=60e9,
        rate=200e9,
        row_bytes=min(target.max_work_group, 1024) * 64,
        registers=128,
        group_size=min(256, target.max_work_group),
        occupancy=8,
        span_bytes=16 * 1024,
        # A static local array may be far larger than the driver reports.
        panel_bytes=(222 if target.tensor_cores == "wgmma" else 96) * 1024,
    )
    # No other GPU has been measured, so those get the Compute Library's limits and half the registers.
    return (
        nvidia
        if target.ptx or target.tensor_cores
        else replace(nvidia, limits=GroupLimits(), registers=64, stencil_lines=12)
    )
