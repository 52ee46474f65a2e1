"""Integer index arithmetic: sums of bounded atoms, kept in one canonical form.

Every variable knows its range, so `(8*i + j) // 8` is `i` when `j < 8`. That is what lets a chain of slices,
reshapes and transposes collapse into one affine address.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

_LARGEST_DIVIDEND = 1 << 30
"""Kernels compute indices in 32 bits where their arrays allow, so a simplification must not make larger ones."""


class Var(NamedTuple):
    """A variable in `range(extent)`: an axis of a view (named by its position), or a loop's counter."""

    name: Hashable
    extent: int

    def __str__(self) -> str:
        return f"i{self.name}" if isinstance(self.name, int) else str(self.name)


class Trip(Var):
    """A loop's counter as its body sees it. It is fixed for a whole trip, so it is not among an index's `free`."""

    __slots__ = ()


class Op(NamedTuple):
    """An atom that is not affine: `inner // n`, `inner % n`, or `inner` clamped into `range(n)`."""

    kind: str
    inner: Index
    n: int

    def __str__(self) -> str:
        return f"clamp({self.inner}, {self.n})" if self.kind == "clamp" else f"(({self.inner}) {self.kind} {self.n})"


class Data(NamedTuple):
    """An index that comes from array data, clamped into `range(extent)`. `value.free` holds its variables."""

    value: Any
    extent: int

    def __str__(self) -> str:
        return f"data({self.value})"


Atom = Var | Op | Data


def _bounds(atom: Atom) -> tuple[int, int]:
    if not isinstance(atom, Op):
        return 0, max(atom.extent - 1, 0)
    if atom.kind == "//":
        return atom.inner.low // atom.n, atom.inner.high // atom.n
    if atom.kind == "%":
        return 0, atom.n - 1
    return max(atom.inner.low, 0), min(atom.inner.high, atom.n - 1)


def variables(atom: Atom) -> frozenset[Var]:
    """The variables that an atom depends on."""
    if isinstance(atom, Var):
        return frozenset(() if type(atom) is Trip else (atom,))
    return atom.inner.free if isinstance(atom, Op) else atom.value.free


