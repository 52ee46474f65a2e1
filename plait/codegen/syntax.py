"""Joins C expressions with only the parentheses that the grammar, or a reader, needs.

A template and its operands could each stand anywhere, since each comes in parentheses. Here an expression comes with
how tightly it binds instead. Operators whose order few remember, such as `&` and `<<`, keep their operands' brackets.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

STATEMENT, CHOICE, LOGIC, COMPARISON, SUM, PRODUCT, UNARY, PRIMARY = range(8)


class Phrase(NamedTuple):
    text: str
    binding: int = PRIMARY

    def at_least(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


class _Operator(NamedTuple):
    """Its text, how tightly it binds, and how tightly its operands must."""

    text: str
    binding: int
    left: int
    right: int


_INFIX = {
    symbol: _Operator(", " if symbol == "," else f" {symbol} ", *bindings)
    for symbols, bindings in {
        ",": (STATEMENT, CHOICE, CHOICE),
        "=": (STATEMENT, UNARY, CHOICE),
        "? :": (CHOICE, COMPARISON, COMPARISON),
        "&& ||": (LOGIC, COMPARISON, COMPARISON),
        "& | ^ << >>": (LOGIC, UNARY, UNARY),
        "< <= > >= == !=": (COMPARISON, SUM, SUM),
        "+ -": (SUM, SUM, PRODUCT),
        "* / %": (PRODUCT, PRODUCT, UNARY),
    }.items()
    for symbol in symbols.split()
}
_ELEMENT = r"u?(?:char|short|int|long)|unsigned|bool|float|double|half|size_t|void|unaligned_[a-z]+"
_TYPE = rf"\((?:\w+ )*(?:{_ELEMENT})\d*(?: ?\*)?\)"
_TOKEN = re.compile(rf"{_TYPE}|\{{\d+\}}|\d[\d.]*[eEpP][-+]\d+\w*|[\w.]+|&&|\|\||<<|>>|[<>=!]=|\S")
_NO_EXPRESSION = re.compile(r'["\';\[]|\{\{|\+\+|--|->|\b(?:if|sizeof)\b|(?:[-+*/%&|^]|<<|>>)=')
_SAME_TYPE = re.compile(r"\bas_(\w+)(?=\(\*\((?:\w+ )*\1 \*\)&\{\d+\}\))")
_WORDS = {" = ": "store", r"\?": "select", r"&\{": "load", r" [<>=!]=? ": "compare", r" \+ ": "add", " - ": "subtract"}
_WORDS |= {r" \* ": "multiply", " / ": "divide", " % ": "remainder", r" ([&|^]|<<|>>) ": "bits", r"\}\.": "lanes"}


def word_for(template: str) -> str:
    """What a template mainly does: the function that it calls, or else its operator."""
    if call := re.search(r"\b(?!as_|convert_)([a-z]\w*)\(", template):
        return call[1]
    return next((word for pattern, word in _WORDS.items() if re.search(pattern, template)), "convert")


def joined(template: str, operands: Sequence[Phrase]) -> Phrase:
    text, binding = _shaped(template, tuple([operand.binding for operand in operands]))
    return Phrase(text.format(*[operand.text for operand in operands]), binding)


@lru_cache(maxsize=8192)
def _shaped(template: str, bindings: tuple[int, ...]) -> Phrase:
    """The template for operands that bind so tightly."""
    if _NO_EXPRESSION.search(template):
        return Phrase(re.sub(r"\{(\d+)\}", lambda k: Phrase(k[0], bindings[int(k[1])]).at_least(PRIMARY), template))
    return _sequence(iter(_TOKEN.findall(_SAME_TYPE.sub("", template))), bindings)


def _sequence(tokens: Iterator[str], bindings: Sequence[int]) -> Phrase:
    """The tokens up to a closing parenthesis."""
    items: list[Phrase | _Operator] = []
    for token in tokens:
        last = items[-1] if items else None
        if token == ")":
            break
        if token == "(":
            inner = _sequence(tokens, bindings)
            if isinstance(last, Phrase):
                items[-1] = Phrase(f"{last.text}({inner.text})")
            elif last and re.fullmatch(r"\(\w+\d\)", last.text):
                items[-1] = Phrase(f"{last.text}({inner.text})", UNARY)  # A vector's literal is no cast.
            else:
                items.append(inner)
        elif isinstance(last, Phrase) and token[0] == ".":
            items[-1] = Phrase(last.at_least(PRIMARY) + token)
        elif isinstance(last, Phrase):
            items.append(_INFIX[token])
        elif token[0] == "(" or token in "+-*&!~":
            # Two signs side by side would be another operator.
            items.append(_Operator(token, UNARY, STATEMENT, PRIMARY if token in "+-&" else UNARY))
        else:
            items.append(Phrase(token, bindings[int(token[1:-1])] if token[0] == "{" else PRIMARY))
    return _flattened(items)


def _flattened(items: Sequence[Phrase | _Operator]) -> Phrase:
    operators = {position: item for position, item in enumerate(items) if isinstance(item, _Operator)}
    if not operators:
        return Phrase(*items[0]) if items else Phrase("")
    texts = []
    for position, item in enumerate(items):
        before, after = operators.get(position - 1), operators.get(position + 1)
        need = max(before.right if before else STATEMENT, after.left if after else STATEMENT)
        texts.append(item.at_least(need) if isinstance(item, Phrase) else item.text)
    return Phrase("".join(texts), min(operator.binding for operator in operators.values()))
