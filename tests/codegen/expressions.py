"""Runs C expressions over arrays on the default device, many to a program, and compares the results."""

import warnings
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from plait.codegen import arithmetic
from plait.codegen.ctext import Code, type_name, unsigned
from plait.ir.spec import finfo, is_float
from plait.runtime.devices import find_device

LANES = (1, 2, 4, 8, 16)


class Case(NamedTuple):
    code: Code
    operands: tuple[np.ndarray, ...]
    result: np.dtype


def default_target():
    return find_device().target


def run(source, target, work_items, arrays):
    """Builds and runs the kernel `test`, and copies its last array back."""
    device = find_device()
    program = cl.Program(device.context, "\n".join([*arithmetic.pragmas(target), source]))
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        program.build(list(arithmetic.build_options(target)), cache_dir=False)
    queue = cl.CommandQueue(device.context)
    buffers = [cl.Buffer(device.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=array) for array in arrays]
    cl.Kernel(program, "test")(queue, (work_items,), (1,), *buffers)
    cl.enqueue_copy(queue, arrays[-1], buffers[-1])


def evaluate(cases, lanes, target, aligned=True):
    """Each case's result. All operands have the same length, a multiple of 16."""
    inputs = {id(array): array for case in cases.values() for array in case.operands}
    size = len(next(iter(inputs.values())))
    names = {key: f"x{k}" for k, key in enumerate(inputs)}
    parameters, statements = [], []
    for key, array in inputs.items():
        parameters.append(f"__global const {type_name(arithmetic.storage_dtype(array.dtype))} *{names[key]}s")
        stored = arithmetic.load(array.dtype, lanes, target, aligned).of(Code(f"{names[key]}s[i]"))
        declaration = Code(f"{type_name(arithmetic.register_dtype(array.dtype), lanes)} {names[key]} = {{0}}")
        statements.append(declaration.of(arithmetic.from_storage(array.dtype, lanes, target).of(stored)))
    for k, (code, operands, result) in enumerate(cases.values()):
        place = Code(f"((__global {type_name(arithmetic.storage_dtype(result))} *)(out + {k * size}))[i]")
        stored = arithmetic.to_storage(result, lanes, target).of(code.of(*(Code(names[id(x)]) for x in operands)))
        statements.append(arithmetic.store(result, lanes, target, aligned).of(place, stored))
    helpers = dict.fromkeys(text for statement in statements for text in statement.helpers)
    source = "\n".join(
        [
            *helpers,
            # The hint stops Intel's runtime from building a second copy, vectorised across work-items.
            "__attribute__((vec_type_hint(float8)))",
            f"__kernel void test({', '.join(parameters)}, __global long *out) {{",
            f"int i = get_global_id(0) * {lanes};",
            *(f"{statement.template};" for statement in statements),
            "}",
        ]
    )
    out = np.zeros((len(cases), size), np.int64)
    run(source, target, size // lanes, [*inputs.values(), out])
    return {name: row.view(case.result)[:size] for (name, case), row in zip(cases.items(), out, strict=True)}


def special_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if is_float(dtype):
        info = finfo(dtype)
        edges = [info.smallest_subnormal, info.tiny, info.eps, info.max, np.log(info.max), np.inf, np.nan]
        values = np.array([0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, np.pi / 2, np.pi, 10, 100, 255, 1000, *edges], dtype)
        return np.concatenate([values, -values])
    info = np.iinfo(dtype)
    values = [0, 1, 2, 3, 6, 7, 8, 15, 16, 31, 32, 33, 63, 64, 65, 100, 256, info.max - 1, info.max, info.max // 2 + 1]
    wide = np.array(values, np.uint64)
    return np.concatenate([wide, -wide, ~wide[-2:]]).astype(dtype)


def samples(dtype, size=8192):
    """Three arrays. The first two hold every pair of special values, then random bits, then ordinary numbers."""
    rng = np.random.default_rng(0)
    special = special_values(dtype)
    with np.errstate(all="ignore"):
        ordinary = rng.standard_normal((3, size)) * rng.choice([0.1, 1, 10, 100], (3, size))
        arrays = ordinary > 0 if dtype.kind == "b" else ordinary.astype(dtype if is_float(dtype) else int).astype(dtype)
        if dtype.kind != "b":
            bits = np.frombuffer(rng.bytes(3 * size // 2 * dtype.itemsize), dtype).reshape(3, -1)
            # Multiplying makes each NaN quiet. What a signalling one does varies among NumPy's own loops.
            arrays[:, : size // 2] = bits * dtype.type(1)
    pairs = len(special) ** 2
    arrays[:, :pairs] = np.repeat(special, len(special)), np.tile(special, len(special)), rng.choice(special, pairs)
    return tuple(arrays)


def differs(got, expected):
    """Where the bits differ. All NaNs count as one."""
    assert got.dtype == expected.dtype
    bits = unsigned(got.dtype)
    return (got.view(bits) != expected.view(bits)) & ((got == got) | (expected == expected))


def ulps(got, true):
    """The distance from a more precise result, in steps of `got`'s dtype. A wrong special value is infinitely far."""
    info = finfo(got.dtype)
    with np.errstate(all="ignore"):
        rounded = true.astype(got.dtype)
        step = np.ldexp(true.dtype.type(info.eps), np.frexp(np.maximum(np.abs(true), info.tiny))[1] - 1)
        distance = np.abs(got - true) / step
    special = ~np.isfinite(rounded) | ~np.isfinite(got) | (true == 0) | (np.signbit(got) != np.signbit(true))
    return np.where(special, np.where(differs(got, rounded), np.inf, 0), distance)


def complaint(name, wrong, operands, got, expected):
    """A line about the first wrong element, or nothing."""
    if not wrong.any():
        return ""
    k = np.argmax(wrong)
    call = f"{name}({', '.join(str(x[k]) for x in operands)})"
    return f"{call} gave {got[k]!s}, not {expected[k]!s}; {wrong.sum()} are wrong\n"
