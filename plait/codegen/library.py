"""The helper functions in `cl/`: which files apply to a dtype on a target, and their text for a lane count.

A file holds constants, `$NAME = text;`, and functions, each a paragraph. Text may call a function as `$name`, and use:

    $T        the type at hand, such as float8      $BITS             the width of one lane
    $I, $U    signed and unsigned of that width     $N                the lane count, or nothing for a scalar
    $S        one lane of it                        $ANY(mask)        whether a comparison holds in any lane
    $M        unsigned, and not promoted by C       $MODULAR(x)       x as an $M, whose arithmetic wraps around
    $LANES    the lane count                        $HORNER(x, a, b)  the polynomial a x + b, of any degree
                                                    $HORNER(x, a; c)  with each coefficient times c

A function whose parameters have a fixed lane count, as in `$gcd($S a, $S b)`, serves every other count too.
"""

import re
from functools import cache, reduce
from importlib import resources
from string import Template
from typing import NamedTuple

import numpy as np

from plait.codegen.ctext import Code, call, register_dtype, signed, swizzle, type_name, unsigned
from plait.ir.spec import FLOAT32, FLOAT64, DType
from plait.ir.target import Target

_CONSTANT = re.compile(r"^\$(\w+) = ([^;]*);", re.MULTILINE)
_FUNCTION = re.compile(r"^(\S+) \$(\w+)\(([^)]*)\) (\{.*?^\})", re.MULTILINE | re.DOTALL)
_HORNER = re.compile(r"\$HORNER\((\w+), ([^);]*)(?:; (\w+))?\)")
_INLINE = "static inline __attribute__((always_inline))"
_HEAD = re.compile(rf"{re.escape(_INLINE)} (\w+) (\w+)\(([^)]*)\)")
_LONG_HELPER = 400
"""Characters, with those of the helpers that it calls. Next to such a function's work, a call costs little."""
_MOST_INLINED = 16


class _Function(NamedTuple):
    name: str
    result: str
    parameters: str
    body: str


def _files(dtype: DType, target: Target) -> list[str]:
    """The files for a register dtype. A definition in a later one replaces that in an earlier one."""
    single, polynomials = dtype == FLOAT32, dtype.kind == "f" and target.is_cpu and target.fma
    applies = {
        "integer": dtype.kind in "iu",
        "unsigned": dtype.kind == "u",
        "float": dtype.kind == "f",
        "half": single,
        "divide": single and not target.exact_divide,
        "cpu": dtype.kind == "f" and target.is_cpu,
        "elementary": polynomials,
        "float32": polynomials and single,
        "float64": polynomials and dtype == FLOAT64,
        "native": single and not target.is_cpu,
        "cpu64": dtype == FLOAT64 and target.is_cpu,
        "gpu64": dtype == FLOAT64 and not target.is_cpu,
        "quotients": dtype.kind == "f" and not target.is_cpu and target.fma and target.exact_divide,
        "ptx": single and target.ptx >= 80,
    }
    return [file for file, wanted in applies.items() if wanted]


@cache
def _functions(dtype: DType, target: Target) -> dict[str, _Function]:
    folder = resources.files("plait.codegen") / "cl"
    text = "\n".join((folder / f"{file}.cl").read_text("utf-8") for file in _files(dtype, target))
    text = re.sub(r"\s*// .*", "", text)
    text = _HORNER.sub(_horner, Template(text).safe_substitute(dict(_CONSTANT.findall(text))))
    return {name: _Function(name, result, *rest) for result, name, *rest in _FUNCTION.findall(text)}


def _horner(call: re.Match[str]) -> str:
    terms = [f"($T){term.strip()}{f' * {call[3]}' if call[3] else ''}" for term in call[2].split(",")]
    return reduce(lambda higher, term: f"fma({higher}, {call[1]}, {term})", terms)


def defines(name: str, dtype: DType, target: Target) -> bool:
    return name in _functions(register_dtype(dtype), target)


def expand(text: str, dtype: DType, lanes: int, target: Target) -> Code:
    """The text with each `$` word spelled out, and the helpers that it calls."""
    dtype, template = register_dtype(dtype), Template(text)
    words = dict(_spellings(dtype, lanes))
    helpers: list[str] = []
    for name in template.get_identifiers():
        if name not in words:
            words[name] = _c_name(name, dtype, lanes)
            helpers += _definitions(_functions(dtype, target)[name], dtype, lanes, target)
    return Code(template.substitute(words), tuple(dict.fromkeys(helpers)))


