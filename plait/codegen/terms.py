"""Evaluates a formula's terms at several points at once."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from functools import lru_cache

from plait.codegen import arithmetic, memory
from plait.codegen.machine import Machine, lane_of
from plait.codegen.memory import Tensor
from plait.codegen.statements import Value
from plait.ir.formula import BINDERS, Term
from plait.ir.graph import post_order
from plait.ir.index import Index, Var
from plait.ir.node import Node

Env = Mapping[Var, Index]
"""What each of a formula's variables is, in terms of the kernel's own."""
Arm = tuple[tuple[Term, int], ...]
"""A path through nested choices, each with the side taken."""


def _operands(t: Term) -> tuple[Term, ...]:
    return tuple(arg for arg in t.args if arg.kind not in BINDERS)


@lru_cache(maxsize=64)
def _arms(roots: tuple[Term, ...]) -> dict[Arm, list[Term]]:
    """The terms in order, each under the innermost side of a choice that holds all of its uses."""
    order = post_order(roots, _operands)
    arm: dict[Term, Arm] = dict.fromkeys(roots, ())
    for t in reversed(order):
        for position, arg in enumerate(t.args):
            here = (*arm[t], (t, position)) if t.kind == "choose" and position else arm[t]
            before = arm.setdefault(arg, here)
            while before != here[: len(before)]:
                before = arm[arg] = before[:-1]
    arms: dict[Arm, list[Term]] = {}
    for t in order:
        arms.setdefault(arm[t], []).append(t)
    return arms


class Evaluator:
    """Terms without loops. The results of folds and tiles are a subclass's to provide."""

    def __init__(self, m: Machine, tensors: Mapping[Node, Tensor]) -> None:
        self.m, self.tensors = m, tensors

    def part(self, fold: Term, env: Env) -> tuple[Value, ...]:
        raise NotImplementedError

    def recall(self, t: Term, at: Sequence[Index], env: Env) -> Value:
        raise NotImplementedError

    def values(self, roots: Sequence[Term], envs: Sequence[Env]) -> list[dict[Term, Value]]:
        """For each of `envs`, the value of each root. The points advance together, so their work can overlap."""
        arms, known = _arms(tuple(roots)), [dict[Term, Value]() for _ in envs]
        for t in arms.get((), ()):
            together = self._loaded_together(t, envs)
            for position, (env, found) in enumerate(zip(envs, known, strict=True)):
                found[t] = together[position] if together else self._value(t, env, found, arms, ())
        return known

    def _loaded_together(self, t: Term, envs: Sequence[Env]) -> list[Value] | None:
        if t.kind != "load" or t.args or len(envs) < 2:
            return None
        return memory.load_squares(self.m, self.tensors[t.param], (t.index[0].substitute(env) for env in envs))

    def compute(self, value: Term, envs: Sequence[Env]) -> list[Value]:
        return [found[value] for found in self.values([value], envs)]

    def given(self, roots: Sequence[Term], known: dict[Term, Value]) -> tuple[Value, ...]:
        """The values of roots that vary only through the `known` terms."""
        for t in post_order(roots, lambda t: t.args if t.free and t not in known else ()):
            if t not in known:
                known[t] = self._value(t, {}, known, {}, ()) if t.free else self.compute(t, [{}])[0]
        return tuple(known[root] for root in roots)

    def locate(self, index: Index, env: Env, known: Mapping[Term, Value]) -> Index:
        return index.substitute(env, lambda data: self.m.from_data(known[data.value], data.extent))

    def _value(
        self, t: Term, env: Env, known: MutableMapping[Term, Value], arms: dict[Arm, list[Term]], arm: Arm
    ) -> Value:
        around, self.m.source = self.m.source, t.source
        value = self._evaluate(t, env, known, arms, arm)
        self.m.source = around
        return value

    def _evaluate(
        self, t: Term, env: Env, known: MutableMapping[Term, Value], arms: dict[Arm, list[Term]], arm: Arm
    ) -> Value:
        m, kind = self.m, t.kind
        if kind == "apply":
            return m.apply(t.param[0], *[known[arg] for arg in t.args], precision=t.param[1])
        if kind == "literal":
            return m.constant(t.param.value, t.dtype)
        if kind == "cast":
            return m.cast(known[t.args[0]], t.dtype)
        if kind == "part":
            return self.part(t.args[0], env)[t.param]
        if kind == "scalar":
            stored = m.leaf("name", self.tensors[t.param].name, arithmetic.storage_dtype(t.dtype))
            return m.loaded(stored, t.dtype)
        if kind == "choose":
            return self._choose(t, env, known, arms, arm)
        at = [self.locate(index, env, known) for index in t.index]
        if kind == "load":
            return memory.load(m, self.tensors[t.param], at[0])
        if kind == "recall":
            return self.recall(t, at, env)
        return m.position(at[0], t.dtype) if kind == "position" else m.nonnegative(at[0])

    def _choose(
        self, t: Term, env: Env, known: MutableMapping[Term, Value], arms: dict[Arm, list[Term]], arm: Arm
    ) -> Value:
        m, condition = self.m, known[t.args[0]]

        def side(position: int) -> Value:
            inner, found = (*arm, (t, position)), ChainMap({}, known)
            for private in arms.get(inner, ()):
                found[private] = self._value(private, env, found, arms, inner)
            return found[t.args[position]]

        if condition.number is not None:
            return side(1 if condition.number else 2)
        if not self._worth_branching(t, arms, arm):
            return m.apply("where", condition, side(1), side(2))
        lane = lane_of(*(env[var] for var in t.free))
        result = m.variable("chosen", m.widen(m.constant(0, t.dtype), lane.extent if lane else 1))
        for position, taken in ((2, m.apply("invert", condition)), (1, condition)):
            with m.when(m.any_lane(taken)):
                value = side(position)
                if position == 1 and condition.lanes > 1:
                    value = m.apply("where", condition, value, m.read(result))
                m.assign(result, m.widen(value, result.lanes))
        return m.read(result)

    def _worth_branching(self, t: Term, arms: dict[Arm, list[Term]], arm: Arm) -> bool:
        """Whether both sides read memory of their own. Otherwise computing both costs less than choosing."""
        sides = [(*arm, (t, position)) for position in (1, 2)]
        return all(
            any(u.kind == "load" for path, terms in arms.items() if path[: len(side)] == side for u in terms)
            for side in sides
        )
