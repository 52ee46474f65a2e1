"""Kernels as people read them."""

import ast
import dataclasses
import linecache
import re

import numpy as np
import pyopencl as cl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plait
from plait.codegen import syntax
from plait.codegen.listing import comment
from plait.ir.program import Kernel
from plait.runtime.kernels import KernelCache

X = np.ones((40, 70), np.float32)
TARGETS = [None, plait.Target("gpu")]


def normalised(x, gain):
    centred = x - x.mean(-1, keepdims=True)
    spread = np.sqrt((centred**2).mean(-1, keepdims=True))
    return centred / spread * gain


def words(source):
    return re.findall(r"\w+|\S", re.sub(r"//.*", "", source))


def assert_is_what_runs(lowered):
    """Apart from comments it is the driver's text with other names, each standing for one. And the driver takes it."""
    program = lowered._compiled.program
    launches = {launch.kernel.name: launch for launch in program.prepare + program.run}
    for kernel in lowered.kernels:
        launch = launches[kernel.name]
        pairs = set(zip(words(kernel.source), words(launch.kernel.source), strict=True))
        assert len(pairs) == len(dict(pairs)) == len({theirs for _, theirs in pairs})
        assert all(ours == theirs or re.fullmatch(r"[xy]\d+", theirs) for ours, theirs in pairs)
        shown = dataclasses.replace(launch, kernel=Kernel(kernel.name, kernel.source))
        built = KernelCache(plait.devices()[0].context).build(dataclasses.replace(program, prepare=(), run=(shown,)))
        assert built[kernel.name].handle.get_info(cl.program_info.KERNEL_NAMES) == kernel.name


def below(source, line):
    """The statements under each comment that quotes `line`."""
    return " ".join(re.findall(re.escape(line) + r"\n(?:\s*//.*\n)*((?:(?!\s*//).*\n)+)", source))


@pytest.mark.parametrize("target", TARGETS)
def test_lines_stand_above_their_statements(target):
    lowered = plait.jit(normalised, device=target).lower(X, X[0])
    (kernel,) = lowered.kernels
    assert re.findall(r"restrict__ (\w+)", kernel.source) == ["x_in", "gain_in", "result_0_out"]
    assert f"// test_listing.py:{normalised.__code__.co_firstlineno + 1}  centred = x - " in kernel.source
    assert "sqrt(" in below(kernel.source, "spread = np.sqrt((centred**2).mean(-1, keepdims=True))")
    assert "result_0_out[" in below(kernel.source, "return centred / spread * gain")
    assert not re.search(r"\+ \(?-\d|as_float4\(\*|\(uint\)|\(\(\w+\)get_|^\s*\(.*\);$", kernel.source, re.MULTILINE)
    assert_is_what_runs(lowered)


def test_layers_share_a_kernel_and_each_shows_its_own_names_and_lines():
    def layers(x, first, second):
        hidden = np.tanh(x @ first)
        return np.tanh(hidden @ second)

    square = np.ones((200, 200), np.float32)
    one, other = plait.jit(layers).lower(square, square + 1, square + 2).kernels
    assert one.name == other.name
    assert {*re.findall(r"first_in|second_in|hidden =|return np", one.source)} == {"first_in", "hidden ="}
    assert {*re.findall(r"first_in|second_in|hidden =|return np", other.source)} == {"second_in", "return np"}


def test_any_names_and_lines_stay_text():
    names = re.split(" ", f"float kernel fma NAN x1 t10 group _ __ é e \u03b1 速度 _1 {'a' * 300}")
    lines = [
        f"def f({', '.join(names)}, table):\n",
        f"    y = {' + '.join(names)}\n",
        "    y = y / table['*/ \"\\n']  # */ #error \0 \r \u2028 \u202e \udc80 é ??/\n",
        "    y = y - \\\n",
        "        2\n",
        "    return y * y  # \\ \\  \n",
    ]
    file, scope = "odd\n#error */ ??/.py", {}
    exec(compile(re.sub(r"#.*", "", "".join(lines)), file, "exec"), scope)
    linecache.cache[file] = (0, None, lines, file)
    arguments = [X + k for k in range(len(names))] + [{'*/ "\n': X + 100}]
    lowered = plait.jit(scope["f"]).lower(*arguments)
    (source,) = (kernel.source for kernel in lowered.kernels)
    assert {"float_in", "alpha_in", "e_in", "e_2_in", "u901fu5ea6_in", "table_n_in"} <= set(words(source))
    assert r"#error \x00 \r \u2028 \u202e \udc80 é ? ?/" in source
    assert_is_what_runs(lowered)


@given(st.text(st.sampled_from("?/\\ \t\n\r\0*é\u2028\ud800a")))
def test_a_comment_is_one_line_that_takes_no_other(text):
    line = comment(text)
    assert line.startswith("// ")
    assert line.isprintable()
    assert "??" not in line
    assert not line.rstrip().endswith("\\")


def _trees(inner):
    signs = st.sampled_from(["+", "-", "*", "%", "&", "|", "^", "<<", ">>", "<", "=="])
    binary = st.tuples(signs.map(lambda sign: f"({{0}} {sign} {{1}})"), inner, inner)
    unary = st.tuples(st.sampled_from(["(-{0})", "(~{0})", "f({0})", "(({0} - {0}) * ({0}))"]), inner)
    return binary | unary


@given(st.recursive(st.sampled_from("abc"), _trees, max_leaves=8))
def test_dropping_parentheses_keeps_the_grouping(tree):
    """Python's grammar stands in for C's. Where they differ, as for `a & b < c`, the parentheses must stay in both."""

    def full(tree):
        return tree if isinstance(tree, str) else tree[0].format(*map(full, tree[1:]))

    def short(tree):
        return syntax.Phrase(tree) if isinstance(tree, str) else syntax.joined(tree[0], [*map(short, tree[1:])])

    assert ast.dump(ast.parse(short(tree).text)) == ast.dump(ast.parse(full(tree)))
    assert "--" not in short(tree).text


@pytest.mark.parametrize(
    ("template", "operand", "expected"),
    [
        ("({0} + (a * b))", "(c - d)", "c - d + a * b"),
        ("(a + {0})", "(c + d)", "a + (c + d)"),
        ("(a & {0})", "(c < d)", "a & (c < d)"),
        ("((float4)({0}))", "(a ? b : c)", "(float4)(a ? b : c)"),
        ("({0}.s0)", "((float4)(a))", "((float4)(a)).s0"),
        ("((int){0})", "(a % 32U)", "(int)(a % 32U)"),
        ("({0} ? a : 1e-05f)", "(c ? d : e)", "(c ? d : e) ? a : 1e-05f"),
        ("as_float4(*(__global const float4 *)&{0})", "a", "*(__global const float4 *)&a"),
        ("as_uchar4(*(__global const int *)&{0})", "a", "as_uchar4(*(__global const int *)&a)"),
        ("if (!{0}) break", "(a < b)", "if (!(a < b)) break"),
    ],
)
def test_spelling(template, operand, expected):
    assert syntax.joined(template, [syntax.joined(operand, [])]).text == expected
