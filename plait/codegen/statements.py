"""Builds a kernel's statements in SSA form.

Equal values are made once, and each in the outermost loop that has its operands. `finish` drops what is unused, folds
single uses into their users, and gives the kernel as plain tuples with its numbers set apart.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from plait.codegen.ctext import Code, register_dtype, type_name
from plait.ir.node import Source
from plait.ir.spec import DType

_DEEPEST_EXPRESSION = 5


class Expr(NamedTuple):
    """By `kind`: a "name"; a "number", given by its position; an "element" of an array; a "sum" or "product" of
    indices; or "c", a template over its operands."""

    kind: str
    text: str
    operands: tuple[Expr, ...] = ()


class Statement(NamedTuple):
    """By `kind`: "let" or "set" the variable `name`; "do" an expression; "loop" so many times; or "if"."""

    kind: str
    name: str
    expr: Expr
    body: tuple[Statement, ...] = ()


class Declaration(NamedTuple):
    """By `space`: "in", "out" or "value" for parameters, "local" or "private" for an array of `size`,
    "let" or "mutable". A "shared" parameter is written by some work-items and then read by others."""

    name: str
    space: str
    dtype: DType
    lanes: int = 1
    size: int = 0


class Skeleton(NamedTuple):
    """A kernel without its numbers. Equal skeletons can share compiled code."""

    declarations: tuple[Declaration, ...]
    body: tuple[Statement, ...]
    helpers: tuple[str, ...]
    group_size: int
    index_dtype: DType
    number_dtypes: tuple[DType, ...]
    sizes: tuple[int, ...]
    """The positions of the numbers that should be arguments."""
    outlines: bool = False
    """Whether long helpers that it uses often are called, which is quicker to build and slower to run."""


class Finished(NamedTuple):
    skeleton: Skeleton
    numbers: tuple[np.generic, ...]
    sources: list[list[Source | None]]
    """For each statement without a body, in order, the user's line of each of its values."""


@dataclass(eq=False)
class Scope:
    depth: int
    is_branch: bool = False
    open: bool = True
    items: list[Value | Effect] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Value:
    kind: str
    text: str
    operands: tuple[Value, ...]
    dtype: DType
    lanes: int
    scope: Scope
    helpers: tuple[str, ...] = ()
    number: Any = None
    """Its value, if it is a constant."""
    listed: bool = False
    """Whether it is a statement of its scope, rather than always part of its users."""
    ordered: bool = False
    """Whether it reads memory or a variable, and so must not move past an effect."""
    source: Source | None = None
    pinned: bool = False
    """Whether it is computed where it was made, even if it has one use. A CPU overlaps only nearby instructions."""


class Effect(NamedTuple):
    kind: str
    name: str
    value: Value
    body: Scope | None = None


