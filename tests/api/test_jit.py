import collections
import dataclasses
import pickle

import numpy as np
import pytest

import plait
from plait.errors import UnsupportedError
from tests.api.functions import axpy, bump, centre, pick, ramp, same

LARGE = 1 << 17


def unaligned(array):
    result = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    result[...] = array
    return result


def field(array):
    records = np.zeros(array.shape, [("tag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


LAYOUTS = {
    "dense": lambda a: a,
    "transposed": lambda a: a.T,
    "reversed": lambda a: a[::-1, ::-1],
    "window": lambda a: a[1:, 1:],
    "sparse": lambda a: a[::2, ::3],
    "swapped": lambda a: a.astype(">i4"),
    "unaligned": unaligned,
    "field": field,
    "empty": lambda a: a[:0],
    "0-d": lambda a: a[1, 1, ...],
}


def counting(function):
    """The jitted function, and a list that grows with each trace."""
    traces = []

    class Counted(plait.Jitted):
        def _trace(self, *args):
            traces.append(None)
            return super()._trace(*args)

    return Counted(function), traces


@pytest.mark.portable
@pytest.mark.parametrize("size", [5, LARGE])
def test_results_are_where_the_arguments_are(device, size):
    f, x, y = plait.jit(axpy, device=device), ramp(size), ramp(size)[::-1].copy()
    assert type(f(x, y)) is np.ndarray
    same(f(x, y), axpy(x, y))
    result = f(plait.device_put(x, device), y)
    expected = axpy(x, y)
    y[:] = 0
    assert type(result) is plait.Array and result.device is device
    same(result, expected)


@pytest.mark.parametrize("side", [6, 300])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_read_and_written(device, layout, side):
    whole, twin = ramp(side, side), ramp(side, side)
    x, expected = LAYOUTS[layout](whole), LAYOUTS[layout](twin)
    same(plait.jit(axpy, device=device)(x, 1), axpy(x, 1))
    plait.jit(bump, device=device)(x, 3)
    bump(expected, 3)
    same(x, expected)
    same(whole, twin)


@pytest.mark.parametrize("layout", ["reversed", "sparse", "field"])
def test_a_view_of_an_argument_is_a_view(layout):
    x = LAYOUTS[layout](ramp(6, 9))
    view, itself = plait.jit(lambda a: (a[1:, ::-1].T, a))(x)
    assert itself is x and view.__array_interface__ == x[1:, ::-1].T.__array_interface__


def test_results_that_are_views_of_each_other_stay_so():
    f = plait.jit(lambda x: (y := x + 1, y[::-1], y.sum(), None, "text"))
    whole, view, total, *others = f(ramp(4))
    whole[0] = 50
    assert view[-1] == 50 and type(total) is np.int64 and others == [None, "text"]


@pytest.mark.parametrize("size", [5, LARGE])
def test_a_result_is_never_changed_by_a_later_call(device, size):
    f = plait.jit(axpy, device=device)
    results = [f(ramp(size), np.full(size, n, np.int32)) for n in range(4)]
    for n, result in enumerate(results):
        same(result, axpy(ramp(size), n))


@pytest.mark.parametrize("put", [np.array, plait.device_put])
def test_overlapping_arguments_see_each_others_writes(put):
    def shift(a, b):
        a += 1
        return b * 1

    f = plait.jit(shift)
    for first, second in [(slice(0, 4), slice(4, 8)), (slice(2, 6), slice(1, 5)), (slice(1, 5), slice(1, 5))]:
        x, expected = put(ramp(8)), ramp(8)
        same(f(x[first], x[second]), shift(expected[first], expected[second]))
        same(x, expected)


def test_overlap_in_two_dtypes_is_refused():
    x = ramp(8)
    with pytest.raises(ValueError, match="`x` and `y` share memory"):
        plait.jit(bump)(x, x.view(np.uint8)[:8])


def test_scalars_are_free_until_their_values_are_needed():
    f, traces = counting(lambda x, scale, n: x[: len(range(n))] * scale)
    for scale, n in [(2, 3), (5, 3), (2, 4), (7, 3), (2.0, 3), (0.5, 3), (True, 3), (np.int32(2), 3), (np.int32(3), 3)]:
        same(f(ramp(5), scale, n), ramp(5)[:n] * scale)
    assert len(traces) == 5
    with pytest.raises(OverflowError):
        f(ramp(5), 2**40, 3)


def test_static_arguments_arrive_as_they_are():
    f = plait.jit(lambda x, mode: x + 1 if type(mode) is np.int64 and mode else x + 0, static_argnames="mode")
    for mode in (np.int64(1), np.int64(0)):
        same(f(ramp(3), mode=mode), ramp(3) + int(mode))
    with pytest.raises(ValueError, match="no parameter 'z'"):
        plait.jit(axpy, static_argnames="z")


Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Model:
    weight: np.ndarray

    @plait.jit
    def apply(self, x):
        return Pair({"y": axpy(x, self.weight)}, [x.shape])


def test_methods_and_nested_values():
    model = Model(ramp(5))
    for result in (model.apply(ramp(5)), model.apply.lower(ramp(5)).compile()(model, ramp(5))):
        same(result.left["y"], 3 * ramp(5))
        assert result.right == [(5,)]


def test_a_jitted_function_is_inlined_in_another():
    inner = plait.jit(axpy)
    assert len(plait.jit(lambda x: inner(inner(x, x), y=x)).lower(ramp(5)).kernels) == 1


def test_captured_arrays_are_never_stale():
    state = {"host": ramp(5), "device": plait.device_put(ramp(5)), "scale": 1}
    f = plait.jit(lambda x: x * state["scale"] + state["host"] + state["device"])
    same(f(ramp(5)), 3 * ramp(5))
    state["host"] += 1
    same(f(ramp(5)), 3 * ramp(5) + 1)
    state["device"] += 1
    same(f(ramp(5)), 3 * ramp(5) + 2)
    state["scale"] = 2
    same(f(ramp(5)), 4 * ramp(5) + 2)
    assert "uploaded on each call: state['host']" in f.lower(ramp(5)).explain()


@pytest.mark.parametrize(
    "value", [np.ma.array([1]), np.array([1], "M8[s]"), np.array(["a"])], ids=["masked", "dates", "text"]
)
def test_arrays_that_would_lose_their_meaning_are_refused(value):
    f = plait.jit(axpy)
    for use in (lambda: f(value, 1), lambda: plait.device_put(value)):
        with pytest.raises(UnsupportedError):
            use()


@pytest.mark.portable
def test_an_index_out_of_range_raises_when_a_result_is_read(device):
    f, add = plait.jit(pick, device=device), plait.jit(axpy)
    with pytest.raises(IndexError, match=r"functions\.py"):
        f(ramp(5), ramp(5) + 1)
    good, bad = (plait.device_put(ramp(5) + n, device) for n in (0, 1))
    result = add(f(good, bad), good)
    for _ in range(100):
        result = f(result, good)
    assert len(result.storage.checks) <= 33
    for read in (np.asarray, plait.Array.block_until_ready):
        with pytest.raises(IndexError):
            read(result)
    same(f(good, good), ramp(5))


def test_complex_arrays_go_in_and_out(device):
    z = ramp(5) + 1j
    for argument in (z, plait.device_put(z, device)):
        same(plait.jit(axpy, device=device)(argument, 1), axpy(z, 1))


def test_arguments_on_two_devices_are_refused():
    first = plait.device_put(ramp(5))
    other = first.device.with_target(dataclasses.replace(first.device.target, compute_units=1))
    with pytest.raises(ValueError, match="`y` is on"):
        plait.jit(axpy)(first, plait.device_put(first, other))


def test_a_target_is_lowered_for_without_its_device():
    f = plait.jit(centre, device=plait.Target("gpu", ptx=90))
    lowered = f.lower(plait.Spec((512, 512), np.float32))
    assert lowered.graph.inputs[0].shape == lowered.optimized.outputs[0].shape == (512, 512)
    assert all(kernel.name in kernel.source and kernel.name in lowered.explain() for kernel in lowered.kernels)
    with pytest.raises(TypeError, match="with_target"):
        lowered.compile()


def test_a_jitted_function_pickles():
    assert pickle.loads(pickle.dumps(Model.apply)) is Model.apply
    f = plait.jit(axpy, static_argnames="y", device=plait.devices()[0])
    same(f(ramp(5), 1), pickle.loads(pickle.dumps(f))(ramp(5), 1))
