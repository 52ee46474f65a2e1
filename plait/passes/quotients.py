"""Divides by a constant in two instructions, `fma(x, high, x * low)`, where that gives the correctly rounded quotient.

The two numbers add up to the reciprocal, to twice the dtype's precision. Only a few mantissas of `x` bring a quotient
so near a tie that this could matter, and each of those is tried. The method is Brisebarre, Muller and Raina's (2004).
`x * low` can underflow, so the last bit of a tiny quotient may be wrong, and must not show.
"""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache

import numpy as np

from plait.ir import build
from plait.ir.graph import Graph
from plait.ir.node import Node
from plait.ir.primitives import Cast, Elementwise, Reduce, SoftmaxProduct, View
from plait.ir.spec import FLOAT16, FLOAT32, FLOAT64, DType, is_float
from plait.passes.costs import SHORT, length_of, under_view
from plait.passes.rewrite import Context, Rule, rule
from plait.passes.simplify import name_of, uniform_value

RULES: list[Rule] = []
_MODERATE = 2.0**20
_NEAR_TIE = 64
"""The error is less than this, in units of the least distance that a quotient can have from a tie."""
_FEWEST = 4096
"""Quotients that are worth the search."""
_MOST_FORMS = 16
_KEEPS_TINY = ("negative", "absolute", "add", "subtract", "maximum", "minimum", "where", "within")
"""If an operand is tiny, each of these is tiny too, or does not depend on that operand's last bit."""


def moderate_divisor(node: Node) -> float | None:
    is_quotient = name_of(node) == "divide" and node.dtype in (FLOAT32, FLOAT64)
    return _moderate(node.args[1]) if is_quotient else None


def _moderate(node: Node) -> float | None:
    value = uniform_value(node)
    return float(value) if value is not None and 1 / _MODERATE < abs(value) < _MODERATE else None


def _rounded(x: Fraction, bits: int) -> Fraction:
    exponent = x.numerator.bit_length() - x.denominator.bit_length()
    unit = Fraction(2) ** (exponent - bits + (x >= Fraction(2) ** exponent))
    return round(x / unit) * unit


def _hard_dividends(divisor: float, bits: int) -> Iterator[int]:
    """The mantissas whose quotients lie nearest to ties: a shift of each is nearly a multiple of the divisor's."""
    odd = divisor.as_integer_ratio()[0]
    odd //= odd & -odd
    zeros = bits - odd.bit_length()
    for shift in (bits, bits + 1):
        inverse, most = pow(2, zeros - shift, odd), _NEAR_TIE >> zeros
        for residue in (*range(-most, 0), *range(1, most + 1)):
            yield from (n for n in range(residue * inverse % odd, 1 << bits, odd) if n >> (bits - 1))


@lru_cache(maxsize=1024)
def reciprocal(divisor: float, dtype: DType) -> tuple[float, float] | None:
    """`high` and `low` for a positive divisor. Both are positive, so infinities and the sign of zero come out right."""
    bits, exact = np.finfo(dtype).nmant + 1, 1 / Fraction(divisor)
    hard = [(n, _rounded(n * exact, bits)) for n in _hard_dividends(divisor, bits)]
    high = dtype.type(_rounded(exact, bits))
    for _ in range(3):
        if (rest := exact - Fraction(float(high))) > 0:
            nearest = dtype.type(_rounded(rest, bits))
            for low in (nearest, *np.nextafter(nearest, np.array([0, np.inf], dtype))):
                a, b = Fraction(float(high)), Fraction(float(low))
                if all(_rounded(n * a + _rounded(n * b, bits), bits) == quotient for n, quotient in hard):
                    return float(high), float(low)
        high = np.nextafter(high, dtype.type(0))
    return None


def _is_never_tiny(node: Node) -> bool:
    """Whether it is zero or far from underflow, as an integer is, or a sum with a moderate number."""
    node = under_view(node)
    if isinstance(node.op, Cast):
        source = node.args[0].dtype
        return not is_float(source) or source == FLOAT16 or (source, node.dtype) == (FLOAT32, FLOAT64)
    addends = {"add": node.args, "subtract": node.args, "fma": node.args[2:]}.get(name_of(node) or "", ())
    return any(map(_moderate, addends))


def _hides_tiny(user: Node) -> bool:
    name = name_of(user)
    is_softmax = isinstance(user.op, Reduce) and user.op.combiner == "sumexp"
    is_square = name == "multiply" and user.args[0] is user.args[1]
    is_offset = name in ("add", "subtract") and any(map(_moderate, user.args))
    return is_softmax or is_square or is_offset or name in ("exp", "exp2", "cos", "rint", "trunc")


def _never_shows(nodes: list[Node], graph: Graph) -> bool:
    """Whether no result depends on their last bits where they are tiny."""
    forms = list(nodes)
    for form in forms:
        if form in graph.outputs or len(forms) > _MOST_FORMS:
            return False
        for user in graph.users[form]:
            if _hides_tiny(user) or (isinstance(user.op, SoftmaxProduct) and form is not user.args[1]):
                continue
            is_extreme = isinstance(user.op, Reduce) and user.op.combiner in ("max", "min")
            if not (is_extreme or isinstance(user.op, View) or name_of(user) in _KEEPS_TINY):
                return False
            forms += [user] * (user not in forms)
    # Each sum can pass the doubt on to a larger number.
    return bool(forms) and sum(name_of(form) in ("add", "subtract") for form in forms) < 2


@rule(Elementwise, RULES)
def multiply_by_split_reciprocal(node: Node, context: Context) -> Node | None:
    """A division by a constant is a product and a fused multiply-add."""
    if not (divisor := moderate_divisor(node)) or not context.profile.target.fma:
        return None
    x = node.args[0]
    if x.size < max(node.size, _FEWEST) or length_of(under_view(x)) > SHORT:
        return None
    if not (_is_never_tiny(x) or _never_shows(context.origins[node], context.graph)):
        return None
    if not (parts := reciprocal(abs(divisor), node.dtype)):
        return None
    high, low = (build.literal(np.copysign(part, divisor), node.dtype) for part in parts)
    return build.apply("fma", x, high, build.apply("multiply", x, low, source=node.source), source=node.source)
