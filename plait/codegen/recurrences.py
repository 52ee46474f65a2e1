"""Runs a loop for each row by itself, with what it carries in variables."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping, Sequence
from functools import reduce

from plait.codegen import memory
from plait.codegen.loops import Copy, NestEvaluator
from plait.codegen.machine import Machine, lane_of
from plait.codegen.memory import Tensor
from plait.codegen.statements import Value
from plait.codegen.terms import Arm, Env
from plait.ir.formula import Term
from plait.ir.index import Index
from plait.ir.node import Node
from plait.ir.schedule import Nest
from plait.ir.spec import BOOL
from plait.ir.target import CACHE_LINE

Element = tuple[Node, Index, int]
"""A carried tensor, where a row starts in it, and an offset from there."""


_PAGE = 4096
_TRIPS_AHEAD = 8


class RecurrenceEvaluator(NestEvaluator):
    def __init__(self, m: Machine, tensors: Mapping[Node, Tensor], nest: Nest) -> None:
        super().__init__(m, tensors, nest)
        assert nest.recurrence is not None
        self.loop = nest.recurrence
        self.state: dict[Element, Value] = {}

    def _element(self, load: Term, env: Env) -> Element:
        origin = self.loop.origins[load.param]
        return load.param, origin.substitute(env), (load.index[0] - origin).substitute(env).offset

    def _value(
        self, t: Term, env: Env, known: MutableMapping[Term, Value], arms: dict[Arm, list[Term]], arm: Arm
    ) -> Value:
        if self.state and t.kind == "load" and t.param in self.loop.origins:
            # Only a side of a choice that is not taken reads past the row's own elements.
            return self.state.get(self._element(t, env)) or self.m.constant(0, t.dtype)
        return super()._value(t, env, known, arms, arm)

    def _all(self, roots: Sequence[Term], copies: Sequence[Copy]) -> list[dict[Term, Value]]:
        self._run_ready([binder for root in roots for binder in root.binders], copies)
        return self.values(roots, [copy.env for copy in copies])

    def _run_rows(self, copies: Sequence[Copy]) -> None:
        m, loop, count = self.m, self.loop, len(self.loop.first)
        final, filling = self.formula.stores[:count], self.formula.stores[count:]
        elements = [[self._element(load, copy.env) for load in loop.first] for copy in copies]
        variables: dict[Element, Value] = {}
        for own, found in zip(elements, self._all(loop.first, copies), strict=True):
            for element, load in zip(own, loop.first, strict=True):
                lane = lane_of(element[1])
                if element not in variables:
                    variables[element] = m.variable("carried", m.widen(found[load], lane.extent if lane else 1))
        with m.trips(loop.counter):
            self.state = {element: m.read(variable) for element, variable in variables.items()}
            self._prefetch(copies)
            going = self._test(loop.test, copies) if loop.test else None
            computed = self._all([arg for store in self.formula.stores for arg in store.args], copies)
            self._store(filling, copies, [[found[store.args[0]] for store in filling] for found in computed])
            after = {}
            for position, (own, found) in enumerate(zip(elements, computed, strict=True)):
                for element, store in zip(own, final, strict=True):
                    new = found[store.args[0]]
                    after[element] = m.apply("where", going[position], new, self.state[element]) if going else new
            for element, value in after.items():
                m.assign(variables[element], m.widen(value, variables[element].lanes))
        self.state = {}
        self._store(final, copies, [[m.read(variables[element]) for element in own] for own in elements])

    def _prefetch(self, copies: Sequence[Copy]) -> None:
        """A CPU does not foresee reads that lie a long row apart."""
        if not ((counter := self.loop.counter) and self.m.target.is_cpu):
            return
        for load in self.formula.of_kind("load"):
            stride = load.index[0].terms.get(counter, 0)
            if load.free <= set(self.formula.rows) and not load.args and abs(stride) * load.dtype.itemsize > _PAGE // 4:
                for copy in copies:
                    address = load.index[0].substitute(copy.env) + _TRIPS_AHEAD * stride
                    lanes = lane.extent if (lane := lane_of(address)) else 1
                    for offset in range(0, lanes, CACHE_LINE // load.dtype.itemsize):
                        memory.prefetch(self.m, self.tensors[load.param], address + offset)

    def _test(self, test: Term, copies: Sequence[Copy]) -> list[Value] | None:
        """Leave the loop once all have finished. Gives the rows that go on, unless that is all of them."""
        m, going = self.m, [found[test] for found in self._all([test], copies)]
        anyone = reduce(lambda a, b: m.apply("bitwise_or", a, b), dict.fromkeys(going), m.constant(False, BOOL))
        m.leave_unless(m.any_lane(anyone))
        return going if anyone.lanes > 1 or len(set(going)) > 1 else None

    def _store(self, stores: Sequence[Term], copies: Sequence[Copy], values: Sequence[Sequence[Value]]) -> None:
        writes: dict[Tensor, list[tuple[Index, Value]]] = {}
        for copy, own in zip(copies, values, strict=True):
            for store, value in zip(stores, own, strict=True):
                writes.setdefault(self.tensors[store.param], []).append((store.index[0].substitute(copy.env), value))
        with self.m.when(self._is_leader()):
            for tensor, items in writes.items():
                memory.store(self.m, tensor, items)
