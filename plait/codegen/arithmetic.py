"""The OpenCL C of every operation on values: NumPy's results, in scalars and in vectors of 2 to 16 lanes."""

import re
from functools import cache

import numpy as np

from plait.codegen.ctext import IDENTITY, Code, call, convert, register_dtype, signed, storage_dtype, swizzle, type_name
from plait.codegen.library import at_native_width, defines, expand
from plait.ir.elementwise import OPERATIONS, Operation
from plait.ir.spec import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, DType, is_float, is_half, kind_of
from plait.ir.target import Target

__all__ = [
    "Code", "broadcast", "build_options", "cast", "constant", "from_storage", "lane", "load", "operation", "pack",
    "pragmas", "register_dtype", "storage_dtype", "store", "to_storage",
]  # fmt: skip

_SUFFIXES = {
    "constant": ("_by_constant",),
    "exact": (),
    "sum": ("_sum",),
    "nonpositive": ("_nonpositive",),
    "weight": ("_of_weight", "_nonpositive"),
    "fast": ("_fast", "_sum"),
}
"""For each precision, the variants of a helper that may serve, best first."""


def cost(name: str) -> int:
    return OPERATIONS[name].cost


def pragmas(target: Target) -> tuple[str, ...]:
    doubles = ("#pragma OPENCL EXTENSION cl_khr_fp64 : enable",) if target.float64 else ()
    return ("#pragma OPENCL FP_CONTRACT OFF", *doubles)


def build_options(target: Target) -> tuple[str, ...]:
    # PoCL prints a count of its warnings, which are about the ABI of wide vectors.
    return ("-cl-fp32-correctly-rounded-divide-sqrt",) * target.exact_divide + ("-w",) * target.is_cpu


@cache
def operation(name: str, dtype: DType, lanes: int, target: Target, precision: str = "exact") -> Code:
    """A row of `OPERATIONS` on its common `dtype`.

    `precision` is "exact", "sum" (a term of a float sum, which may be 2 ulp off) or "fast" (`fast_math`).
    A quotient with a "constant" divisor is exact too, and so is the exponential of a "nonpositive" number.
    A "weight" is not positive either, and its exponential may be off as if it had been rounded once more.
    """
    row, held = OPERATIONS[name], register_dtype(dtype)
    code = _formula(row, dtype, lanes, target, precision)
    if BOOL in row.operands and lanes > 1:
        # A vector is selected by a mask whose lanes are as wide as its own.
        code = code.of(convert(INT32, signed(held), lanes), Code("{1}"), Code("{2}"))
    if row.result is BOOL:
        return convert(signed(held), INT32, lanes).of(code) if lanes > 1 else code
    if dtype.kind in "iu":
        if row.result is not None:
            return convert(dtype, row.result, lanes).of(code)
        name = type_name(dtype, lanes)
        return Code(f"(({name}){{0}})" if lanes == 1 else f"as_{name}({{0}})").of(code)
    if is_half(dtype) and row.rounds and row.result is None:
        return cast(FLOAT32, dtype, lanes, target).of(code)
    return code


@cache
def unrounded(name: str, dtype: DType, lanes: int, target: Target, precision: str) -> Code:
    """An operation on halves, whose result is still to be rounded from float32."""
    return _formula(OPERATIONS[name], dtype, lanes, target, precision)


@cache
def packed(name: str, dtype: DType, lanes: int, target: Target) -> Code | None:
    """An operation on the bits of halves, if the target has it."""
    helper = f"{name}_packed_{_word(dtype)}"
    return expand(call(f"${helper}", 2), dtype, lanes, target) if defines(helper, dtype, target) else None


def _word(half: DType) -> str:
    """How the names of its helpers end."""
    return "half" if half == FLOAT16 else "bfloat"


def _formula(row: Operation, dtype: DType, lanes: int, target: Target, precision: str) -> Code:
    """A call of the helper that bears the operation's name, if this target has one, or else the row's own C."""
    for suffix in (f"_{_word(dtype)}",) * is_half(dtype) + _SUFFIXES[precision] + ("",):
        if defines(row.name + suffix, dtype, target):
            return expand(call(f"${row.name}{suffix}", len(row.operands)), dtype, lanes, target)
    text = next(text for kinds, text in row.c.items() if kind_of(dtype) in kinds)
    if row.approximate:
        return at_native_width(row.name, text, len(row.operands), dtype, lanes, target)
    is_call = re.fullmatch(r"\$?\w+\([^()]*\)", text)
    return expand(text if is_call else f"({text})", dtype, lanes, target)


@cache
def cast(source: DType, to: DType, lanes: int, target: Target) -> Code:
    """`astype`. A float outside an integer type's range gives what it does on x86."""
    held = register_dtype(source)
    if source == to:
        return IDENTITY
    if to == BOOL:
        zero = broadcast(source, lanes).of(constant(source.type(0)))
        return operation("not_equal", source, lanes, target).of(IDENTITY, zero)
    if source == BOOL:
        return convert(INT32, register_dtype(to), lanes).of(IDENTITY if lanes == 1 else Code("(-{0})"))
    if is_half(to):
        # An integer that float32 cannot hold is beyond the range of float16.
        twice = source == FLOAT64 or (to != FLOAT16 and source.kind in "iu" and source.itemsize >= INT32.itemsize)
        single = expand("$round_to_odd({0})", source, lanes, target) if twice else convert(held, FLOAT32, lanes)
        return from_storage(to, lanes, target).of(to_storage(to, lanes, target)).of(single)
    if is_float(source) and not is_float(to):
        through = to if to.itemsize >= INT32.itemsize else INT32
        return convert(through, to, lanes).of(expand(f"$to_{type_name(through)}({{0}})", source, lanes, target))
    return convert(held, to, lanes)


