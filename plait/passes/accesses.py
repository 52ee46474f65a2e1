"""What a schedule needs to know of a formula: how it walks memory, and how much code its loops hold."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from plait.ir.elementwise import OPERATIONS
from plait.ir.formula import BINDERS, Formula, Term, inside, volume
from plait.ir.index import Index, Op, Var, flatten, unflatten
from plait.passes.costs import SHORT

_WORTH_CUTTING = 1 << 16
Run = tuple[Var, ...]
"""Variables that can be walked as one, the slowest first."""


class Access(NamedTuple):
    address: Index
    itemsize: int
    """0 for an index that is only computed with."""
    writes: bool = False

    @property
    def nbytes(self) -> int:
        return self.itemsize * volume(self.address.free)

    def step(self, var: Var) -> float:
        """The usual distance in memory between neighbours along `var`. It is infinite where they are the same."""
        return abs(_slope(self.address, var)) or float("inf")

    def fastest(self, variables: Iterable[Var]) -> Var | None:
        return min((var for var in variables if var in self.address.free), key=self.step, default=None)

    @property
    def variables(self) -> list[Var]:
        """Those of the address, the fastest first. Ties go by name, since a set's order differs from run to run."""
        return sorted(self.address.free, key=lambda var: (self.step(var), str(var)))


def _slope(index: Index, var: Var) -> float:
    total = 0.0
    for atom, scale in index.terms.items():
        if isinstance(atom, Op):
            total += scale * _slope(atom.inner, var) / (atom.n if atom.kind == "//" else 1)
        elif isinstance(atom, Var):
            total += scale * (atom == var)
        elif var in atom.value.free:
            total += scale * atom.extent
    return total


def accesses(terms: Iterable[Term]) -> list[Access]:
    found = []
    for t in terms:
        if t.kind == "recall":
            found.append(Access(flatten(t.index, [var.extent for var in t.args[0].vars]), t.dtype.itemsize))
        elif t.index:
            found.append(Access(t.index[0], t.dtype.itemsize * (t.kind in ("load", "store")), t.kind == "store"))
    return found


def heaviest(found: Iterable[Access], *needs: Collection[Var]) -> Access | None:
    """The access that moves most, among those that depend on something in each of `needs`. A tie goes to a store."""
    fitting = (a for a in found if a.itemsize and all(not a.address.free.isdisjoint(need) for need in needs))
    return max(
        fitting,
        key=lambda a: (a.nbytes, sum(len(a.address.free.intersection(need)) for need in needs), a.writes),
        default=None,
    )


def runs(variables: Sequence[Var], terms: Sequence[Term]) -> list[Run]:
    """The variables in the order of memory, with neighbours joined where that makes no address harder."""
    found = accesses(terms)
    main = heaviest(found, *([var] for var in variables)) or heaviest(found, variables)
    ordered = sorted(variables, key=lambda var: -main.step(var)) if main else list(variables)
    joined: list[Run] = []
    for var in ordered:
        # A value that has been folded over `var` is the same all along it, whatever its operands' addresses say.
        apart = any(var in t.vars and not t.free.isdisjoint(joined[-1]) for t in terms) if joined else True
        if not apart and all(_joins(access.address, (*joined[-1], var)) for access in found):
            joined[-1] += (var,)
        else:
            joined.append((var,))
    return joined


def unflattened(formula: Formula) -> Formula:
    """The formula with a loop cut in two where it runs across the lines of a large array, as over `x.T.ravel()`."""
    found = accesses(formula.of_kind("load"))
    most = max((access.nbytes for access in found), default=0)
    for access in found if most >= _WORTH_CUTTING and not formula.of_kind("tile") else ():
        for atom, scale in access.address.terms.items() if 4 * access.nbytes >= most else ():
            var = atom.inner.atom if isinstance(atom, Op) and atom.kind == "%" and abs(scale) > SHORT // 2 else None
            if isinstance(atom, Op) and type(var) is Var and atom.n >= SHORT // 2 and var.extent % atom.n == 0:
                outer, inner = Var(f"{var.name}_line", var.extent // atom.n), Var(f"{var.name}_place", atom.n)
                return unflattened(formula.cut(var, outer, inner))
    return formula


def _joins(address: Index, run: Run) -> bool:
    if address.free.isdisjoint(run):
        return True
    whole = Var("whole", volume(run))
    point = unflatten(Index.of(whole), [var.extent for var in run])
    return address.substitute(dict(zip(run, point, strict=True))).stride(whole) is not None


def instructions(terms: Iterable[Term]) -> int:
    return sum(OPERATIONS[t.param[0]].cost if t.kind == "apply" else t.kind != "literal" for t in terms)


def work(terms: Iterable[Term]) -> int:
    """Instructions in all, if each term is computed once for each setting of its variables."""
    return sum(instructions([t]) * volume({*t.free, *t.vars}) for t in terms)


def nested(binder: Term) -> list[Term]:
    """The loops that run on each trip of `binder`."""
    inner = dict.fromkeys(loop for arg in binder.args for loop in arg.binders)
    return [loop for loop in inner if not loop.free.isdisjoint(binder.vars)]


def code_size(binder: Term, unrolled: int) -> int:
    """Terms in one trip, with the loops in it written out if they have at most `unrolled` trips."""
    own = sum(t.kind not in (*BINDERS, "literal") for t in inside(binder))
    return 1 + own + sum(volume(b.vars) * code_size(b, unrolled) for b in nested(binder) if volume(b.vars) <= unrolled)
