"""Renders a kernel through loopy. This is the only module that imports it.

Loopy gets a kernel that is already tiled, typed and in order, which is several times quicker than letting it schedule.
It writes the loops, conditions, subscripts and declarations. Every operation on values is a callable with Plait's own
C, because loopy's arithmetic differs from NumPy's: it retypes constants, and merges 0.0 with -0.0.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import cgen
import islpy as isl
import loopy as lp
import pymbolic.primitives as p
from cgen.opencl import CLKernel, CLRequiredWorkGroupSize
from constantdict import constantdict
from loopy.codegen import generate_code_for_a_single_kernel
from loopy.kernel.data import Iname, parse_tag
from loopy.kernel.function_interface import ValueArgDescriptor
from loopy.schedule import CallKernel, EnterLoop, LeaveLoop, ReturnFromKernel, RunInstruction
from loopy.symbolic import Literal, ResolvedFunction
from loopy.target.c import FunctionDeclarationWrapper
from loopy.target.opencl import ExpressionToOpenCLCExpressionMapper, OpenCLCASTBuilder, vec
from pymbolic.mapper.stringifier import PREC_CALL, PREC_NONE

from plait.codegen import arithmetic
from plait.codegen.ctext import type_name
from plait.codegen.statements import Declaration, Expr, Skeleton, Statement

_OPTIONS = lp.Options(
    enforce_variable_access_ordered="no_check",
    enforce_array_accesses_within_bounds="no_check",
    check_dep_resolution=False,
    no_numpy=True,
)
_LOCAL_ALIGNMENT = 64
_PANEL_ALIGNMENT = 1024
"""Tensor cores take the swizzle of a line from its address."""


class _Template(lp.ScalarCallable):
    """A typed operation, whose `name_in_target` is a format string over its operands' C."""

    def emit_call(self, expression_to_code_mapper: Any, expression: Any, target: Any) -> Any:
        mapper = expression_to_code_mapper
        text = mapper.codegen_state.ast_builder.get_c_expression_to_code_mapper()
        return Literal(self.name_in_target.format(*(text(mapper.rec(a), PREC_CALL) for a in expression.parameters)))

    def emit_call_insn(self, insn: Any, target: Any, expression_to_code_mapper: Any) -> Any:
        return self.emit_call(expression_to_code_mapper, insn.expression, target), False


class _Mapper(ExpressionToOpenCLCExpressionMapper):
    """Writes expressions as they are given: flat subscripts, and no casts."""

    def rec(self, expr: Any, type_context: Any = None, needed_type: Any = None) -> Any:
        return super().rec(expr, "i")

    def map_subscript(self, expr: Any, type_context: Any) -> Any:
        return p.Subscript(expr.aggregate, self.rec(expr.index_tuple[0]))

    def map_variable(self, expr: Any, type_context: Any) -> Any:
        return self.rec(value) if (value := self.codegen_state.var_subst_map.get(expr.name)) is not None else expr

    def map_constant(self, expr: Any, type_context: Any) -> Any:
        return Literal(str(expr))

    def map_group_hw_index(self, expr: Any, type_context: Any) -> Any:
        return Literal(f"(({type_name(self.kernel.index_dtype.numpy_dtype)})get_group_id(0))")

    def map_local_hw_index(self, expr: Any, type_context: Any) -> Any:
        return Literal(f"(({type_name(self.kernel.index_dtype.numpy_dtype)})get_local_id(0))")

    def map_call(self, expr: Any, type_context: Any) -> Any:
        return self.codegen_state.callables_table[expr.function.name].emit_call(self, expr, None)


