"""Where rounding may differ from NumPy's: fused multiply-adds, and terms that only feed a sum.

Both are decided on the graph, so a value has the same bits in every kernel that computes it.
"""

from plait.ir import build
from plait.ir.graph import Graph
from plait.ir.node import Node
from plait.ir.primitives import Cast, Contraction, Elementwise, Reduce, View
from plait.ir.spec import FLOAT32, FLOAT64, is_float
from plait.passes.quotients import moderate_divisor
from plait.passes.ranges import nonpositive
from plait.passes.rewrite import Context, Rule, rule
from plait.passes.simplify import fold_constants, name_of, uniform_value

RULES: list[Rule] = [Rule(Elementwise, fold_constants), Rule(Cast, fold_constants)]
_ROUNDINGS = ("floor", "ceil", "trunc", "rint", "floor_divide", "remainder", "fmod")
_MOST_PRODUCTS = 64
"""Between a node and its sums. Beyond this it is left exact, which keeps the search short."""


def _feeds_decision(node: Node, context: Context) -> bool:
    """Whether the last bit of `node` could flip a comparison, a rounding or an integer cast."""
    pending = context.users(node)
    while pending:
        user = pending.pop()
        if isinstance(user.op, View):
            pending += context.graph.users[user]
        elif not is_float(user.dtype) or name_of(user) in _ROUNDINGS:
            return True
    return False


def _may_cancel(name: str | None, left: Node, right: Node) -> bool:
    """Whether two products could be equal and opposite by symmetry, where rounding only one would leave a residue."""
    if name == "subtract":
        return True
    if left.args[0] is left.args[1] and right.args[0] is right.args[1]:
        return False
    weights = [[value for arg in p.args if (value := uniform_value(arg)) is not None] for p in (left, right)]
    return not all(weights) or abs(weights[0][0]) == abs(weights[1][0])


@rule(Elementwise, RULES)
def fuse_multiply_add(node: Node, context: Context) -> Node | None:
    """A product with one use is added without being rounded first."""
    name = name_of(node)
    if name not in ("add", "subtract") or node.dtype not in (FLOAT32, FLOAT64) or not context.profile.target.fma:
        return None
    products = [arg for arg in node.args if name_of(arg) == "multiply"]
    if (len(products) == 2 and _may_cancel(name, *products)) or _feeds_decision(node, context):
        return None
    for product in reversed(products):
        if product.shape == node.shape and context.used_once(product):
            (a, b), first = product.args, product is node.args[0]
            c = node.args[1 if first else 0]
            if name == "subtract" and first:
                c = build.apply("negative", c, source=node.source)
            elif name == "subtract":
                a, b = (a, b) if uniform_value(a) is not None else (b, a)
                a = build.apply("negative", a, source=node.source)
            return build.apply("fma", a, b, c, source=node.source)
    return None


def precisions(graph: Graph) -> dict[Node, str]:
    """The nodes that have a quicker form than the general one, each with its `precision` for `codegen.arithmetic`."""
    # float32's own division costs no more than the test that "constant" makes.
    by_constants = (node for node in graph if node.dtype == FLOAT64 and moderate_divisor(node))
    below_zero = nonpositive(graph)
    decays = (node for node in graph if name_of(node) == "exp" and node.args[0] in below_zero)
    kinds = {"sum": summands(graph), "constant": by_constants, "nonpositive": decays}
    return {node: precision for precision, nodes in kinds.items() for node in nodes}


def summands(graph: Graph) -> set[Node]:
    """The nodes that reach nothing but float sums, as factors of their terms or as terms of those.

    Relative error stays as it is through a product. An addition may cancel, so what follows one must be linear in it.
    """
    found: set[Node] = set()
    linear: dict[Node, set[tuple[Node, int]]] = {}
    """For each node that the sums are linear in, the products that it reaches and as which factor."""
    outputs = set(graph.outputs)

    def is_sum(user: Node) -> bool:
        return type(user.op) is Contraction or (isinstance(user.op, Reduce) and user.op.combiner == "sum")

    def scales(user: Node) -> bool:
        return isinstance(user.op, View) or name_of(user) in ("multiply", "divide", "negative")

    def adds(user: Node) -> bool:
        return user in linear and name_of(user) in ("add", "subtract", "fma")

    def keeps_linear(user: Node, node: Node) -> bool:
        divides = name_of(user) == "divide" and node is user.args[1]
        return not divides and (is_sum(user) or adds(user) or (user in linear and scales(user)))

    def factors(user: Node, node: Node) -> set[tuple[Node, int]]:
        is_product = type(user.op) is Contraction or name_of(user) in ("multiply", "fma")
        own = {(user, k) for k, arg in enumerate(user.args[:2]) if is_product and arg is node}
        return own if is_sum(user) else own | linear[user]

    for node in reversed(graph.nodes):
        if node.dtype in (FLOAT32, FLOAT64) and node not in outputs:
            users = graph.users[node]
            if all(is_sum(user) or adds(user) or (user in found and scales(user)) for user in users):
                found.add(node)
            if all(keeps_linear(user, node) for user in users):
                reached = set().union(*(factors(user, node) for user in users))
                if len(reached) == len(dict(reached)) <= _MOST_PRODUCTS:
                    linear[node] = reached
    return found
