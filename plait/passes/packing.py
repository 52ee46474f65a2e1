"""Packs a CPU product's constant operand once, in the order in which its register tiles will read it."""

from __future__ import annotations

from dataclasses import replace

from plait.ir import formula as formulas
from plait.ir.formula import Formula, Term, term, volume
from plait.ir.index import Index, Var, flatten, unflatten
from plait.ir.node import Node
from plait.ir.primitives import Input
from plait.ir.schedule import Nest, Schedule, Split
from plait.ir.spec import Spec
from plait.passes.profiles import Profile
from plait.passes.sizing import share_out


def _position(variables: tuple[Var, ...]) -> Index:
    return flatten(tuple(map(Index.of, variables)), [var.extent for var in variables])


def pack(formula: Formula, plan: Schedule, profile: Profile) -> tuple[Nest, Formula, Schedule]:
    """The nest that lays the right operand out as panels, and the product that reads those."""
    assert plan.tiling
    (left, right), columns, (depth,) = plan.tiling.operands, plan.rows[-1], plan.inner[plan.tiling.fold]
    batch = tuple(var for split in plan.rows[:-2] for var in split.vars)
    panel, place = Var("panel", columns.tiles), Var("place", columns.tile)
    order = (*batch, panel, *depth.vars, place)
    packed = Node(Input("panels", Spec((volume(order),), right.dtype)))

    column = (Index.of(panel) * columns.tile + Index.of(place)).clamp(columns.extent)
    at = dict(zip(columns.vars, unflatten(column, [var.extent for var in columns.vars]), strict=True))
    value = term("load", right.dtype, index=(right.index[0].substitute(at),), param=right.param)
    variables = tuple(var for var in order if var.extent > 1)
    filling = Formula(variables, (term("store", right.dtype, value, index=(_position(order),), param=packed),))
    loops = share_out(tuple(Split((var,)) for var in variables), profile.busy)

    column = _position(columns.vars)
    address = _position(order).substitute({panel: column // columns.tile, place: column % columns.tile})
    read = term("load", right.dtype, index=(address,), param=packed)
    new: dict[Term, Term] = formulas.replace(formula.terms, lambda t: read if t is right else t)
    tiling = replace(plan.tiling, fold=new[plan.tiling.fold], operands=(new[left], read))
    return (
        Nest(filling, Schedule("map", 1, loops, dict.fromkeys(filling.stores, ()))),
        Formula(formula.rows, tuple(new[store] for store in formula.stores)),
        replace(plan, inner={new[binder]: own for binder, own in plan.inner.items()}, tiling=tiling),
    )