class Index:
    """`offset + sum(coefficient * atom)`, with its bounds `low <= value <= high`. Immutable."""

    __slots__ = ("_hash", "free", "high", "low", "offset", "terms")

    def __init__(self, offset: int = 0, terms: Mapping[Atom, int] | None = None) -> None:
        self.offset = low = high = offset
        self.terms: dict[Atom, int] = {}
        free: list[Var] = []
        for atom, scale in terms.items() if terms else ():
            if scale:
                self.terms[atom] = scale
                if type(atom) is Var:
                    least, most = 0, atom.extent - 1 if atom.extent else 0
                    free.append(atom)
                else:
                    least, most = _bounds(atom)
                    free += variables(atom)
                low += scale * (least if scale > 0 else most)
                high += scale * (most if scale > 0 else least)
        self.low: int = low
        self.high: int = high
        self.free = frozenset(free)
        self._hash: int | None = None

    @staticmethod
    def of(atom: Atom) -> Index:
        index = Index(0, {atom: 1})
        return Index(index.low) if index.low == index.high else index

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((self.offset, frozenset(self.terms.items())))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.offset == other.offset and self.terms == other.terms

    def __repr__(self) -> str:
        parts = [f"{scale}*{atom}" if scale != 1 else str(atom) for atom, scale in self.terms.items()]
        return " + ".join([*parts, str(self.offset)] if self.offset or not parts else parts).replace("+ -", "- ")

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, Index):
            if other.terms:
                return combine([(self, 1), (other, 1)])
            other = other.offset
        if not other:
            return self
        moved = Index(self.offset + other)
        moved.terms, moved.free, moved.low, moved.high = self.terms, self.free, self.low + other, self.high + other
        return moved

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, scale: int) -> Index:
        return self if scale == 1 else Index(self.offset * scale, {a: c * scale for a, c in self.terms.items()})

    def __floordiv__(self, n: int) -> Index:
        if n == 1:
            return self
        if self.low // n == self.high // n:
            return Index(self.low // n)
        whole, rest = self._split(n)
        if rest.low // n == rest.high // n:
            return whole + rest.low // n
        if factored := rest._factor(n):
            return whole + factored[1] // (n // factored[0])
        atom = rest.atom
        if isinstance(atom, Op) and atom.kind == "//":
            return whole + atom.inner // (atom.n * n)
        return whole + Index.of(Op("//", rest, n))

    def __mod__(self, n: int) -> Index:
        rest = self._split(n)[1]
        if rest.low // n == rest.high // n:
            return rest - rest.low // n * n
        if factored := rest._factor(n):
            divisor, coarse, fine = factored
            return coarse % (n // divisor) * divisor + fine
        for atom, scale in rest.terms.items():
            if isinstance(atom, Op) and atom.kind == "%" and atom.n * scale % n == 0:
                opened = combine([(rest, 1), (Index.of(atom), -scale), (atom.inner, scale)])
                if abs(scale) == 1 or max(-opened.low, opened.high) < _LARGEST_DIVIDEND:
                    return opened % n
        return Index.of(Op("%", rest, n))

    def clamp(self, n: int) -> Index:
        """The nearest value in `range(n)`."""
        return self if self.low >= 0 and self.high < n else _clamped(self, n)

    def _split(self, n: int) -> tuple[Index, Index]:
        """`whole` and `rest` with `self == n*whole + rest`."""
        whole = {atom: scale // n for atom, scale in self.terms.items() if scale % n == 0}
        rest = {atom: scale for atom, scale in self.terms.items() if scale % n}
        return Index(self.offset // n, whole), Index(self.offset % n, rest)

    def _factor(self, n: int) -> tuple[int, Index, Index] | None:
        """A divisor `d` of `n` with `self == d*coarse + fine` and `0 <= fine < d`, if there is one."""
        for divisor in sorted({math.gcd(scale, n) for scale in self.terms.values()} - {1}, reverse=True):
            coarse, fine = self._split(divisor)
            if (carry := fine.low // divisor) == fine.high // divisor:
                return divisor, coarse + carry, fine - carry * divisor
        return None

    @property
    def atom(self) -> Atom | None:
        """The atom, if this is exactly one, and not a `Trip`."""
        if self.offset == 0 and len(self.terms) == 1:
            ((atom, scale),) = self.terms.items()
            if scale == 1 and type(atom) is not Trip:
                return atom
        return None

    def atoms(self) -> Iterator[Atom]:
        """Every atom, nested ones too."""
        for atom in self.terms:
            yield atom
            if isinstance(atom, Op):
                yield from atom.inner.atoms()

    def stride(self, var: Var) -> int | None:
        """The change for one step of `var`; None if that is not the same for every step."""
        if any(var in variables(atom) for atom in self.terms if not isinstance(atom, Var)):
            return None
        return self.terms.get(var, 0)

    def multiple_of(self, n: int) -> bool:
        return self.offset % n == 0 and all(scale % n == 0 for scale in self.terms.values())

    def substitute(self, values: Mapping[Var, Index], data: Callable[[Data], Index] = lambda d: Index.of(d)) -> Index:
        """Replace variables, all at once, and simplify. `data` gives the replacement of each data-dependent atom."""
        parts = []
        for atom, scale in self.terms.items():
            if isinstance(atom, Var):
                part = values[atom] if atom in values else Index.of(atom)
            elif isinstance(atom, Data):
                part = data(atom)
            else:
                inner, n = atom.inner.substitute(values, data), atom.n
                part = inner // n if atom.kind == "//" else inner % n if atom.kind == "%" else inner.clamp(n)
            parts.append((part, scale))
        if len(parts) == 1 and parts[0][1] == 1:
            return parts[0][0] + self.offset
        return combine(parts, self.offset)

    def evaluate(self, values: Mapping[Any, Any]) -> Any:
        """The value, given an integer or an integer array for the name of each variable."""
        total: Any = self.offset
        for atom, scale in self.terms.items():
            if isinstance(atom, Op):
                inner, n = atom.inner.evaluate(values), atom.n
                part = inner // n if atom.kind == "//" else inner % n if atom.kind == "%" else np.clip(inner, 0, n - 1)
            else:
                part = values[atom[0]]
            total = total + scale * part
        return total


ZERO = Index()
Point = tuple[Index, ...]
"""A position in an array: one index for each axis."""


def _clamped(index: Index, n: int) -> Index:
    if index.high <= 0 or index.low >= n - 1:
        return Index(0 if index.high <= 0 else max(n - 1, 0))
    return Index.of(Op("clamp", index, n))


def combine(parts: Iterable[tuple[Index, int]], offset: int = 0) -> Index:
    """`offset + sum(index * scale)`, with each `n*(x // n) + x % n` put back together as `x`."""
    terms: dict[Atom, int] = {}
    for index, scale in parts:
        offset += index.offset * scale
        for atom, coefficient in index.terms.items():
            terms[atom] = terms.get(atom, 0) + coefficient * scale
    total = Index(offset, terms)
    for atom, scale in total.terms.items():
        if isinstance(atom, Op) and atom.kind == "%":
            quotient = atom.inner // atom.n
            if all(terms.get(a) == c * scale * atom.n for a, c in quotient.terms.items()):
                return combine([(total, 1), (Index.of(atom), -scale), (quotient, -scale * atom.n), (atom.inner, scale)])
    return total


def axes_of(shape: Sequence[int]) -> Point:
    """The general position in an array of this shape, in the variables that a view's index map uses."""
    return tuple(Index.of(Var(axis, extent)) for axis, extent in enumerate(shape))


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    """Row-major strides, in elements."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def flatten(point: Point, shape: Sequence[int]) -> Index:
    """The row-major address of a position."""
    return combine(zip(point, dense_strides(shape), strict=True))


def unflatten(address: Index, shape: Sequence[int]) -> Point:
    """The position of a row-major address that lies inside the array."""
    if 0 in shape:
        return (ZERO,) * len(shape)
    point = []
    for extent in reversed(shape[1:]):
        point.append(address % extent)
        address //= extent
    return (address if shape[0] > 1 else ZERO, *reversed(point)) if shape else ()
