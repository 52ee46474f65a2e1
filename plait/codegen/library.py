"""The helper functions in `cl/`: which files apply to a dtype on a target, and their text for a lane count.

A file is a series of paragraphs, each of which defines one function, `$name`, for any lane count. It may call others
as `$name`, and spell these:

    $T        the type at hand, such as float8      $BITS      the width of one lane
    $I, $U    signed and unsigned of that width     $N         the lane count, or nothing for a scalar
    $S        one lane of it                        $ANY(m)    whether a comparison holds in any lane
    $M        unsigned, and not promoted by C       $MODULAR   converts to $M, whose arithmetic wraps around

A function whose signature has no type of the lane count, as in `$S $gcd($S a, $S b)`, is applied lane by lane.
"""

import re
from functools import cache
from importlib import resources
from string import Template
from typing import NamedTuple

import numpy as np

from plait.codegen.ctext import Code, register_dtype, signed, type_name, unsigned
from plait.ir.spec import FLOAT32, FLOAT64, DType
from plait.ir.target import Target

_SIGNATURE = re.compile(r"^(\S+) \$(\w+)\((.*)\) \{", re.MULTILINE)
_INLINE = "static inline __attribute__((always_inline))"


class _Definition(NamedTuple):
    result: str
    parameters: str
    body: str


def _files(dtype: DType, target: Target) -> list[str]:
    """The files for a register dtype. A definition in a later one replaces that in an earlier one."""
    single, polynomials = dtype == FLOAT32, target.is_cpu and target.fma
    applies = {
        "integer": dtype.kind in "iu",
        "unsigned": dtype.kind == "u",
        "float": dtype.kind == "f",
        "half": single,
        "approximate": single,
        "divide": single and not target.exact_divide,
        "float32": single and polynomials,
        "float64": dtype == FLOAT64 and polynomials,
        "ptx": single and target.ptx >= 80,
    }
    return [file for file, wanted in applies.items() if wanted]


@cache
def _definitions(dtype: DType, target: Target) -> dict[str, _Definition]:
    definitions = {}
    for file in _files(dtype, target):
        for paragraph in resources.files("plait.codegen").joinpath("cl", f"{file}.cl").read_text("utf-8").split("\n\n"):
            if found := _SIGNATURE.search(paragraph):
                result, name, parameters = found.groups()
                body = re.sub(r"\s*// .*", "", paragraph[found.end() - 1 :]).rstrip()
                definitions[name] = _Definition(result, parameters, body)
    return definitions


def defines(name: str, dtype: DType, target: Target) -> bool:
    return name in _definitions(register_dtype(dtype), target)


def expand(text: str, dtype: DType, lanes: int, target: Target) -> Code:
    """The text with each `$` word spelled out, and the helpers that it calls."""
    dtype, template = register_dtype(dtype), Template(text)
    words = dict(_spellings(dtype, lanes))
    helpers: list[str] = []
    for name in template.get_identifiers():
        if name not in words:
            words[name] = _function_name(name, dtype, lanes)
            helpers += _helper(name, dtype, lanes, target)
    return Code(template.substitute(words), tuple(dict.fromkeys(helpers)))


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
        "ANY": "any" if lanes > 1 else "",
        "MODULAR": f"as_{modular}" if lanes > 1 else f"({modular})",
    }


def _function_name(name: str, dtype: DType, lanes: int) -> str:
    return f"{name}_{type_name(dtype, lanes)}"


@cache
def _helper(name: str, dtype: DType, lanes: int, target: Target) -> tuple[str, ...]:
    """The definitions that a function needs, and then its own."""
    result, parameters, body = _definitions(dtype, target)[name]
    if lanes > 1 and not re.search(r"\$[TIUN]", result + parameters):
        return (*_helper(name, dtype, 1, target), _lane_by_lane(name, dtype, lanes, target))
    text, needed = expand(f"{result} {_function_name(name, dtype, lanes)}({parameters}) {body}", dtype, lanes, target)
    return (*needed, f"{_INLINE} {text}")


def _lane_by_lane(name: str, dtype: DType, lanes: int, target: Target) -> str:
    result, parameters, _ = _definitions(dtype, target)[name]
    typed = [parameter.split() for parameter in parameters.split(", ")]
    declared = ", ".join(f"{element}$N {operand}" for element, operand in typed)
    scalar = _function_name(name, dtype, 1)
    calls = ", ".join(f"{scalar}({', '.join(f'{operand}.s{k:x}' for _, operand in typed)})" for k in range(lanes))
    text = f"{result}$N {_function_name(name, dtype, lanes)}({declared}) {{\n    return ({result}$N)({calls});\n}}"
    return f"{_INLINE} {expand(text, dtype, lanes, target).template}"
