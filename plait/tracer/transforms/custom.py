"""Calling a function whose reverse derivative the user has written, while tracing."""

from collections.abc import Callable, Sequence
from typing import Any

from plait.ir.graph import Graph
from plait.tracer.state import current
from plait.tracer.transforms.graphs import call
from plait.tracer.transforms.markers import Backward, Custom
from plait.tracer.transforms.nodes import Nodes, Sparse, zeros
from plait.tracer.transforms.staging import report, run, stage
from plait.tracer.transforms.values import Nest, conformed, copied, pack
from plait.tracer.trees import flatten

Function = Callable[..., Any]


def custom_call(function: Function, fwd: Function, bwd: Function, nondiff: Sequence[int], args: Sequence[Any]) -> Any:
    flags = [k not in nondiff for k in range(len(args))]
    given, nodes = pack(tuple(arg for arg, flag in zip(args, flags, strict=True) if flag))
    constants = copied([args[k] for k in sorted(nondiff)])
    nests: dict[str, Nest] = {}

    def called(rule: Function, inputs: Nodes) -> Any:
        sources = iter(copied(constants)), iter(given.build(inputs))
        return run(rule, *[next(sources[flag]) for flag in flags])

    def primal(inputs: Nodes) -> Nodes:
        nests["result"], outputs = pack(called(function, inputs))
        return outputs

    def forward(xs: Nodes) -> tuple[Nodes, Nodes, Backward]:
        def traced(inputs: Nodes) -> Nodes:
            pair = called(fwd, inputs)
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise TypeError("The forward rule of a custom_vjp must return a pair: the result, and the residuals.")
            nests["residuals"], residuals = pack(pair[1])
            return conformed(pair[0], result, "The forward rule's result") + residuals

        outputs, _ = stage(traced, xs, "an argument")(xs)
        return outputs[:count], outputs[count:], backward

    def backward(residuals: Nodes, cotangents: Nodes) -> Sparse:
        def traced(inputs: Nodes) -> Nodes:
            values = nests["residuals"].build(inputs), result.strong().build(inputs[len(residuals) :])
            return _cotangents(run(bwd, *copied(constants), *values), given)

        return stage(traced, [*residuals, *cotangents], "a residual or a cotangent")([*residuals, *cotangents])[0]

    staged = stage(primal, nodes, "an argument")
    result, outputs = nests["result"], staged.split(staged.graph.outputs)[0]
    count, current().has_markers = len(outputs), True
    if staged.checks:
        report(staged.checks, staged(nodes)[1])
    op = Custom(Graph(staged.graph.inputs, tuple(outputs)), len(nodes), forward)
    return result.build(call(op, *nodes, *staged.captured) if outputs else [])


def _cotangents(returned: Any, given: Nest) -> Nodes:
    """The nodes of what a backward rule returned, in which None is zeros."""
    like = given.strong().build(list(map(zeros, given.specs)))
    if not isinstance(returned, tuple | list) or len(returned) != len(like):
        raise TypeError(
            f"The backward rule of a custom_vjp must return a tuple with one item for each of {len(like)} arguments."
        )
    leaves, structure = flatten(tuple(returned))
    parts = structure.flatten_up_to(like)
    whole = structure.unflatten([part if leaf is None else leaf for leaf, part in zip(leaves, parts, strict=True)])
    return conformed(whole, given, "The backward rule's result")
