import copy
import pickle

import numpy as np
import pytest

import plait
from tests.api.functions import axpy, bump, ramp, same

EXPRESSIONS = {
    "operators": lambda a: 1 - a**2 // (a + 1),
    "with numpy": lambda a: ramp(6) * a,
    "ufunc method": lambda a: np.add.reduce(a, axis=1),
    "function": lambda a: np.concatenate([a, a[::-1]]),
    "method": lambda a: a.astype(np.float32).max(axis=0, keepdims=True),
    "views": lambda a: a.T[1::2, ::-1],
    "row": lambda a: a[2] + a[3],
    "column": lambda a: a[:, 1],
    "reshape": lambda a: a.reshape(2, -1),
    "product": lambda a: a @ a.T,
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_numpy_works_on_an_array(device, name):
    result = EXPRESSIONS[name](plait.device_put(ramp(4, 6), device))
    assert type(result) is plait.Array
    same(result, EXPRESSIONS[name](ramp(4, 6)))


@pytest.mark.portable
def test_writes_show_in_every_view_and_in_no_snapshot(device):
    def edit(a):
        row = a[3]
        a += 1
        row[1:] = 7
        a[1:] *= 2
        return row

    a, expected = plait.device_put(ramp(4, 6), device), ramp(4, 6)
    kept = [plait.device_put(a), copy.copy(a), np.asarray(a)]
    same(edit(a), edit(expected))
    same(a, expected)
    for snapshot in kept:
        same(snapshot, ramp(4, 6))


def test_device_put_takes_a_snapshot_and_keeps_the_order(device):
    x = np.asfortranarray(ramp(300, 200))
    a = plait.device_put(x, device)
    x[:] = 0
    assert (a.shape, a.dtype, a.strides, a.nbytes, len(a)) == (x.shape, x.dtype, x.strides, x.nbytes, len(x))
    same(a, ramp(300, 200))


def test_what_numpy_gives_as_a_scalar_never_changes():
    first = total = plait.device_put(ramp(5)).sum()
    total += 1
    plait.jit(bump)(first, 5)
    assert (int(first), int(total), round(total)) == (10, 11, 11)


def test_device_put_keeps_nesting():
    weights = plait.device_put({"w": ramp(2, 3), "b": (ramp(3),)})
    assert type(weights["w"]) is type(weights["b"][0]) is plait.Array
    same(plait.device_put([1, 2]), np.array([1, 2]))


def test_one_program_serves_every_row():
    f, a = plait.jit(axpy), plait.device_put(ramp(8, 5))
    for row, expected in zip(a, ramp(8, 5), strict=True):
        same(f(row, row), 3 * expected)
    assert len(f._families) == 1


def test_python_reads_an_array():
    a = plait.device_put(np.int32(3))
    assert (int(a), float(a), bool(a), range(9)[a], a.item(), f"{a:03}", str(a)) == (3, 3.0, True, 3, 3, "003", "3")
    assert repr(plait.device_put([1.0, 2.0])) == "Array([1., 2.], dtype=float64)"
    assert a.block_until_ready().is_ready()
    same(pickle.loads(pickle.dumps(a)), np.array(3, np.int32))
    with pytest.raises(ValueError, match="ambiguous"):
        bool(plait.device_put([1, 2]))
    with pytest.raises(AttributeError):
        a.colour  # noqa: B018


def test_device_put_leaves_what_is_no_array_in_a_nest():
    state = plait.device_put({"weights": [ramp(3)], "rate": 0.1, "name": "adam", "bias": None})
    assert isinstance(state["weights"][0], plait.Array)
    assert (state["rate"], state["name"], state["bias"]) == (0.1, "adam", None)
    same(plait.device_put([1.0, 2.0]), np.array([1.0, 2.0]))
