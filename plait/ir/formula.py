"""A kernel's work as scalar expressions of an index, before any schedule maps them to a device."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

from plait.ir.graph import post_order
from plait.ir.index import Data, Index, Point, Var
from plait.ir.node import Source
from plait.ir.spec import DType, Extent

BINDERS = ("fold", "tile", "store")


class Term:
    """One value for each setting of its `free` variables. Equal terms are the same object. By `kind`:

    - literal: `param`, a Literal.
    - scalar: the by-value input `param`.
    - load: the tensor `param` at the address `index[0]`. Outside the tensor it is some value that nothing may use.
    - position: `index[0]` as a number.
    - nonnegative: whether `index[0] >= 0`.
    - apply: the elementwise operation `param[0]` of `args`, at the precision `param[1]`.
    - cast: `args[0]` as `dtype`.
    - choose: `args[1] if args[0] else args[2]`, worth a branch.
    - fold: the combiner `param` over `vars`, each element's state being `args`; "dot" sums `args[0] * args[1]`.
    - part: value number `param` of the fold `args[0]`.
    - tile: `args[0]` for every setting of `vars`, computed once and kept close by.
    - recall: the tile `args[0]` at the position `index`.
    - routine: the Routine node `param` as a whole, of `args`, each at the `fresh_point` of its operand's shape.
    - store: writes `args[0]` to the tensor `param` at the address `index[0]`, for every setting of `vars`.

    The terms that data-dependent indices need come last among `args`.
    """

    __slots__ = ("__weakref__", "args", "binders", "dtype", "free", "index", "kind", "param", "phase", "source", "vars")
    kind: str
    dtype: DType
    args: tuple[Term, ...]
    index: Point
    vars: tuple[Var, ...]
    param: Any
    free: frozenset[Var]
    binders: tuple[Term, ...]
    """The loops inside this term, itself included, that can run as soon as its free variables are known."""
    phase: int
    """How long a chain of those loops it waits for."""
    source: Source | None
    """A line that computes it. This is only for comments, and no part of what makes terms equal."""

    def __repr__(self) -> str:
        return f"{self.kind}<{self.param}>{list(self.vars or self.index)}"


_terms: WeakValueDictionary[tuple[Any, ...], Term] = WeakValueDictionary()


def term(
    kind: str, dtype: DType, *args: Term, index: Point = (), vars: tuple[Var, ...] = (), param: Any = None
) -> Term:
    key = (kind, dtype, args, index, vars, param)
    if (known := _terms.get(key)) is not None:
        return known
    new = Term()
    new.kind, new.dtype, new.index, new.vars, new.param = kind, dtype, index, vars, param
    new.source = None
    data = [atom.value for part in index for atom in part.atoms() if isinstance(atom, Data)]
    new.args = (*args, *dict.fromkeys(data))
    new.free = frozenset().union(*[arg.free for arg in new.args], *[part.free for part in index]).difference(vars)
    inner = dict.fromkeys(binder for arg in new.args for binder in arg.binders if binder.free.isdisjoint(vars))
    new.binders = (*inner, new) if kind in BINDERS else tuple(inner)
    new.phase = max((binder.phase for binder in inner), default=0) + (kind in BINDERS)
    return _terms.setdefault(key, new)


def walk(roots: Iterable[Term]) -> list[Term]:
    return post_order(roots, lambda t: t.args)


def volume(variables: Iterable[Var]) -> int:
    return math.prod(var.extent for var in variables)


def inside(binder: Term) -> list[Term]:
    """The terms that the loop of `binder` computes anew on each trip."""

    def varying(parent: Term) -> list[Term]:
        bound = (*binder.vars, *parent.vars)
        return [arg for arg in parent.args if not arg.free.isdisjoint(bound) or not arg.free <= binder.free]

    return post_order(varying(binder), varying)


def rebuild(
    old: Term, new: Mapping[Term, Term], values: Mapping[Var, Index] | None = None, vars: tuple[Var, ...] = ()
) -> Term:
    """`old` with those of its operands replaced that `new` has, and perhaps its variables and those that it binds."""
    data = {atom.value for part in old.index for atom in part.atoms() if isinstance(atom, Data)}
    args = [new.get(arg, arg) for arg in old.args[: len(old.args) - len(data)]]
    index = old.index
    if data or values:
        index = tuple(
            i.substitute(values or {}, lambda d: Index.of(Data(new.get(d.value, d.value), d.extent))) for i in index
        )
    made = term(old.kind, old.dtype, *args, index=index, vars=vars or old.vars, param=old.param)
    made.source = old.source
    return made


def replace(terms: Iterable[Term], change: Callable[[Term], Term]) -> dict[Term, Term]:
    """Rebuild `terms`, which come after their operands, passing each through `change`."""
    new: dict[Term, Term] = {}
    for old in terms:
        new[old] = change(rebuild(old, new))
    return new


@dataclass(frozen=True)
class Formula:
    """`stores`, for every setting of `rows`. Rows are independent of one another."""

    rows: tuple[Var, ...]
    stores: tuple[Term, ...]
    others: tuple[Term, ...] = ()
    """What a recurrence needs beside its stores."""

    @cached_property
    def terms(self) -> list[Term]:
        return walk(self.stores + self.others)

    @cached_property
    def is_ragged(self) -> bool:
        """Whether any of its loops has an extent that varies."""
        return any(type(var.extent) is Extent for var in (*self.rows, *(var for t in self.terms for var in t.vars)))

    def of_kind(self, *kinds: str) -> list[Term]:
        return [t for t in self.terms if t.kind in kinds]

    def changed(self, change: Callable[[Term], Term]) -> Formula:
        new = replace(self.terms, change)
        return Formula(self.rows, tuple(new[store] for store in self.stores))

    def cut(self, var: Var, outer: Var, inner: Var) -> Formula:
        """The formula with two loops in place of each over `var`."""

        def opened(variables: tuple[Var, ...]) -> tuple[Var, ...]:
            return tuple(new for old in variables for new in ((outer, inner) if old == var else (old,)))

        values, new = {var: Index.of(outer) * inner.extent + Index.of(inner)}, dict[Term, Term]()
        for old in self.terms:
            new[old] = rebuild(old, new, values, opened(old.vars))
        return Formula(opened(self.rows), tuple(new[store] for store in self.stores))

    def substituted(self, given: Mapping[Term, Term]) -> Formula:
        """The formula with each key of `given` replaced by its value."""
        new = dict(given)
        for old in self.terms:
            if old not in given:
                new[old] = rebuild(old, new)
        return Formula(self.rows, tuple(new[store] for store in self.stores))

    @cached_property
    def outermost(self) -> list[Term]:
        """The loops that run once for each row, in order."""
        return sorted(dict.fromkeys(binder for store in self.stores for binder in store.binders), key=lambda b: b.phase)

    @cached_property
    def slots(self) -> dict[Term, int]:
        """The storage of each tile. A tile takes over that of one whose last reader has finished."""
        last_read: dict[Term, int] = {}
        for binder in self.outermost:
            for reader in post_order(binder.args, lambda t: () if t in self.outermost else t.args):
                last_read[reader] = binder.phase
        slots: dict[Term, int] = {}
        holders: list[Term] = []
        for tile in sorted(self.of_kind("tile"), key=lambda t: t.phase):
            # A tile that ignores some row variable is kept from one row to the next.
            free = [
                slot
                for slot, old in enumerate(holders)
                if old.dtype == tile.dtype
                and all(t in self.outermost and t.free == set(self.rows) for t in (old, tile))
                and last_read[old] < tile.phase
            ]
            slots[tile] = free[0] if free else len(holders)
            holders[slots[tile] : slots[tile] + 1] = [tile]
        return slots
