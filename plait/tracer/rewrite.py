"""The one rewrite of source code, which shows the tracer what NumPy's protocols cannot.

    f(x)        hooks.call(f)(x)
    W           hooks.name("W", W)              if the name may be a global or a closure cell
    a.b         hooks.attributes(a).b           loads, stores and deletions alike
    a[k]        hooks.items(a)[k]

The new code keeps its file and line numbers, and runs with the function's real globals and cells.
"""

import __future__

import ast
import copy
import functools
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from plait.tracer.source import syntax_around

_HOOKS = "<the tracer's hooks>"
_FUTURE_FLAGS = __future__.annotations.compiler_flag
_IN_PLACE = {
    "Mult": "imul",
    "MatMult": "imatmul",
    "Div": "itruediv",
    "BitOr": "ior",
    "BitAnd": "iand",
    "BitXor": "ixor",
}


def nested(code: CodeType) -> Iterator[CodeType]:
    """The code, and all that is defined inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def _hook(name: str, at: ast.AST, *args: ast.expr | str | int | None) -> ast.expr:
    operands = [arg if isinstance(arg, ast.expr) else ast.Constant(arg) for arg in args]
    call = ast.Call(ast.Attribute(ast.Constant(_HOOKS), name, ast.Load()), operands, [])
    return ast.copy_location(call, at)


class _Calls(ast.NodeTransformer):
    """Calls alone, which is enough for code that has no state."""

    def generic_visit(self, node: ast.AST) -> ast.AST:
        """Annotations stay as they are, since `dataclasses` reads their text."""
        kept: dict[str, Any] = {name: vars(node).pop(name) for name in ("annotation", "returns") if name in vars(node)}
        super().generic_visit(node)
        vars(node).update(kept)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        node.func = _hook("call", node.func, node.func)
        return node


class _CallsAndState(_Calls):
    def __init__(self, outer: set[str], declared: set[str]) -> None:
        self.outer = outer
        """The names that may be globals or closure cells. The hook tells which are."""
        self.declared = declared
        """Those of them that are declared `global` or `nonlocal`."""

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return _hook("name", node, node.id, node) if node.id in self.outer and isinstance(node.ctx, ast.Load) else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        node.value = _hook("attributes", node.value, self.visit(node.value))
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        node.value = _hook("items", node.value, node.value)
        return node

    def visit_Match(self, node: ast.Match) -> ast.AST:
        """Class patterns read attributes."""
        self.generic_visit(node)
        if patterns := [each for each in ast.walk(node) if isinstance(each, ast.MatchClass)]:
            names = [name for pattern in patterns for name in pattern.kwd_attrs]
            node.subject = _hook("matched", node.subject, node.subject, *names)
        return node

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        pattern, node.pattern = node.pattern, ast.MatchAs()  # A pattern cannot hold a call.
        self.generic_visit(node)
        node.pattern = pattern
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        """`W += x` on a global writes to the array's stand-in, and leaves the name as it is."""
        self.generic_visit(node)
        if not (isinstance(target := node.target, ast.Name) and target.id in self.declared):
            return node
        operation = _IN_PLACE.get(kind := type(node.op).__name__, "i" + kind.lower())
        value = _hook("augmented", node, target.id, ast.Name(target.id, ast.Load()), operation, node.value)
        return ast.copy_location(ast.Assign([target], value), node)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> Any:
        module = "." * node.level + (node.module or "")
        loads = [
            ast.Assign([ast.Name(alias.asname or alias.name, ast.Store())], _hook("imported", node, module, alias.name))
            for alias in node.names
            if alias.name != "*"
        ]
        return [node, *[ast.copy_location(load, node) for load in loads]]

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        """The statement `log.append(x)` does not read the list."""
        match node.value:
            case ast.Call(ast.Attribute(receiver, "append") as method) if _is_dotted_name(receiver):
                self.generic_visit(node)
                method.value = _hook("appender", node, _hook("before_append", node), method.value)
                return node
        return self.generic_visit(node)


def _is_dotted_name(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and _is_dotted_name(node.value))


def _imports(statements: list[Any]) -> Iterator[ast.stmt]:
    for node in statements:
        if isinstance(node, ast.Import | ast.ImportFrom):
            if getattr(node, "module", None) != "__future__":
                yield node
        elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.expr):
            yield from _imports(list(ast.iter_child_nodes(node)))


def _compiled(statements: list[ast.stmt], like: CodeType) -> list[CodeType]:
    flags = like.co_flags & _FUTURE_FLAGS | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    module = ast.fix_missing_locations(ast.Module(statements, []))
    return list(nested(compile(module, like.co_filename, "exec", flags, dont_inherit=True)))


def _namesakes(codes: list[CodeType], like: CodeType) -> list[CodeType]:
    return [code for code in codes if (code.co_name, code.co_firstlineno) == (like.co_name, like.co_firstlineno)]


def _bound(code: CodeType, hooks: object) -> CodeType:
    constants = [
        _bound(each, hooks) if isinstance(each, CodeType) else hooks if type(each) is str and each == _HOOKS else each
        for each in code.co_consts
    ]
    return code.replace(co_consts=tuple(constants))


@functools.lru_cache(maxsize=2048)
def rewritten(code: CodeType, file: str, hooks: object, with_state: bool) -> CodeType | None:
    """The code, calling `hooks`. None if its source is missing, or is not what it was compiled from.

    `file` is for the cache: code objects from two files can be equal.
    """
    body = syntax_around(code).body
    for statement in body:
        start = min([statement.lineno, *[each.lineno for each in getattr(statement, "decorator_list", ())]])
        if not start <= code.co_firstlineno <= (statement.end_lineno or start):
            continue
        # Python compiles `np.f(x)` differently if it has seen `import np`, which a notebook's compiler has not.
        for context in (list(_imports(body)), []):
            originals = _compiled([*context, statement], code)
            if code in (candidates := _namesakes(originals, code)):
                outer = {name for each in originals for name in each.co_names + each.co_freevars}
                scopes = [node for node in ast.walk(statement) if isinstance(node, ast.Global | ast.Nonlocal)]
                declared = {name for scope in scopes for name in scope.names}
                new = (_CallsAndState(outer, declared) if with_state else _Calls()).visit(copy.deepcopy(statement))
                return _bound(_namesakes(_compiled([*context, new], code), code)[candidates.index(code)], hooks)
    return None


def with_code(function: FunctionType, code: CodeType, defaults: Any, keyword_defaults: Any) -> FunctionType:
    """The function with other code, and the same globals and cells."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    new = FunctionType(code, function.__globals__, None, defaults, tuple(cells[name] for name in code.co_freevars))
    new.__kwdefaults__, new.__dict__ = keyword_defaults, function.__dict__
    return new
