"""Every work-item must reach each barrier and each instruction of a whole warp. One that does not hangs the GPU."""

import re
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from plait import nn
from plait.codegen.sharing import instantiate
from plait.codegen.statements import Expr, Statement
from tests.passes.harness import H100, lowered
from tests.passes.test_programs import filter_step

# `bar.sync` is not one: it names how many take part, and passes the turn between the halves of a work-group.
COLLECTIVE = re.compile(r"shuffle_|agreeing|barrier\(|mma_|load_matrices|uniform\(|(?<!bar)\.sync")
LAZY = re.compile(r"\?|&&|\|\|")


def collectives(body):
    """For each one in a kernel, whether it stands in a lazy operand or under a test that depends on the work-item."""
    varying = {"thread"}

    def varies(expr):
        return (expr.kind == "name" and expr.text in varying) or any(map(varies, expr.operands))

    def in_expression(expr, diverged):
        if expr.kind == "c" and COLLECTIVE.search(expr.text):
            yield expr.text, diverged
        for k, operand in enumerate(expr.operands):
            before = expr.text.rpartition(f"{{{k}}}")[0]
            yield from in_expression(operand, diverged or bool(LAZY.search(before)))

    def in_block(statements, diverged):
        for statement in statements:
            yield from in_expression(statement.expr, diverged)
            yield from in_block(statement.body, diverged or varies(statement.expr))
            if varies(statement.expr) or (diverged and statement.kind == "set"):
                varying.add(statement.name)

    # A loop carries values back to its start, so the search runs until it learns nothing more.
    known = None
    while known != varying:
        known, found = set(varying), list(in_block(body, False))
    return found


def test_the_search_sees_a_branch_and_a_lazy_operand():
    thread, group, shuffle = Expr("name", "thread"), Expr("name", "group"), Expr("c", "shuffle_up(x, 1)")
    body = [
        Statement("if", "", group, (Statement("do", "", shuffle),)),
        Statement("if", "", thread, (Statement("do", "", shuffle),)),
        Statement("let", "t", Expr("c", "({0} ? {1} : 0)", (thread, shuffle))),
    ]
    assert [diverged for _, diverged in collectives(body)] == [False, True, True]


CASES = {
    "small products": (filter_step, 6, (6, 6), (6, 6), 6),
    "stencil": (lambda u: np.diff(np.diff(np.pad(np.diff(np.diff(u), axis=0), 1)), axis=0), (999, 999)),
    "reductions": (lambda x: np.where(x[:, 0] > 0, x.sum(1), x.argmax(1)), (333, 1001)),
    "routines": (lambda x: (np.cumsum(x), np.sort(x)), (3, 1001)),
    "product": (lambda a, b: np.where(a[:, :1] > 0, a @ b, 0), (777, 333), (333, 555)),
    "attention": (nn.attention, *[(3, 333, 40)] * 3),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("target", "dtype"), [(H100, "f4"), (replace(H100, ptx=80, tensor_cores="mma"), "f2")])
def test_no_work_item_can_skip_a_collective(case, target, dtype):
    with mock.patch("plait.codegen.generate.instantiate", wraps=instantiate) as spy:
        assert lowered(*CASES[case], target=target, dtype=dtype).kernels
    found = [each for call in spy.call_args_list for each in collectives(call.args[2].body)]
    assert found
    assert not [text for text, diverged in found if diverged]
