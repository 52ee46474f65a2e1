"""A kernel's indices and control flow. A value is a vector when its index depends on the lane variable."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from plait.codegen import arithmetic
from plait.codegen.ctext import Code, type_name, unsigned
from plait.codegen.halves import Halves
from plait.codegen.statements import Value
from plait.ir.index import ZERO, Atom, Data, Index, Op, Trip, Var
from plait.ir.spec import BOOL, INT32, INT64, DType
from plait.ir.target import Target


class Lanes(NamedTuple):
    """A vector that is used as an index."""

    value: Value
    free: frozenset[Var]


@cache
def lane_index(lanes: int) -> Index:
    return Index.of(Var("lane", lanes))


def lane_of(*indices: Index) -> Var | None:
    return next((var for index in indices for var in index.free if var.name == "lane"), None)


@cache
def _ramp(dtype: DType, lanes: int) -> str:
    steps = ", ".join(arithmetic.constant(dtype.type(k)).template for k in range(lanes))
    return f"(({type_name(dtype, lanes)})({steps}))"


class Machine(Halves):
    def __init__(self, target: Target, group_size: int, index_dtype: DType) -> None:
        super().__init__(target, group_size, index_dtype)
        self._values: dict[Var, Value] = {}
        self._variables: dict[tuple[Value, int], Var] = {}
        self.streams = False
        """Whether large results go past the cache."""
        self.general = False
        """Whether the kernel should serve other sizes too, at the price of a few tests that these would not need."""
        self.counters: list[str] = []
        """The counters of loops around the kernel that it takes as arguments."""
        self.thread = self.named(self.leaf("name", "thread", index_dtype), group_size)

    def named(self, value: Value, extent: int) -> Index:
        """An index variable for a value that is known to lie in `range(extent)`."""
        var = self._variables.setdefault((value, extent), Var(f"v{len(self._variables)}", extent))
        self._values[var] = value
        return Index(0, {var: 1}) if self.general and extent else Index.of(var)

    def up_to(self, n: int, role: Hashable) -> Index:
        """`n`, of which a general kernel knows only that it is no greater."""
        return self.named(self.size(n, role), n + 1) if self.general else Index(n)

    def stretch(self, at: Index, steps: int, total: int) -> tuple[Index, Index]:
        """In a general kernel: where the stretch number `at` of so many steps starts, and how many of them it has."""
        dtype, most = self.index_dtype, self.size(steps, (at, "steps"))
        first = self.emit(Code("({0} * {1})"), self.index(at), most, dtype=dtype)
        count = self.emit(Code("min({0}, {1} - {2})"), most, self.size(total, (at, "total")), first, dtype=dtype)
        return self.named(first, total), self.named(count, steps + 1)

    def narrow(self, index: Index, extent: int) -> Index:
        """The same index, with the knowledge that it lies in `range(extent)`."""
        return index if index.low >= 0 and index.high < extent else self.named(self.index(index), extent)

    def at_most(self, index: Index, limit: int, granule: int = 1) -> Index:
        """`min(index, limit)` for an index that is not negative. Both are multiples of `granule`."""
        if index.high <= limit or index.low >= limit:
            return index if index.high <= limit else Index(limit)
        most = self.size(limit // granule, index) if self.general else self.constant(limit // granule, self.index_dtype)
        operands = self.index(index // granule), most
        least = self.emit(Code("({0} < {1} ? {0} : {1})"), *operands, dtype=self.index_dtype)
        return self.named(least, limit // granule + 1) * granule

    def from_data(self, value: Value, extent: int) -> Index:
        """An integer value as an index, clamped into `range(extent)`."""
        if value.number is not None:
            return Index(int(value.number)).clamp(extent)
        if value.lanes > 1:
            return Index.of(Data(Lanes(value, lane_index(value.lanes).free), extent))
        wide = self.cast(value, max(value.dtype, self.index_dtype, key=lambda dtype: dtype.itemsize))
        inside = self.apply("minimum", self.apply("maximum", wide, 0), extent - 1)
        return self.named(self.cast(inside, self.index_dtype), extent)

    def at_lane(self, index: Index, lane: Var, k: int) -> Index:
        return index.substitute(
            {lane: Index(k)}, lambda data: self.from_data(self.lane(data.value.value, k), data.extent)
        )

    def index(self, index: Index) -> Value:
        """The value of an index that is the same in every lane."""
        dtype, parts = self.index_dtype, []
        for atom, scale in sorted(index.terms.items(), key=lambda term: -abs(term[1])):
            value = self._atom(atom)
            parts.append(value if scale == 1 else self.part("product", "", (self.constant(scale, dtype), value), dtype))
        if not parts:
            return self.constant(index.offset, dtype)
        total = parts[0]
        if len(parts) > 1 or total.kind == "product":
            total = self.value(Code(""), tuple(parts), dtype, 1, kind="sum")
        return self.part("sum", "", (total, self.constant(index.offset, dtype)), dtype) if index.offset else total

    def _atom(self, atom: Atom) -> Value:
        if isinstance(atom, Trip) and atom not in self._values:
            self.counters.append(self.declare(str(atom), "value", INT64))
            self._values[atom] = self.leaf("c", f"(({type_name(self.index_dtype)}){atom})", self.index_dtype)
        if isinstance(atom, Var):
            return self._values[atom]
        assert isinstance(atom, Op)
        dtype, inner, n = self.index_dtype, atom.inner, atom.n
        if atom.kind == "clamp":
            value = self._with_number("max({0}, {1})", self.index(inner), 0) if inner.low < 0 else self.index(inner)
            return self._with_number("min({0}, {1})", value, n - 1) if inner.high >= n else value
        # C rounds towards zero, and divides unsigned numbers faster, so the dividend is first made positive.
        lift = -min(inner.low // n, 0)
        dividend = self.index(inner + lift * n)
        if atom.kind == "%" and inner.high + lift * n < 2 * n:
            return self._with_number("({0} < {1} ? {0} : {0} - {1})", dividend, n)
        code = Code(f"(({type_name(dtype)})({{0}} {'/' if atom.kind == '//' else '%'} {{1}}))")
        value = self.emit(code, dividend, self.constant(n, unsigned(dtype)), dtype=dtype)
        return self._with_number("({0} - {1})", value, lift) if lift and atom.kind == "//" else value

    def _with_number(self, template: str, value: Value, n: int) -> Value:
        """Indices never overflow, so they need none of the casts that make NumPy's integers wrap around."""
        return self.emit(Code(template), value, self.constant(n, self.index_dtype), dtype=self.index_dtype)

    def position(self, index: Index, dtype: DType) -> Value:
        """An index as a value of `dtype`, in every lane."""
        lane = lane_of(index)
        if lane is None:
            return self.cast(self.index(index), dtype) if index.terms else self.constant(index.offset, dtype)
        if (stride := index.stride(lane)) is None:
            return self.pack([self.position(self.at_lane(index, lane, k), dtype) for k in range(lane.extent)])
        ramp = self.leaf("c", _ramp(dtype, lane.extent), dtype, lane.extent)
        first = self.position(index - Index.of(lane) * stride, dtype)
        return self.apply("add", first, self.apply("multiply", ramp, stride))

    def nonnegative(self, index: Index) -> Value:
        if index.low >= 0 or index.high < 0:
            return self.constant(index.low >= 0, BOOL)
        if (lane := lane_of(index)) and not lane_of(coarse := index // lane.extent):
            index, lane = coarse, None
        dtype = self.index_dtype if lane is None else INT32 if max(-index.low, index.high) < 2**30 else INT64
        if lane and not self.target.is_cpu and index.stride(lane):
            return self.pack([self.nonnegative(self.at_lane(index, lane, k)) for k in range(lane.extent)])
        if lane or self.target.is_cpu:
            return self.apply("greater_equal", self.position(index, dtype), 0)
        # Tests that differ only in their offsets share the rest.
        return self.apply("greater_equal", self.position(index - index.offset, dtype), -index.offset)

    @contextmanager
    def loop(self, count: Index) -> Iterator[Index]:
        if count == Index(1):
            yield ZERO
        else:
            trips = (
                self.emit(Code("({0})"), self.index(count), dtype=self.index_dtype)
                if count.terms
                else self.index(count)
            )
            with self.block("loop", trips) as counter:
                yield self.named(counter, count.high)

    @contextmanager
    def trips(self, counter: Trip | None) -> Iterator[None]:
        """A loop of the user's program. Without a counter it runs until `leave_unless` ends it."""
        with self.block("loop", self.constant(counter.extent if counter else 2, self.index_dtype)) as trip:
            if counter:
                self._values[counter] = trip
            yield
            if not counter:
                self.do(Code("{0} = 0"), trip)

    def leave_unless(self, condition: Value) -> None:
        self.do(Code("if (!({0})) break"), condition)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        if condition.number:
            yield
        else:
            with self.block("if", condition):
                yield

    def any_lane(self, condition: Value) -> Value:
        return condition if condition.lanes == 1 else self.emit(Code("any({0})"), condition, dtype=BOOL)

    def barrier(self) -> None:
        if self.group_size > 1:
            self.do(Code("barrier(CLK_LOCAL_MEM_FENCE)"))