def at_native_width(name: str, text: str, arity: int, dtype: DType, lanes: int, target: Target) -> Code:
    """A call of the driver's function that gives the same bits for any `lanes`.

    Drivers may use another algorithm for each width, as PoCL does, so only one width is ever called.
    """
    dtype, operands = register_dtype(dtype), "abc"[:arity]
    native = type_name(dtype, min(target.vector_bytes // dtype.itemsize, 16) if target.is_cpu else 1)
    parameters = ", ".join(f"{native} {operand}" for operand in operands)
    function = _Function(name, native, parameters, f"{{\n    return {text.format(*operands)};\n}}")
    return Code(call(_c_name(name, dtype, lanes), arity), _definitions(function, dtype, lanes, target))


@cache
def _spellings(dtype: DType, lanes: int) -> dict[str, str]:
    # C promotes a narrow scalar to int, whose products can overflow.
    modular = type_name(np.promote_types(unsigned(dtype), np.uint32) if lanes == 1 else unsigned(dtype), lanes)
    return {
        "T": type_name(dtype, lanes),
        "I": type_name(signed(dtype), lanes),
        "U": type_name(unsigned(dtype), lanes),
        "S": type_name(dtype),
        "M": modular,
        "BITS": str(8 * dtype.itemsize),
        "N": str(lanes) if lanes > 1 else "",
        "LANES": str(lanes),
        "ANY": "any" if lanes > 1 else "",
        "MODULAR": f"as_{modular}" if lanes > 1 else f"({modular})",
    }


def _c_name(name: str, dtype: DType, lanes: int) -> str:
    return f"{name}_{type_name(dtype, lanes)}"


@cache
def _definitions(function: _Function, dtype: DType, lanes: int, target: Target) -> tuple[str, ...]:
    """The C of the functions that this one needs, and then its own."""
    inner: tuple[str, ...] = ()
    if not re.search(r"\$[TIUN]", function.parameters) and (width := _element_and_lanes(function.result)[1]) != lanes:
        inner = _definitions(function, dtype, width, target)
        function = _adapted(function, _c_name(function.name, dtype, width), width, lanes)
    name, result, parameters, body = function
    text, needed = expand(f"{result} {_c_name(name, dtype, lanes)}({parameters}) {body}", dtype, lanes, target)
    return (*inner, *needed, f"{_INLINE} {text}")


def outlined(body: str, helpers: tuple[str, ...]) -> tuple[str, tuple[str, ...]]:
    """The kernel with real calls of each long helper that it uses often, whose copies take seconds to build."""
    lengths: dict[str, int] = {}
    for head in filter(None, map(_HEAD.match, helpers)):
        result, name, parameters = head.groups()
        lengths[name] = len(head.string) + sum(lengths.get(word, 0) for word in re.findall(r"\w+", head.string))
        if lengths[name] >= _LONG_HELPER and body.count(f"{name}(") >= _MOST_INLINED:
            operands = ", ".join(parameter.split()[-1] for parameter in parameters.split(", "))
            start = f"static __attribute__((noinline)) {result} call_{name}({parameters})"
            helpers += (f"{start} {{\n    return {name}({operands});\n}}",)
            body = re.sub(rf"\b{name}\(", f"call_{name}(", body)
    return body, helpers


def _element_and_lanes(c_type: str) -> tuple[str, int]:
    element = c_type.rstrip("0123456789")
    return element, int(c_type.removeprefix(element) or 1)


def _adapted(function: _Function, callee: str, width: int, lanes: int) -> _Function:
    """A function of `width` lanes for another count: a wider vector is split, and a narrower one repeated."""
    types, operands = zip(*(parameter.split() for parameter in function.parameters.split(", ")), strict=True)
    result, *elements = (f"{_element_and_lanes(c_type)[0]}$N" for c_type in (function.result, *types))
    if lanes > width:
        parts = [", ".join(x + swizzle(k, width) for x in operands) for k in range(0, lanes, width)]
        value = f"({result})({', '.join(f'{callee}({part})' for part in parts)})"
    else:
        repeated = [
            f"({c_type})({', '.join([x] * (width // lanes))})" for c_type, x in zip(types, operands, strict=True)
        ]
        value = f"{callee}({', '.join(repeated)}){swizzle(0, lanes)}"
    parameters = ", ".join(f"{c_type} {x}" for c_type, x in zip(elements, operands, strict=True))
    return _Function(function.name, result, parameters, f"{{\n    return {value};\n}}")
