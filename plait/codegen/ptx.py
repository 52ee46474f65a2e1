"""NVIDIA's matrix and copy instructions, as helpers in inline PTX. `engines` has a portable twin for each use."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from plait.codegen.ctext import Code, call, type_name
from plait.codegen.machine import Machine
from plait.codegen.statements import Value
from plait.ir.index import Index
from plait.ir.program import SM_90A
from plait.ir.spec import FLOAT64, INT32, DType, is_half

WARPGROUP = 128
"""The work-items that run one `wgmma`."""
_INLINE = "static inline __attribute__((always_inline))"
_ADDRESS = "(uint)(size_t)"
_NAMES = {"float16": "f16", "bfloat16": "bf16", "float32": "tf32", "float64": "f64"}


def step(dtype: DType) -> int:
    """How far along the summed axis one instruction goes."""
    return 16 if is_half(dtype) else 8


def _list(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{first + k}" for k in range(count)) + "}"


def _bind(constraint: str, names: Sequence[str]) -> str:
    return ", ".join(f'"{constraint}"({name})' for name in names)


def _lanes(name: str, count: int) -> list[str]:
    return [f"{name}.s{k}" for k in range(count)]


def instruction(m: Machine, text: str) -> None:
    """One that has no operands, and that no memory access may pass."""
    m.do(Code(f'asm volatile("{SM_90A * text.startswith("wgmma")}{text};" ::: "memory")'))


def turn(m: Machine, action: str, half: Index) -> None:
    """One half of a work-group does "sync" to wait for its turn, and the other "arrive" to give it."""
    text = f'asm volatile("bar.{action} %0, {2 * WARPGROUP};" :: "r"((int){{0}}) : "memory")'
    m.do(Code(text), m.index(half + 1))


def copy_async(m: Machine, to: Value, source: Value, wanted: Value) -> None:
    """Start copying 16 bytes to local memory, or zeros unless they are `wanted`."""
    helper = f"""\
{_INLINE} void copy_async(__local void *to, __global const void *from, int wanted) {{
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"({_ADDRESS}to), "l"(from), "r"(wanted ? 16 : 0));
}}"""
    m.do(Code("copy_async(&{0}, &{1}, {2})", (helper,)), to, source, wanted)


def load_matrices(m: Machine, line: Value, transposed: bool) -> Value:
    """Four 8 by 8 matrices of 16-bit elements. Each lane of the warp names one line."""
    name = "load_matrices" + "_transposed" * transposed
    helper = f"""\
{_INLINE} int4 {name}(__local const void *line) {{
  int a, b, c, d;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4{".trans" * transposed}.shared.b16 {_list(0, 4)}, [%4];"
    : {_bind("=r", "abcd")} : "r"({_ADDRESS}line) : "memory");
  return (int4)(a, b, c, d);
}}"""
    return m.value(Code(f"{name}(&{{0}})", (helper,)), (line,), INT32, 4, reads="changing")


def mma(m: Machine, dtype: DType, total: Value, left: Value, right: Value) -> Value:
    """A warp's 16 by 8 `total`, plus a product. Operands narrower than 64 bits come as int32 words."""
    kind, wide = _NAMES[dtype.name], "f64" if dtype == FLOAT64 else "f32"
    scalar, word = type_name(total.dtype), type_name(left.dtype)
    operands = _bind("d" if dtype == FLOAT64 else "r", _lanes("left", 4) + _lanes("right", 2))
    helper = f"""\
{_INLINE} {scalar}4 mma_{kind}({scalar}4 total, {word}4 left, {word}2 right) {{
  {scalar} a = total.s0, b = total.s1, c = total.s2, d = total.s3;
  asm("mma.sync.aligned.m16n8k{step(dtype)}.row.col.{wide}.{kind}.{kind}.{wide} "
    "{_list(0, 4)}, {_list(4, 4)}, {_list(8, 2)}, {_list(0, 4)};"
    : {_bind("+" + scalar[0], "abcd")} : {operands});
  return ({scalar}4)(a, b, c, d);
}}"""
    return m.value(Code(call(f"mma_{kind}", 3), (helper,)), (total, left, right), total.dtype, 4, reads="changing")


