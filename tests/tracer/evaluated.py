"""A `jit` that runs traces through the IR's NumPy evaluator, following `plait.ir.signature` to the letter."""

import numpy as np

from plait.ir.checker import check
from plait.ir.evaluator import evaluate
from plait.ir.signature import Alias, ArrayType, Computed, Host, Memory, Scalar, memory_order
from plait.testing.twins import owner
from plait.tracer import flatten, static_key, trace
from plait.tracer.arguments import type_alone
from plait.tracer.layouts import of_array


def _offset(array):
    return (array.ctypes.data - owner(array).ctypes.data) // array.itemsize


def _view(array, layout):
    """The elements that a layout names, counted from the first element of `array`."""
    whole, size = owner(array).ravel("K"), array.itemsize
    start = (_offset(array) + layout.offset) * size if 0 not in layout.shape else 0
    return np.ndarray(layout.shape, array.dtype, whole, start, [stride * size for stride in layout.strides])


def describe(leaves):
    """The leaves as `trace` takes them. Arrays that overlap are placed in the memory of the array that owns them."""
    described = list(leaves)
    arrays = {k: leaf for k, leaf in enumerate(leaves) if isinstance(leaf, np.ndarray)}
    for k, leaf in enumerate(leaves):
        if isinstance(leaf, np.generic):
            described[k] = type_alone(np.asarray(leaf))._replace(scalar=True)
        elif k in arrays:
            group = [j for j, other in arrays.items() if owner(other) is owner(leaf)]
            described[k] = type_alone(leaf)
            if len(group) > 1:
                layout, shares = of_array(leaf)._replace(offset=_offset(leaf)), group[0] if group[0] < k else None
                described[k] = ArrayType(leaf.dtype, layout, owner(leaf).size, shares, writeable=leaf.flags.writeable)
    return described


def traced_for(function, *args, **keywords):
    leaves, structure = flatten((args, keywords))
    return trace(function, structure, describe(leaves))


def run(traced, leaves):
    signature = traced.signature
    values = signature.host_values(leaves)

    def memory(leaf):
        array, kind = np.asarray(leaves[leaf]), signature.leaves[leaf].type
        alone = kind.packed or (kind.span == array.size and kind.layout.offset == 0)
        return array.transpose(memory_order(kind.layout)) if alone else owner(array).ravel("K")

    def feed(provider, node):
        if isinstance(provider, Memory):
            dtype = signature.leaves[provider.leaf].type.dtype
            return memory(provider.leaf).astype(dtype).ravel().view(node.dtype).reshape(node.shape)
        return provider.convert(values) if isinstance(provider, Scalar) else traced.constants[provider.position]

    inputs = list(map(feed, signature.inputs, traced.graph.inputs))
    outputs = [np.array(output, order="C") for output in evaluate(traced.graph, inputs)]
    for each in signature.checks:
        if outputs[each.output]:
            raise each.error()
    for write in signature.writes:
        target, dtype = memory(write.leaf), signature.leaves[write.leaf].type.dtype
        target[...] = outputs[write.output].ravel().view(dtype).reshape(target.shape)

    def result(plan):
        if isinstance(plan, Computed):
            dtype = plan.memory(traced.graph.outputs[plan.output].spec).dtype
            array = _view(outputs[plan.output].ravel().view(dtype), plan.layout)
            return array[()] if plan.scalar else array
        if isinstance(plan, Alias):
            if plan.layout is None:
                return leaves[plan.leaf]
            offset = plan.layout.offset - signature.leaves[plan.leaf].type.layout.offset
            return _view(leaves[plan.leaf], plan.layout._replace(offset=offset))
        return values[plan.step] if isinstance(plan, Host) else plan.value

    return signature.tree.build(map(result, signature.results))


class Evaluated:
    """Keeps its traces, and uses one again whenever `plait.tracer` says that it may."""

    def __init__(self, function):
        self.__plait_function__ = function
        self.traces = []

    def __call__(self, *args, **keywords):
        leaves, structure = flatten((args, keywords))
        described = describe(leaves)

        def key(static):
            kinds = [leaf if isinstance(leaf, ArrayType) else type(leaf) for leaf in described]
            return structure, kinds, [static_key(leaves[k]) for k in sorted(static) if k < len(leaves)]

        for made_for, traced in self.traces:
            if made_for == key(traced.static) and (captured := traced.captured()) is not None:
                return run(traced, [*leaves, *captured])
        traced = trace(self.__plait_function__, structure, described)
        check(traced.graph)
        self.traces.append((key(traced.static), traced))
        return run(traced, [*leaves, *traced.captured()])
