"""Renders a kernel through loopy. This is the only module that imports it.

Loopy gets a kernel that is already tiled, typed and in order, which is several times quicker than letting it schedule.
It writes the loops, conditions, subscripts and declarations. Every operation on values is a callable with Plait's own
C, because loopy's arithmetic differs from NumPy's: it retypes constants, and merges 0.0 with -0.0.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import cgen
import islpy as isl
import loopy as lp
import numpy as np
import pymbolic.primitives as p
from constantdict import constantdict
from loopy.codegen import CodeGenerationState
from loopy.codegen.result import generate_host_or_device_program
from loopy.codegen.tools import CodegenOperationCacheManager
from loopy.kernel.data import Iname, parse_tag
from loopy.kernel.function_interface import ValueArgDescriptor
from loopy.schedule import CallKernel, EnterLoop, LeaveLoop, ReturnFromKernel, RunInstruction
from loopy.symbolic import Literal, ResolvedFunction
from loopy.target.c import FunctionDeclarationWrapper
from loopy.target.opencl import OpenCLCASTBuilder, vec
from pymbolic.mapper import Mapper
from pymbolic.mapper.constant_folder import CommutativeConstantFoldingMapper

from plait.codegen.arithmetic import constant
from plait.codegen.statements import Declaration, Expr, Skeleton, Statement
from plait.codegen.syntax import COMPARISON, LOGIC, PRIMARY, PRODUCT, SUM, UNARY, Phrase, joined, word_for

_OPTIONS = lp.Options(
    enforce_variable_access_ordered="no_check",
    enforce_array_accesses_within_bounds="no_check",
    check_dep_resolution=False,
    no_numpy=True,
)
_SMALL_INDICES = {constant(kind(n)).template: n for kind in (np.int32, np.int64) for n in (-1, 0, 1)}
"""These are part of a skeleton, as C."""
_LOCAL_ALIGNMENT = 64
_PANEL_ALIGNMENT = 1024
"""Tensor cores take the swizzle of a line from its address."""


class _Template(lp.ScalarCallable):
    """A typed operation, whose `name_in_target` is a format string over its operands' C."""


class _Writer(Mapper[Phrase, []]):
    """Writes expressions as they are given: flat subscripts, and no casts."""

    def __init__(self, callables: Mapping[str, Any]) -> None:
        self.callables = callables

    def __call__(self, expr: Any, *args: Any, **context: Any) -> Any:
        return self.rec(expr).text

    def map_constant(self, expr: Any) -> Phrase:
        return Phrase(str(expr), UNARY if expr < 0 else PRIMARY)

    def map_variable(self, expr: Any) -> Phrase:
        return Phrase(expr.name)

    def map_literal(self, expr: Any) -> Phrase:
        return joined(expr.s, ())

    def map_subscript(self, expr: Any) -> Phrase:
        return Phrase(f"{expr.aggregate.name}[{self(expr.index_tuple[0])}]")

    def map_call(self, expr: Any) -> Phrase:
        return joined(self.callables[expr.function.name].name_in_target, [self.rec(a) for a in expr.parameters])

    def map_logical_and(self, expr: Any) -> Phrase:
        tests = [self.rec(child) for child in expr.children]
        return tests[0] if len(tests) == 1 else Phrase(" && ".join(test.at_least(COMPARISON) for test in tests), LOGIC)

    def map_product(self, expr: Any) -> Phrase:
        scale, value = map(self.rec, expr.children)
        return joined("-{0}", [value]) if scale.text == "-1" else joined("{0} * {1}", [scale, value])

    def map_sum(self, expr: Any) -> Phrase:
        first, *rest = expr.children
        if _negated(first) is not None and _negated(rest[0]) is None:
            first, rest[0] = rest[0], first
        text = self.rec(first).at_least(SUM)
        for child in rest:
            sign, size = ("+", child) if (negated := _negated(child)) is None else ("-", negated)
            text += f" {sign} {self.rec(size).at_least(PRODUCT)}"
        return Phrase(text, SUM)


def _negated(term: Any) -> Any:
    """What a term of an index subtracts, or None if it adds."""
    scale, *value = term.children if isinstance(term, p.Product) else (term,)
    if not isinstance(scale, int) or scale >= 0:
        return None
    return -scale if not value else value[0] if scale == -1 else p.Product((-scale, *value))