def uniform(m: Machine, index: Index) -> Index:
    """An index that is the same across each warp, in a form that lets the compiler see that."""
    if not m.target.ptx or not index.terms:
        return index
    helper = f"""\
{_INLINE} int uniform(int x) {{
  asm volatile("shfl.sync.idx.b32 %0, %0, 0, 31, -1;" : "+r"(x));
  return x;
}}"""
    value = m.value(Code("uniform({0})", (helper,)), (m.index(index),), m.index_dtype, 1, reads="changing")
    return m.named(value, index.high + 1)


def descriptor(m: Machine, first: Value, offset: int, between_columns: int) -> Value:
    """Describes a panel of 128-byte swizzled lines, from `offset` bytes past `first`. Its columns lie so far apart."""
    helper = f"""\
{_INLINE} ulong descriptor(__local const void *first, uint offset, uint between_columns) {{
  return as_ulong((uint2)(({_ADDRESS}first >> 4) + (offset >> 4) + (between_columns >> 4 << 16), 1024 >> 4 | 1 << 30));
}}"""
    return m.emit(Code(f"descriptor(&{{0}}, {offset}, {between_columns})", (helper,)), first, dtype=np.dtype(np.uint64))


def wgmma(
    m: Machine,
    dtype: DType,
    total: Value,
    width: int,
    operands: tuple[Value, Value],
    flags: tuple[bool, bool],
    keep: bool,
) -> None:
    """Start adding a product to the 64 by `width` array `total` of four warps, or replacing it unless `keep`.

    The operands are descriptors, but the left may be four words instead. `flags` say which lie along their rows.
    """
    count, in_registers = width // 2, operands[0].lanes > 1
    left = _list(count, 4) if in_registers else f"%{count}"
    transposed = "".join(f", {int(flag)}" for flag in flags[in_registers:]) if is_half(dtype) else ""
    kind = _NAMES[dtype.name]
    name = f"wgmma_{kind}_{width}_{'r' if in_registers else int(flags[0])}{int(flags[1])}{'_fresh' * (not keep)}"
    inputs = (_bind("r", _lanes("left", 4)) if in_registers else '"l"(left)') + ', "l"(right)'
    helper = f"""\
{_INLINE} void {name}(float *d, {"int4" if in_registers else "ulong"} left, ulong right) {{
  asm volatile("{SM_90A}wgmma.mma_async.sync.aligned.m64n{width}k{step(dtype)}.f32.{kind}.{kind} "
    "{_list(0, count)}, {left}, %{count + (4 if in_registers else 1)}, {int(keep)}, 1, 1{transposed};"
    : {_bind("+f", [f"d[{k}]" for k in range(count)])}
    : {inputs});
}}"""
    m.do(Code(f"{name}(&{{0}}, {{1}}, {{2}})", (helper,)), total, *operands)


def pin(m: Machine, total: Value, count: int) -> None:
    """Keep the compiler from moving reads or writes of `total` past this point."""
    helper = f"""\
{_INLINE} void pin_{count}(float *d) {{
  asm volatile("" : {_bind("+f", [f"d[{k}]" for k in range(count)])} :: "memory");
}}"""
    m.do(Code(f"pin_{count}(&{{0}})", (helper,)), total)


def pinned(m: Machine, words: Value) -> Value:
    """Four words, computed before this point."""
    helper = f"""\
{_INLINE} int4 pinned(int4 words) {{
  int a = words.s0, b = words.s1, c = words.s2, d = words.s3;
  asm volatile("" : {_bind("+r", "abcd")} :: "memory");
  return (int4)(a, b, c, d);
}}"""
    return m.value(Code("pinned({0})", (helper,)), (words,), INT32, 4, reads="changing")
