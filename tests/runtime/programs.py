"""Programs written by hand, so that the runtime is tested without the compiler."""

import numpy as np

from plait.ir.program import Buffer, Kernel, Launch, Program, Size
from plait.ir.spec import Spec
from plait.runtime import transfer
from plait.runtime.devices import find_device

ADD = Kernel(
    "add_amount",
    "__kernel void add_amount(__global const int *x, __global int *y, long amount)"
    "{ y[get_global_id(0)] = x[get_global_id(0)] + amount; }",
)


def chain(amounts, size=64, prepared=0):
    """Adds each amount in a launch of its own. The first `prepared` of them start from a constant, and run once."""
    spec, count = Spec(size, np.int32), len(amounts)
    roles = ["constant" if prepared else "array", *["auxiliary"] * (count - 1), "output"]
    if prepared:
        roles[prepared] = "prepared"
    launches = tuple(Launch(ADD, size, 1, (k, k + 1), 1, (Size(n, 8),), 8 * size) for k, n in enumerate(amounts))
    buffers = tuple(Buffer(f"b{k}", spec, role) for k, role in enumerate(roles))
    return Program(buffers, (count,), launches[:prepared], launches[prepared:])


def run(memory, *arrays):
    """The program's only output."""
    device, program = memory.loaded.device, memory.loaded.program
    (output,) = memory.launcher().run([transfer.upload(device, memory.stream, array) for array in arrays])
    spec = program.buffers[program.outputs[0]].spec
    return transfer.to_numpy(memory.stream, output, spec.shape, spec.dtype)


def discrete_device():
    """The default device, made to transfer host memory as a GPU does."""
    return find_device().with_target(find_device().target, discrete=True)