class Builder:
    def __init__(self, group_size: int, index_dtype: DType) -> None:
        self.group_size, self.index_dtype = group_size, index_dtype
        self.scopes = [Scope(0)]
        self.declarations: dict[str, Declaration] = {}
        self._known: dict[tuple[Any, ...], Value] = {}
        self._recent: dict[tuple[Any, ...], Value] = {}
        """What has been read from changing memory since the last effect."""
        self.source: Source | None = None
        """The user's line that new values come from."""
        self.sizes: dict[Value, np.generic] = {}
        self._lazy = False
        self._era = self._floor = 0

    def declare(self, prefix: str, space: str, dtype: DType, lanes: int = 1, size: int = 0) -> str:
        name = f"{prefix}{len(self.declarations) if space in ('mutable', 'local', 'private') else ''}"
        self.declarations[name] = Declaration(name, space, dtype, lanes, size)
        return name

    def leaf(self, kind: str, text: str, dtype: DType, lanes: int = 1, number: Any = None) -> Value:
        key = (kind, text, dtype, lanes)
        if key not in self._known:
            self._known[key] = Value(kind, text, (), dtype, lanes, self.scopes[0], number=number)
        return self._known[key]

    def size(self, n: int, role: Hashable) -> Value:
        """A number that the skeleton does not depend on. It is apart from all equal numbers with another `role`."""
        value = self._known.setdefault(("size", n, role), Value("number", "", (), self.index_dtype, 1, self.scopes[0]))
        self.sizes[value] = self.index_dtype.type(n)
        return value

    def part(self, kind: str, text: str, operands: tuple[Value, ...], dtype: DType) -> Value:
        """A piece of an expression that never has a name of its own."""
        key = (kind, text, operands)
        if key not in self._known:
            scope = max((operand.scope for operand in operands), key=lambda s: s.depth)
            self._known[key] = Value(kind, text, operands, dtype, 1, scope)
        return self._known[key]

    def value(
        self, code: Code, operands: tuple[Value, ...], dtype: DType, lanes: int, kind: str = "c", reads: str = ""
    ) -> Value:
        """`reads` is "constant" for memory that the kernel never writes, and "changing" for anything else."""
        key = (kind, code.template, operands, dtype, lanes, self._era if reads else 0)
        if (known := self._known.get(key) or self._recent.get(key)) and known.scope.open:
            return known
        depth = max((operand.scope.depth for operand in operands), default=0)
        if reads:
            depth = len(self.scopes) - 1 if reads == "changing" else max(depth, self._floor)
        # Work is hoisted out of loops, but not out of a branch alone.
        while depth + 1 < len(self.scopes) and self.scopes[depth + 1].is_branch and not self._lazy:
            depth += 1
        value = Value(kind, code.template, operands, dtype, lanes, self.scopes[depth], code.helpers, source=self.source)
        value.ordered = bool(reads) or any(operand.ordered and not operand.listed for operand in operands)
        if not self._lazy:
            value.listed = True
            value.scope.items.append(value)
            (self._recent if reads == "changing" else self._known)[key] = value
        return value

    def forget_reads(self) -> None:
        """Memory that is "constant" from here on may have been written before, so no later read moves above this."""
        self._era, self._floor = self._era + 1, len(self.scopes) - 1

    @contextmanager
    def lazily(self) -> Iterator[None]:
        """Values made here are written out where they are used, so that `?:` evaluates only the side it takes."""
        before, self._lazy = self._lazy, True
        yield
        self._lazy = before

    def variable(self, prefix: str, initial: Value) -> Value:
        name = self.declare(prefix, "mutable", register_dtype(initial.dtype), initial.lanes)
        variable = self.leaf("name", name, initial.dtype, initial.lanes)
        self.assign(variable, initial)
        return variable

    def read(self, variable: Value) -> Value:
        return self.value(Code("{0}"), (variable,), variable.dtype, variable.lanes, reads="changing")

    def assign(self, variable: Value, value: Value) -> None:
        self._effect(Effect("set", variable.text, value))

    def _effect(self, effect: Effect) -> None:
        self.scopes[-1].items.append(effect)
        self._recent.clear()

    def do(self, code: Code, *operands: Value) -> None:
        call = Value(
            "c", code.template, operands, self.index_dtype, 1, self.scopes[-1], code.helpers, source=self.source
        )
        self._effect(Effect("do", "", call))

    @contextmanager
    def block(self, kind: str, value: Value) -> Iterator[Value]:
        """A "loop" of `value` trips, which gives its counter, or an "if"."""
        scope = Scope(len(self.scopes), is_branch=kind == "if")
        name = self.declare("i", "mutable", self.index_dtype) if kind == "loop" else ""
        self.scopes.append(scope)
        self._recent.clear()
        yield Value("name", name, (), self.index_dtype, 1, scope)
        self.scopes.pop().open = False
        self._effect(Effect(kind, name, value, scope))

    def finish(self) -> Finished:
        return _Finisher(self).result()