class _ASTBuilder(OpenCLCASTBuilder):
    """Declares each single-assignment temporary where it is computed."""

    def get_expression_to_c_expression_mapper(self, codegen_state: Any) -> Any:
        return _Mapper(codegen_state)

    def get_function_declaration(self, codegen_state: Any, codegen_result: Any, schedule_index: int) -> Any:
        """Every argument stays, used or not, so that a launch can be made without looking at the kernel."""
        kernel = codegen_state.kernel
        arguments = [self.arg_to_cgen_declarator(kernel, arg.name, is_written=arg.is_output) for arg in kernel.args]
        function = CLKernel(cgen.FunctionDeclaration(cgen.Value("void", kernel.name), arguments))
        return [], FunctionDeclarationWrapper(CLRequiredWorkGroupSize((kernel.group_size,), function))

    def get_temporary_decls(self, codegen_state: Any, schedule_index: int) -> list[Any]:
        temporaries = codegen_state.kernel.temporary_variables.values()
        return [self.get_temporary_var_declarator(codegen_state, t) for t in temporaries if not t.read_only]

    def emit_assignment(self, codegen_state: Any, insn: Any) -> Any:
        temporary = codegen_state.kernel.temporary_variables[insn.assignee.name]
        value = codegen_state.expression_to_code_mapper(insn.expression, PREC_NONE, "i")
        if not temporary.read_only:
            return cgen.Assign(temporary.name, value)
        return self.emit_initializer(codegen_state, temporary.dtype, temporary.name, value, is_const=True)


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
        self.templates: dict[str, Any] = {}
        self._iname("group", f"{{[group] : 0 <= group < {2**31 - 1}}}", "g.0")
        self._iname("thread", f"{{[thread] : 0 <= thread < {skeleton.group_size}}}", "l.0")
        self._add(skeleton.body, frozenset(self.inames), frozenset())
        self.kernel = self._kernel()

    def text(self) -> str:
        """The OpenCL function."""
        table = constantdict({template.name: template for template in self.templates.values()})
        code = generate_code_for_a_single_kernel(self.kernel, table, _TARGET, True)
        text = str(code.device_programs[0].ast)
        # Loopy makes every array `restrict`, which lets a compiler move its accesses across a barrier.
        for declaration in self.skeleton.declarations:
            if declaration.space == "shared":
                text = re.sub(rf"__restrict__ ({declaration.name})\b", r"\1", text)
        return text

    def _iname(self, name: str, domain: str, tag: str | None = None) -> None:
        self.domains.append(isl.BasicSet(domain))
        self.inames[name] = Iname(name, frozenset([parse_tag(tag)] if tag else []))

    def _call(self, template: str, operands: Sequence[Any]) -> Any:
        if template not in self.templates:
            descriptors = constantdict({-1: ValueArgDescriptor()})
            self.templates[template] = _Template(f"op{len(self.templates)}", constantdict(), descriptors, template)
        return p.Call(ResolvedFunction(p.Variable(self.templates[template].name)), tuple(operands))

    def _flatten(self, expr: Expr, operands: dict[Expr, int]) -> str:
        """A nest of operations as one template, as loopy's time goes by the number of calls."""
        if expr.kind == "c":
            return expr.text.format(*(self._flatten(operand, operands) for operand in expr.operands))
        if expr.kind == "number":
            number, dtype = self.numbers[int(expr.text)], self.skeleton.number_dtypes[int(expr.text)]
            if not isinstance(number, int):
                return arithmetic.constant(number).template
            hole = f"{{{operands.setdefault(Expr('name', f'n{number}'), len(operands))}}}"
            return hole if dtype.kind == "i" else f"as_{type_name(dtype)}({hole})"
        return f"{{{operands.setdefault(expr, len(operands))}}}"

    def _expr(self, expr: Expr) -> Any:
        if expr.kind == "name":
            return p.Variable(expr.text)
        if expr.kind == "number" and self.skeleton.number_dtypes[int(expr.text)] == self.skeleton.index_dtype:
            number = self.numbers[int(expr.text)]
            return p.Variable(f"n{number}") if isinstance(number, int) else int(number)
        if expr.kind in ("c", "number"):
            operands: dict[Expr, int] = {}
            template = self._flatten(expr, operands)
            return self._call(template, [self._expr(operand) for operand in operands])
        parts = tuple(self._expr(operand) for operand in expr.operands)
        if expr.kind == "element":
            return p.Subscript(p.Variable(expr.text), parts)
        return parts[0] if len(parts) == 1 else p.Sum(parts) if expr.kind == "sum" else p.Product(parts)

    def _add(self, statements: Sequence[Statement], loops: frozenset[str], conditions: frozenset[Any]) -> None:
        for kind, name, expr, body in statements:
            value = self._expr(expr)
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
                    self.instructions.append(lp.CallInstruction((), value, **place))
                else:
                    self.instructions.append(lp.Assignment(p.Variable(name), value, **place))
                self.order.append(RunInstruction(place["id"]))

    def _kernel(self) -> Any:
        skeleton, arguments, temporaries = self.skeleton, [], {}
        sizes = {n: dtype for n, dtype in zip(self.numbers, skeleton.number_dtypes, strict=True) if isinstance(n, int)}
        parameters = [Declaration(f"n{n}", "value", arithmetic.signed(sizes[n])) for n in sorted(sizes)]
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