class _ASTBuilder(OpenCLCASTBuilder):
    """Declares each single-assignment temporary where it is computed, and marks each statement with its number."""

    def get_expression_to_code_mapper(self, codegen_state: Any) -> Any:
        return _Writer(codegen_state.callables_table)

    def get_function_declaration(self, codegen_state: Any, codegen_result: Any, schedule_index: int) -> Any:
        """Every argument stays, used or not, so that a launch can be made without looking at the kernel."""
        kernel = codegen_state.kernel
        arguments = [self.arg_to_cgen_declarator(kernel, arg.name, is_written=arg.is_output) for arg in kernel.args]
        listed = ",\n".join(f"    {argument.inline()}" for argument in arguments)
        head = f"__kernel __attribute__((reqd_work_group_size({kernel.group_size}, 1, 1)))"
        return [], FunctionDeclarationWrapper(cgen.Value(f"{head}\nvoid", f"{kernel.name}(\n{listed})"))

    def get_temporary_decls(self, codegen_state: Any, schedule_index: int) -> list[Any]:
        kernel = codegen_state.kernel
        places = {"group": "get_group_id(0)", "thread": "get_local_id(0)"}
        if kernel.group_size == 1:
            del places["thread"]
        temporaries = kernel.temporary_variables.values()
        return [
            *(self.emit_initializer(codegen_state, kernel.index_dtype, *place, True) for place in places.items()),
            *(self.get_temporary_var_declarator(codegen_state, t) for t in temporaries if not t.read_only),
        ]

    def emit_assignment(self, codegen_state: Any, insn: Any) -> Any:
        name = insn.assignee.name
        temporary = codegen_state.kernel.temporary_variables[name]
        declared = f"{self.target.dtype_to_typename(temporary.dtype)} const {name}" if temporary.read_only else name
        return self._statement(codegen_state, insn, f"{declared} = ")

    def emit_multiple_assignment(self, codegen_state: Any, insn: Any) -> Any:
        return self._statement(codegen_state, insn, "")

    def _statement(self, codegen_state: Any, insn: Any, start: str) -> Any:
        return cgen.Line(f"\0{insn.id[1:]}\0{start}{_Writer(codegen_state.callables_table)(insn.expression)};")

    def emit_sequential_loop(
        self, codegen_state: Any, iname: str, iname_dtype: Any, lbound: Any, ubound: Any, inner: Any, hints: Any
    ) -> Any:
        end = ubound + 1 if isinstance(ubound, int) else CommutativeConstantFoldingMapper()(ubound + 1)
        start = f"{self.target.dtype_to_typename(iname_dtype)} {iname} = {lbound}"
        return cgen.For(start, f"{iname} < {_Writer({})(end)}", f"++{iname}", inner)


class _Target(lp.OpenCLTarget):
    def get_device_ast_builder(self) -> Any:
        return _ASTBuilder(self)


class _Kernel(lp.LoopKernel):
    """Loopy hashes a kernel's whole structure for its caches, which the route taken here does not use."""

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other

    def parents_per_domain(self) -> list[None]:
        """Each loop's domain is a box of its own. Loopy would guess at a tree from where their bounds are computed."""
        return [None] * len(self.domains)

    @property
    def group_size(self) -> int:
        return int(self.get_constant_iname_length("thread"))


_TARGET = _Target()


