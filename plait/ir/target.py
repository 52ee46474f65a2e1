"""What a device can do. A target is plain data, so kernels can be generated for a device that is not there."""

from dataclasses import dataclass

CACHE_LINE = 64
"""The bytes that a CPU moves at once."""
WARP = 32
"""Work-items that NVIDIA runs in step. Schedules for other GPUs use it as a width that suits them too."""


@dataclass(frozen=True)
class Target:
    kind: str
    """ "cpu" or "gpu": which schedules suit it."""
    compute_units: int = 16
    vector_bytes: int = 16
    """A CPU's register width, or a GPU's widest access."""
    max_work_group: int = 256
    local_bytes: int = 32 * 1024
    max_arguments: int = 120
    """How many 8-byte arguments one kernel may take."""
    float64: bool = True
    exact_divide: bool = True
    """Whether the driver offers correctly rounded float32 division and square roots."""
    fma: bool = True
    """Whether `fma` is one instruction."""
    ptx: int = 0
    """NVIDIA's compute capability, such as 90, where inline PTX works; otherwise 0."""
    tensor_cores: str = ""
    """ "mma" or "wgmma", if products may be laid out for those instructions. Without `ptx`, plain FMAs stand in."""

    @property
    def is_cpu(self) -> bool:
        return self.kind == "cpu"

    @property
    def alignment(self) -> int:
        """Kernels may assume that each buffer starts at a multiple of this, and of its element size."""
        return 1 if self.is_cpu else self.vector_bytes