def constant(value: np.generic) -> Code:
    """A scalar with exactly these bits. It is not cached, because 0.0 and -0.0 are equal keys."""
    dtype = register_dtype(value.dtype)
    held, name = value.astype(dtype), type_name(dtype)
    if dtype.kind == "f":
        if np.isnan(held):
            return Code(f"as_{name}({constant(held.view(signed(dtype))).template})")
        if np.isinf(held):
            return convert(FLOAT32, dtype, 1).of(Code("INFINITY" if held > 0 else "(-INFINITY)"))
        digits = np.format_float_scientific(held, trim="0")
        text = repr(float(digits)) + ("f" if dtype == FLOAT32 else "")
    elif dtype.itemsize < INT32.itemsize:
        text = f"({name}){held}"
    else:
        suffix = ("U" if dtype.kind == "u" else "") + ("L" if dtype.itemsize == INT64.itemsize else "")
        # C reads -2147483648 as the negation of a long.
        is_lowest = dtype.kind == "i" and held == np.iinfo(dtype).min
        text = f"{int(held) + 1}{suffix} - 1" if is_lowest else f"{held}{suffix}"
    return Code(text if text[0].isdigit() else f"({text})")


@cache
def broadcast(dtype: DType, lanes: int) -> Code:
    """A scalar in every lane."""
    return _vector(dtype, lanes, 1)


@cache
def pack(dtype: DType, lanes: int) -> Code:
    """A vector of `lanes` scalars."""
    return _vector(dtype, lanes, lanes)


def _vector(dtype: DType, lanes: int, scalars: int) -> Code:
    if lanes == 1:
        return IDENTITY
    literal = call(f"({type_name(register_dtype(dtype), lanes)})", scalars)
    return Code(f"(-{literal})" if dtype == BOOL else f"({literal})")


@cache
def lane(dtype: DType, lanes: int, k: int) -> Code:
    """The scalar in lane `k`."""
    return IDENTITY if lanes == 1 else Code(f"({'-' if dtype == BOOL else ''}{{0}}{swizzle(k, 1)})")


@cache
def from_storage(dtype: DType, lanes: int, target: Target) -> Code:
    """A value as kernels hold it, from its stored form. Any nonzero byte is True."""
    if is_half(dtype):
        return _convert_half("from", dtype, lanes, target)
    if dtype == BOOL:
        return Code("({0} != 0)").of(convert(storage_dtype(BOOL), INT32, lanes))
    return IDENTITY


@cache
def to_storage(dtype: DType, lanes: int, target: Target) -> Code:
    if is_half(dtype):
        return _convert_half("to", dtype, lanes, target)
    return cast(BOOL, storage_dtype(BOOL), lanes, target) if dtype == BOOL else IDENTITY


def _convert_half(way: str, dtype: DType, lanes: int, target: Target) -> Code:
    if dtype == FLOAT16 and lanes == 1 and target.is_cpu:
        # PoCL converts a scalar in software, and Intel's runtime makes each conversion wait for the one before.
        source = dtype if way == "to" else storage_dtype(dtype)
        return lane(dtype, 4, 0).of(_convert_half(way, dtype, 4, target).of(broadcast(source, 4)))
    return expand(f"${way}_{_word(dtype)}({{0}})", dtype, lanes, target)


@cache
def load(dtype: DType, lanes: int, target: Target, aligned: bool, space: str = "global") -> Code:
    """The stored vector that starts at the lvalue {0}. If `aligned`, its address is a multiple of its size."""
    stored = storage_dtype(dtype)
    if lanes == 1:
        return IDENTITY
    if target.is_cpu:
        return _unaligned(stored, lanes, f"__{space} const")
    if aligned:
        return Code(f"as_{type_name(stored, lanes)}(*(__{space} const {_words(stored, lanes)} *)&{{0}})")
    return Code(f"vload{lanes}(0, &{{0}})")


@cache
def store(dtype: DType, lanes: int, target: Target, aligned: bool, space: str = "global") -> Code:
    """Writes the stored vector {1} from the lvalue {0} on."""
    stored, assign = storage_dtype(dtype), Code("({0} = {1})")
    if lanes == 1:
        return assign
    if target.is_cpu:
        return assign.of(_unaligned(stored, lanes, f"__{space}"), Code("{1}"))
    if aligned:
        words = _words(stored, lanes)
        return Code(f"(*(__{space} {words} *)&{{0}} = as_{words}({{1}}))")
    return Code(f"vstore{lanes}({{1}}, 0, &{{0}})")


def _unaligned(stored: DType, lanes: int, qualifiers: str) -> Code:
    """The vector at {0}, as an lvalue. PoCL's `vload` and `vstore` would move it in pieces."""
    name = type_name(stored, lanes)
    typedef = f"typedef {name} __attribute__((aligned({stored.itemsize}))) unaligned_{name};"
    return Code(f"(*({qualifiers} unaligned_{name} *)&{{0}})", (typedef,))


def _words(stored: DType, lanes: int) -> str:
    """A type of the vector's size with wide lanes, since one access of a GPU moves at most four."""
    count = stored.itemsize * lanes // INT32.itemsize
    return type_name(INT32, count) if 0 < count < lanes else type_name(stored, lanes)