class Rendering:
    """A skeleton as a loopy kernel. Each of `numbers` is a value to bake in, or the position of a size argument."""

    def __init__(self, name: str, skeleton: Skeleton, numbers: Sequence[Any]) -> None:
        self.name, self.skeleton, self.numbers = name, skeleton, numbers
        self.domains: list[Any] = []
        self.inames: dict[str, Any] = {}
        self.instructions: list[Any] = []
        self.order: list[Any] = []
        self.functions: dict[str, Any] = {}
        """For each template, what stands for it in a call."""
        self._iname("group", f"{{[group] : 0 <= group < {2**31 - 1}}}", "g.0")
        self._iname("thread", f"{{[thread] : 0 <= thread < {skeleton.group_size}}}", "l.0")
        self._add(skeleton.body, frozenset(self.inames), frozenset())
        self.kernel = self._kernel()

    def text(self) -> tuple[str, dict[int, int]]:
        """The OpenCL function, and for each line that holds a statement, which of the skeleton's that is."""
        descriptors = constantdict({-1: ValueArgDescriptor()})
        callables = {f.name: _Template(f.name, constantdict(), descriptors, c) for c, f in self.functions.items()}
        state = CodeGenerationState(
            kernel=self.kernel,
            target=_TARGET,
            implemented_domain=isl.Set("{[]}"),
            implemented_predicates=frozenset(),
            seen_dtypes=set(),
            seen_functions=set(),
            seen_atomic_dtypes=set(),
            var_subst_map=constantdict(),
            allow_complex=False,
            var_name_generator=self.kernel.get_var_name_generator(),
            is_generating_device_code=True,
            gen_program_name=self.name,
            schedule_index_end=len(self.order) + 1,
            callables_table=constantdict(callables),
            is_entrypoint=True,
            codegen_cache_manager=CodegenOperationCacheManager.from_kernel(self.kernel),
        )
        lines = [
            line.split("\0")
            for line in str(generate_host_or_device_program(state, 0).device_programs[0].ast).split("\n")
        ]
        text = "\n".join("".join(parts[::2]) for parts in lines)
        # Loopy makes every array `restrict`, which lets a compiler move its accesses across a barrier.
        for declaration in self.skeleton.declarations:
            if declaration.space == "shared":
                text = re.sub(rf"__restrict__ ({declaration.name})\b", r"\1", text)
        return text, {line: int(parts[1]) for line, parts in enumerate(lines) if len(parts) > 1}

    def _iname(self, name: str, domain: str, tag: str | None = None) -> None:
        self.domains.append(isl.BasicSet(domain))
        self.inames[name] = Iname(name, frozenset([parse_tag(tag)] if tag else []))

    def _call(self, template: str, operands: tuple[Any, ...]) -> Any:
        if template not in self.functions:
            self.functions[template] = ResolvedFunction(p.Variable(f"{word_for(template)}_{len(self.functions)}"))
        return p.Call(self.functions[template], operands)

    def _expr(self, expr: Expr) -> Any:
        kind, text, operands = expr
        if kind == "name":
            return p.Variable(text)
        if kind == "number":
            number = self.numbers[int(text)]
            return p.Variable(f"n{number}") if isinstance(number, int) else Literal(constant(number).template)
        if kind == "c":
            return self._call(text, tuple([self._expr(operand) for operand in operands])) if operands else Literal(text)
        parts = tuple([self._index(operand) for operand in operands])
        if kind == "element":
            return p.Subscript(p.Variable(text), parts)
        return parts[0] if len(parts) == 1 else p.Sum(parts) if kind == "sum" else p.Product(parts)

    def _index(self, expr: Expr) -> Any:
        if expr.kind == "number" and not isinstance(number := self.numbers[int(expr.text)], int):
            return int(number)
        plain = _SMALL_INDICES.get(expr.text) if expr.kind == "c" else None
        return self._expr(expr) if plain is None else plain

    def _add(self, statements: Sequence[Statement], loops: frozenset[str], conditions: frozenset[Any]) -> None:
        for kind, name, expr, body in statements:
            value = self._index(expr) if kind == "loop" else self._expr(expr)
            if kind == "if":
                self._add(body, loops, conditions | {value})
            elif kind == "loop":
                self._iname(
                    name, f"{'' if isinstance(value, int) else f'[{value}] -> '}{{[{name}] : 0 <= {name} < {value}}}"
                )
                self.order.append(EnterLoop(name))
                self._add(body, loops | {name}, conditions)
                self.order.append(LeaveLoop(name))
            else:
                place = {"id": f"s{len(self.instructions)}", "within_inames": loops, "predicates": conditions}
                if kind == "do":
                    self.instructions.append(
                        lp.CallInstruction((), value if expr.operands else self._call(expr.text, ()), **place)
                    )
                else:
                    self.instructions.append(lp.Assignment(p.Variable(name), value, **place))
                self.order.append(RunInstruction(place["id"]))

    def _kernel(self) -> Any:
        skeleton, arguments, temporaries = self.skeleton, [], {}
        sizes = {n: dtype for n, dtype in zip(self.numbers, skeleton.number_dtypes, strict=True) if isinstance(n, int)}
        parameters = [Declaration(f"n{n}", "value", sizes[n]) for n in sorted(sizes)]
        for name, space, dtype, lanes, size in (*skeleton.declarations, *parameters):
            if space in ("in", "out", "shared"):
                arguments.append(
                    lp.ArrayArg(
                        name,
                        dtype,
                        shape=None,
                        address_space=lp.AddressSpace.GLOBAL,
                        is_output=space != "in",
                        is_input=space == "in",
                    )
                )
            elif space == "value":
                arguments.append(lp.ValueArg(name, dtype))
            elif name not in self.inames:
                temporaries[name] = lp.TemporaryVariable(
                    name,
                    vec.types[dtype, lanes] if lanes > 1 else dtype,
                    shape=(size,) if size else (),
                    address_space=lp.AddressSpace.LOCAL if space == "local" else lp.AddressSpace.PRIVATE,
                    alignment=(_PANEL_ALIGNMENT if name.startswith("panels") else _LOCAL_ALIGNMENT)
                    if space == "local"
                    else None,
                    read_only=space == "let",
                )
        return _Kernel(
            domains=self.domains,
            instructions=self.instructions,
            args=arguments,
            assumptions=isl.BasicSet("{:}"),
            temporary_variables=constantdict(temporaries),
            inames=constantdict(self.inames),
            substitutions=constantdict(),
            options=_OPTIONS,
            target=_TARGET,
            tags=frozenset(),
            name=self.name,
            index_dtype=lp.to_loopy_type(skeleton.index_dtype),
            state=lp.KernelState.LINEARIZED,
            linearization=[CallKernel(self.name), *self.order, ReturnFromKernel(self.name)],
        )