class _Finisher:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.uses: dict[Value, list[tuple[Scope, int, int]]] = {}
        """For each use of a value: the scope, the number of effects after it there, and its depth in an expression."""
        self.named: dict[Value, str] = {}
        self.declarations = dict(builder.declarations)
        self.helpers: dict[str, None] = {}
        self.numbers: dict[Value, int] = {}
        self.sources: list[list[Source | None]] = []

    def result(self) -> Finished:
        builder = self.builder
        self._count(builder.scopes[0])
        body = self._statements(builder.scopes[0])
        numbers = tuple(builder.sizes.get(value, value.number) for value in self.numbers)
        sizes = tuple(position for value, position in self.numbers.items() if value in builder.sizes)
        declarations, dtypes = tuple(self.declarations.values()), tuple(number.dtype for number in numbers)
        skeleton = Skeleton(
            declarations, body, tuple(self.helpers), builder.group_size, builder.index_dtype, dtypes, sizes
        )
        return Finished(skeleton, numbers, self.sources)

    def _use(self, value: Value, place: tuple[Scope, int, int]) -> None:
        if value.listed:
            self.uses.setdefault(value, []).append(place)
        else:
            self._use_operands(value, place)

    def _use_operands(self, value: Value, place: tuple[Scope, int, int]) -> None:
        for position, operand in enumerate(value.operands):
            for _ in range(value.text.count(f"{{{position}}}") if value.kind == "c" else 1):
                self._use(operand, place)

    def _count(self, scope: Scope) -> None:
        effects = 0
        for item in reversed(scope.items):
            if isinstance(item, Effect):
                effects += 1
                if item.body:
                    self._count(item.body)
                # A loop's count and a branch's condition are named, since they are read again inside.
                for _ in range(2 if item.body else 1):
                    self._use(item.value, (scope, effects, 0))
            elif uses := self.uses.get(item):
                user, later, depth = uses[0]
                if (
                    len(uses) > 1
                    or item.pinned
                    or user is not scope
                    or depth >= _DEEPEST_EXPRESSION
                    or (item.ordered and later != effects)
                ):
                    self.named[item] = ""
                    self._use_operands(item, (scope, effects, 0))
                else:
                    self._use_operands(item, (scope, later, depth + (item.kind == "c" and bool(item.operands))))

    def _statements(self, scope: Scope) -> tuple[Statement, ...]:
        statements = []
        for item in scope.items:
            if isinstance(item, Effect):
                expr = self._expr(item.value, []) if item.body else self._whole(item.value)
                body = self._statements(item.body) if item.body else ()
                if body or not item.body:
                    statements.append(Statement(item.kind, item.name, expr, body))
            elif item in self.named:
                expr, name = self._whole(item), f"t{len(self.declarations)}"
                self.named[item] = name
                self.declarations[name] = Declaration(name, "let", register_dtype(item.dtype), item.lanes)
                statements.append(Statement("let", name, expr))
        return tuple(statements)

    def _whole(self, value: Value) -> Expr:
        self.sources.append([])
        return self._expr(value, self.sources[-1])

    def _expr(self, value: Value, sources: list[Source | None]) -> Expr:
        if name := self.named.get(value):
            return Expr("name", name)
        if value.kind == "number":
            return Expr("number", str(self.numbers.setdefault(value, len(self.numbers))))
        operands = tuple([self._expr(operand, sources) for operand in value.operands])
        sources.append(value.source)
        if value.helpers:
            self.helpers.update(dict.fromkeys(value.helpers))
        text = _without_idle_casts(value) if "as_" in value.text else value.text
        return operands[0] if text == "{0}" else Expr(value.kind, text, operands)


def _without_idle_casts(value: Value) -> str:
    """The template, less each `as_` of a vector that has that type already."""
    text = value.text
    for position, operand in enumerate(value.operands):
        if operand.lanes > 1 and operand.dtype == register_dtype(operand.dtype):
            text = text.replace(f"as_{type_name(operand.dtype, operand.lanes)}({{{position}}})", f"{{{position}}}")
    return text
