"""Mapping a Python function over an axis, for use while tracing."""

import operator
from collections.abc import Callable
from typing import Any

from plait.ir import build
from plait.ir.node import Node
from plait.tracer.arguments import positional_names
from plait.tracer.transforms import batching
from plait.tracer.transforms.graphs import rows_of
from plait.tracer.transforms.nodes import Nodes
from plait.tracer.transforms.staging import report, run, stage
from plait.tracer.transforms.values import Nest, copied, pack
from plait.tracer.trees import flatten, plain


def vmap(
    function: Callable[..., Any], in_axes: Any, out_axes: Any, axis_size: int | None, /, *args: Any, **keywords: Any
) -> Any:
    leaves, structure = flatten((args, keywords))
    axes = _for_each_leaf(tuple(in_axes) if isinstance(in_axes, list) else in_axes, args, "in_axes")
    axes += [0] * (len(leaves) - len(axes))
    parameters = zip([*positional_names(function, len(args)), *keywords], [*args, *keywords.values()], strict=True)
    names = [name for parameter, value in parameters for name in plain(flatten(value)[1]).names(parameter)]
    chosen = [k for k, axis in enumerate(axes) if axis is not None]
    mapped, nodes = pack([leaves[k] for k in chosen])
    labels = mapped.per_node([names[k] for k in chosen])
    triples = zip(nodes, mapped.per_node([axes[k] for k in chosen]), labels, strict=True)
    nodes = [_moved(x, _checked(axis, x, f"`{name}`"), 0) for x, axis, name in triples]
    size = _size(dict(zip(labels, [x.shape[0] for x in nodes], strict=True)), axis_size)
    results: list[Nest] = []

    def one(members: Nodes) -> Nodes:
        given = dict(enumerate(copied(leaves))) | dict(zip(chosen, mapped.strong().build(members), strict=True))
        by_position, by_keyword = structure.unflatten(given.values())
        nest, outputs = pack(run(function, *by_position, **by_keyword))
        results.append(nest)
        return outputs

    staged = stage(one, rows_of(nodes), ", ".join(dict.fromkeys(labels)))
    flags = [True] * len(nodes) + [False] * len(staged.captured)
    outputs, batched = batching.vmap(staged.graph, [*nodes, *staged.captured], flags, size)
    (ys, failed), (result,) = staged.split(outputs), results
    report(staged.checks, failed)
    places = result.per_node(_for_each_leaf(out_axes, result.build(ys), "out_axes"))
    return result.build([_result(y, flag, axis, size) for y, flag, axis in zip(ys, batched, places, strict=False)])


def _for_each_leaf(axes: Any, value: Any, what: str) -> list[int | None]:
    """An axis for each leaf of a value, from axes that are nested as its outer levels are."""
    (leaves, outer), structure = flatten(axes), flatten(value)[1]
    try:
        parts = outer.flatten_up_to(structure.unflatten(range(structure.num_leaves)))
    except ValueError:
        raise ValueError(f"{what} must be an int, None, or nested as the values are, but is {axes!r}.") from None
    found = {k: axis for axis, part in zip(leaves, parts, strict=True) for k in flatten(part)[0]}
    return [None if axis is None else operator.index(axis) for _, axis in sorted(found.items())]


def _checked(axis: int, x: Node, name: str) -> int:
    if not -len(x.shape) <= axis < len(x.shape):
        raise ValueError(f"vmap needs an axis {axis} in {name}, which is {x.spec}. Use None for what is not mapped.")
    return axis % len(x.shape)


def _moved(x: Node, source: int, target: int) -> Node:
    order = [axis for axis in range(len(x.shape)) if axis != source]
    return build.transpose(x, [*order[:target], source, *order[target:]])


def _size(sizes: dict[str, int], axis_size: int | None) -> int:
    if axis_size is not None:
        sizes["axis_size"] = operator.index(axis_size)
    if not sizes:
        raise ValueError("vmap needs an array to map over, or axis_size.")
    if len(set(sizes.values())) > 1:
        found = ", ".join(f"{size} for `{name}`" for name, size in sizes.items())
        raise ValueError(f"vmap needs mapped axes of one size, but has {found}.")
    return next(iter(sizes.values()))


def _result(y: Node, batched: bool, axis: int | None, size: int) -> Node:
    if axis is None:
        if batched:
            raise ValueError("out_axes is None for a result that depends on a mapped argument.")
        return y
    y = y if batched else build.broadcast(y, (size, *y.shape))
    return _moved(y, 0, _checked(axis, y, "a result"))
