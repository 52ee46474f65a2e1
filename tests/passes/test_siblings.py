"""Products that share an operand become one, where that saves kernels or bytes and adds neither."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plait
from plait import nn
from plait.ir.evaluator import evaluate
from plait.passes.profiles import profile_of
from plait.passes.siblings import merge
from plait.pipeline import optimise
from plait.testing.strategies import seeds, small_values
from tests.passes.harness import H100, ZEN, accurate, exact, lowered, targets
from tests.strategies import BFLOAT16, define


def frozen(array):
    array = np.array(array)
    array.flags.writeable = False
    return array


def weights(count, *shape, dtype=np.float32):
    rng = np.random.default_rng(shape)
    return [frozen((rng.standard_normal(shape) / 8).astype(dtype)) for _ in range(count)]


def measured(function, *shapes, **keywords):
    """Whether siblings are merged, the kernels of each call, and the bytes that they store."""
    low = lowered(function, *shapes, **keywords)
    kernels = [kernel for kernel in low.kernels if kernel.stage == "run"]
    return "merge_siblings" in low.explain(), len(kernels), sum(n.spec.nbytes for k in kernels for n in k.outputs)


def saved(function, *shapes, **keywords):
    """The kernels that merging saves. It must not store more."""
    fired, kernels, nbytes = measured(function, *shapes, **keywords)
    with mock.patch("plait.passes.siblings.merge", lambda graph, *rest: graph):
        _, plain_kernels, plain_bytes = measured(function, *shapes, **keywords)
    assert kernels <= plain_kernels and nbytes <= plain_bytes
    assert fired == ((kernels, nbytes) != (plain_kernels, plain_bytes))
    return plain_kernels - kernels


PRODUCTS = [
    "x @ {w}",
    "(x.reshape(-1, 24) @ {w}).reshape(2, 20, -1)",
    "({w}.T @ x.mT).mT",
    "np.tensordot(x, {w}, 1)",
    "np.einsum('bsd,dhk->bshk', x, {w}.reshape(24, 2, -1)).reshape(2, 20, -1)",
    "np.einsum('bsd,dhk->hbks', x, {w}.reshape(24, 2, -1)).transpose(1, 3, 0, 2).reshape(2, 20, -1)",
    "np.einsum('bsij,ijk->bsk', x.reshape(2, 20, 4, 6), {w}.reshape(4, 6, -1))",
    "x @ {w}[::-1]",
]
EPILOGUES = [
    "{y}",
    "{y} + {b}",
    "({y} + {b}) * 2",
    "({y} + {b}) * 3",
    "{b} - {y}",
    "np.maximum({y} + {b} + {b}[::-1], 0)",
    "(lambda y: (y + {b}) * (y + 1) // 64)({y})",
    "({y}.reshape(2, 20, 2, -1) + {b}.reshape(2, -1)).reshape(2, 20, -1)",
    "{y} + {b}[:20, None]",
    "{y} + x[..., :1]",
]


@st.composite
def families(draw):
    """A function in whole numbers, whose sibling products are each read by a further product."""
    rng, dtype = np.random.default_rng(draw(seeds)), draw(st.sampled_from(["f4", "f4", "i4"]))
    names, parts, joined = {}, [], draw(st.booleans())
    for k in range(draw(st.integers(2, 4))):
        width = draw(st.sampled_from([20, 32, 50]))
        for name, shape in {"w": (24, width), "u": (24, width), "b": (width,), "v": (width, 20)}.items():
            names[f"{name}{k}"] = frozen(small_values(rng, shape, dtype))
        spelling = draw(st.sampled_from(PRODUCTS))
        y = spelling.format(w=f"w{k}") + f" + {spelling.replace('x', 'h').format(w=f'u{k}')}" * joined
        parts.append(f"({draw(st.sampled_from(EPILOGUES)).format(y=f'({y})', b=f'b{k}')}) @ v{k}")
    source = f"def f(x, h):\n    return {', '.join(parts)}\n"
    return source, define(source, **names)["f"], [small_values(rng, (2, 20, 24), dtype) for _ in "xh"]


@settings(max_examples=2 * settings().max_examples)
@given(families())
def test_the_merged_graph_means_the_same(family):
    _, function, arguments = family
    low, profile = plait.jit(function, device=ZEN).lower(*arguments), profile_of(ZEN)
    graph = optimise(low.graph, profile)[0]
    after = merge(graph, profile, profile.limits, [])
    rng = np.random.default_rng(0)
    inputs = [small_values(rng, node.shape, node.dtype) for node in graph.inputs]
    for ours, theirs in zip(evaluate(after, inputs), evaluate(graph, inputs), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@settings(max_examples=settings().max_examples // 12)
@given(families(), targets("mma"))
def test_results_are_kept_and_nothing_is_added(family, target):
    _, function, arguments = family
    exact(function, *arguments, target=target)
    saved(function, *(plait.Spec(x.shape, x.dtype) for x in arguments), target=ZEN)


def self_attention(width, dtype=np.float32):
    w, b = weights(4, width, width, dtype=dtype), weights(3, width, dtype=dtype)

    def layer(x):
        q, k, v = ((x @ w[n]).astype(dtype) + b[n] for n in range(3))
        q, k, v = (y.reshape(len(x), -1, width // 32, 32).swapaxes(1, 2) for y in (q * 0.25, k, v))
        return nn.attention(q, k, v).swapaxes(1, 2).reshape(x.shape) @ w[3] + x

    return layer


@pytest.mark.parametrize(("target", "dtype"), [(ZEN, np.float32), (ZEN, BFLOAT16), (H100, np.float16)])
def test_attention_reads_slices_of_one_product(target, dtype):
    layer = self_attention(128, dtype)
    assert saved(layer, (8, 256, 128), target=target, dtype=dtype) == 2


def test_merged_attention_is_accurate_and_still_streams():
    assert measured(self_attention(128), (8, 256, 128))[:2] == (True, 3)
    accurate(self_attention(64), *weights(1, 2, 40, 64))


def test_sibling_convolutions():
    (a, b), (c, d), (bias,) = weights(2, 32, 32, 1, 1), weights(2, 32, 32, 3, 3), weights(1, 32)

    def block(x):
        return nn.conv(nn.relu(nn.conv(x, a, bias)), c, padding=1), nn.conv(nn.conv(x, b), d, padding=1)

    assert saved(block, (8, 32, 56, 56), target=ZEN) == 1
    accurate(block, *weights(1, 1, 32, 9, 9))


def test_the_gates_of_an_lstm():
    w, u, b = weights(4, 48, 64), weights(4, 64, 64), weights(4, 64)

    def cell(state, x):
        i, f, o, g = (x @ w[n] + state[0] @ u[n] + b[n] for n in range(4))
        c = nn.sigmoid(f) * state[1] + nn.sigmoid(i) * np.tanh(g)
        return (nn.sigmoid(o) * np.tanh(c), c), None

    def written_out(xs, *state):
        for x in xs:
            state, _ = cell(state, x)
        return state

    def scanned(xs, *state):
        return plait.scan(cell, state, xs)[0]

    states = (40, 64), (40, 64)
    assert saved(written_out, (3, 40, 48), *states, target=ZEN) >= 3 * 5
    assert saved(scanned, (9, 40, 48), *states) >= 5
    arguments = *weights(1, 9, 40, 48), *weights(2, 40, 64)
    np.testing.assert_allclose(plait.jit(scanned)(*arguments), written_out(*arguments), atol=1e-6)


A, B, C = weights(3, 64, 64)
(WIDE,) = weights(1, 64, 4096)
APART = {
    "one depends on the other": lambda x, w: (x @ A) @ B @ C,
    "a weight comes from a sibling": lambda x, w: (x @ (x @ A)[:64]) @ B,
    "a weight is an argument": lambda x, w: (x @ A) @ (x @ w).T,
    "the rows differ": lambda x, w: (x[:64] @ A) @ (x[64:128] @ B),
    "the sums run along other axes": lambda x, w: (w @ A) @ (w.T @ B),
    "a sum of two has no sibling": lambda x, w: x @ A + (x + 1) @ B,
    "results would be copied": lambda x, w: (x @ A, x @ B),
    "a gate is an epilogue already": lambda x, w: (nn.silu(x @ A) * (x @ B)) @ WIDE,
    "they share a kernel already": lambda x, w: (x[0] @ A) * (x[0] @ B),
}


@pytest.mark.parametrize("case", APART)
def test_where_it_must_not_fire(case):
    assert not measured(APART[case], (256, 64), (64, 64), target=ZEN)[0]
