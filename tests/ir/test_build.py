"""Views against NumPy's."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.lib.stride_tricks import as_strided

from plait.ir import build
from plait.ir.spec import FLOAT32, INT32, Layout
from tests.ir.graphs import argument, assert_same, numbered, run
from tests.ir.strategies import full_shapes, reshapes, shapes


@st.composite
def layouts(draw, size):
    """Any layout inside `size` elements: its strides may be negative, zero or overlapping."""
    shape, strides, room = draw(shapes), [], size - 1
    for extent in shape:
        longest = room // max(extent - 1, 1)
        strides.append(draw(st.integers(-longest, longest)))
        room -= abs(strides[-1]) * max(extent - 1, 0)
    behind = sum(-stride * max(extent - 1, 0) for stride, extent in zip(strides, shape, strict=True) if stride < 0)
    return Layout(shape, tuple(strides), behind + draw(st.integers(0, room)))


def strided(array, layout):
    return as_strided(array.flatten()[layout.offset :], layout.shape, [s * array.itemsize for s in layout.strides])


@given(full_shapes, st.data())
def test_strided_is_as_strided(shape, data):
    array = numbered(shape)
    layout = data.draw(layouts(array.size))
    assert_same(run(lambda x: build.strided(x, layout), array), strided(array, layout))


@given(shapes, st.data())
def test_a_chain_of_views_is_one_view_with_numpys_elements(shape, data):
    array = expected = numbered(shape)
    steps = []
    for _ in range(data.draw(st.integers(1, 5))):
        choices = [
            st.tuples(st.just((build.reshape, np.reshape)), reshapes(expected.shape)),
            st.tuples(st.just((build.transpose, np.transpose)), st.permutations(range(expected.ndim))),
            st.tuples(
                st.just((build.broadcast, np.broadcast_to)), st.just((2, *(3 if n == 1 else n for n in expected.shape)))
            ),
        ]
        if expected.size:
            choices.append(st.tuples(st.just((build.strided, strided)), layouts(expected.size)))
        (ours, numpys), parameter = data.draw(st.one_of(choices))
        steps.append((ours, parameter))
        expected = numpys(expected, parameter)

    def chain(x):
        node = x
        for step, parameter in steps:
            node = step(node, parameter)
        assert node is x or node.args == (x,)
        return node

    assert_same(run(chain, array), expected)


@given(full_shapes, st.data())
def test_reshapes_compose_back_to_the_identity(shape, data):
    node = x = argument(shape)
    for other in data.draw(st.lists(reshapes(shape), min_size=1, max_size=4)):
        node = build.reshape(node, other)
        assert node is x or build.is_reshape(node)
    assert build.reshape(node, shape) is x


def test_a_reshape_across_axis_boundaries_is_undone():
    x = argument((4, 3))
    assert build.reshape(build.reshape(x, (2, 3, 2)), (4, 3)) is x


@given(full_shapes, st.data())
def test_a_transpose_is_undone_and_is_a_reshape_only_if_nothing_moves(shape, data):
    x, order = argument(shape), data.draw(st.permutations(range(len(shape))))
    moved = build.transpose(x, order)
    assert build.transpose(moved, np.argsort(order).tolist()) is x
    assert (moved is x or build.is_reshape(moved)) == numbered(shape).transpose(order).flags.c_contiguous


@given(hnp.mutually_broadcastable_shapes(num_shapes=2, min_side=0))
def test_broadcast_is_broadcast_to(case):
    array, shape = numbered(case.input_shapes[0]), case.result_shape
    assert_same(run(lambda x: build.broadcast(x, shape), array), np.broadcast_to(array, shape))


def test_a_cast_to_the_same_dtype_is_no_node():
    x = argument((3,), FLOAT32)
    assert build.cast(x, FLOAT32) is x
    assert build.cast(x, INT32).dtype == INT32
