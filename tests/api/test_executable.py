import pickle
import threading

import numpy as np
import pytest

import plait
from tests.api.functions import axpy, bump, centre, compiled, ramp, same

LARGE = 1 << 17


def test_ports_are_found_by_position_and_name():
    exe = compiled(lambda p, scale: {"y": p["w"] * scale, "n": 1}, {"w": plait.Spec(5, np.int32)}, 2)
    assert exe.inputs.names == ("p['w']", "scale")
    assert exe.inputs[0] == exe.inputs["p['w']"] == exe.outputs["out['y']"] == plait.Spec(5, np.int32)
    same(exe(scale=3, p={"w": ramp(5)})["y"], 3 * ramp(5))
    with pytest.raises(TypeError, match="`scale` must be a Python int"):
        exe({"w": ramp(5)}, 0.5)


def test_the_guid_names_the_graph():
    first, again, other = (compiled(axpy, ramp(n), ramp(n)).guid for n in (5, 5, LARGE))
    assert first == again != other


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((ramp(5),), {}, "`y` is missing"),
        ((ramp(5),) * 3, {}, "got 3 by position"),
        ((ramp(5),), {"z": ramp(5)}, "has no `z`"),
        ((ramp(5),), {"x": ramp(5)}, "got `x` twice"),
        ((ramp(5), ramp(6)), {}, r"`y` must be int32\[5\], not int32\[6\]"),
        ((ramp(5), np.zeros(5)), {}, r"`y` must be int32\[5\], not float64\[5\]"),
        ((ramp(5), [1, 2, 3, 4, 5]), {}, "`y` must be an array"),
        ((np.broadcast_to(np.int32(1), 5), ramp(5)), {}, "`x` is read-only"),
        ((ramp(5),) * 2, {}, "`x` and `y` share memory"),
    ],
)
def test_a_wrong_argument_is_named_before_anything_runs(args, kwargs, message):
    exe = compiled(bump, ramp(5), ramp(5))
    with plait.profile() as profile, pytest.raises((TypeError, ValueError), match=message):
        exe(*args, **kwargs)
    assert not profile.records


def test_an_argument_on_another_device_is_named(device):
    other = device.with_target(plait.Target("cpu"))
    with pytest.raises(ValueError, match="`y` is on"):
        compiled(axpy, ramp(5), ramp(5), device=device)(ramp(5), plait.device_put(ramp(5), other))


def test_static_arguments_may_be_left_out_but_not_changed():
    exe = compiled(lambda n, x: x + n, 2, ramp(5), static_argnames="n")
    same(exe(ramp(5)), exe(2, ramp(5)))
    with pytest.raises(ValueError, match="compiled for `n` = 2"):
        exe(3, ramp(5))


def test_a_scalar_that_became_static_is_still_a_value():
    exe = compiled(lambda x, n: x[: len(range(n))] * (n + 1), ramp(5), 2)
    for each in (exe, pickle.loads(pickle.dumps(exe))):
        same(each(ramp(5)), 3 * ramp(2))


def test_a_method_is_compiled_for_one_object():
    class Scaler:
        def __init__(self, scale):
            self.scale = scale

        @plait.jit
        def apply(self, x):
            return x * self.scale

    exe = Scaler(2).apply.lower(ramp(5)).compile()
    for each in (exe, pickle.loads(pickle.dumps(exe))):
        same(each(ramp(5)), 2 * ramp(5))
        with pytest.raises(ValueError, match="compiled for `self`"):
            each(Scaler(3), ramp(5))


def test_changed_captured_state_is_an_error():
    state = {"scale": 2}
    exe = compiled(lambda x: x[: state["scale"]] + 1, ramp(5))
    state["scale"] = 3
    with pytest.raises(RuntimeError, match="Lower it again"):
        exe(ramp(5))


@pytest.mark.parametrize("put", [np.array, plait.device_put])
def test_other_strides_are_accepted(put):
    x, y, expected = put(ramp(6, 8)), put(ramp(4, 6)), ramp(6, 8)
    compiled(bump, ramp(6, 4), np.broadcast_to(ramp(4), (6, 4)))(x[:, ::2], y.T)
    bump(expected[:, ::2], ramp(4, 6).T)
    same(x, expected)


@pytest.mark.portable
@pytest.mark.parametrize("size", [5, LARGE])
@pytest.mark.parametrize("kind", ["numpy", "pinned", "managed", "imported"])
@pytest.mark.parametrize("place", ["apart", "strided", "input", "shifted"])
def test_out_is_filled_wherever_it_lies(device, size, kind, place):
    whole = plait.host_array(3 * size, np.int32, device) if kind == "pinned" else np.empty(3 * size, np.int32)
    whole[:], expected = ramp(3 * size), ramp(3 * size)
    wrap = {"managed": plait.device_put, "imported": plait.import_array}.get(kind)
    whole = wrap(whole, device=device) if wrap else whole
    source = slice(2 * size, None)
    target = {
        "apart": slice(size),
        "strided": slice(0, 2 * size, 2),
        "input": source,
        "shifted": slice(2 * size - 1, -1),
    }
    out = whole[target[place]]
    exe = compiled(axpy, ramp(size), ramp(size), device=device)
    assert exe.execute(whole[source], ramp(size), out=out) is out
    expected[target[place]] = axpy(expected[source], ramp(size))
    same(whole, expected)


def test_out_is_nested_as_the_results_are():
    exe, out = compiled(lambda x: (x + 1, x + 2, x), ramp(5)), np.zeros((2, 5), np.int32)
    same(exe.execute(ramp(5), out=(out[0], None, out[1]))[1], ramp(5) + 2)
    same(out, np.stack([ramp(5) + 1, ramp(5)]))
    for wrong, message in [
        (out[0], "must be a tuple"),
        ((out, None, None), r"`out\[0\]` must be"),
        ((out[0],) * 3, "share"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            exe.execute(ramp(5), out=wrong)


def test_a_working_memory_serves_one_thread_at_a_time():
    inside, release = threading.Event(), threading.Event()

    def pause(*node):
        inside.set()
        release.wait()

    exe = compiled(axpy, ramp(5), ramp(5), options=plait.Options(debug_callback=pause))
    memory = exe.working_memory()
    thread = threading.Thread(target=exe.execute, args=(ramp(5), ramp(5)), kwargs={"memory": memory})
    thread.start()
    inside.wait(60)
    try:
        with pytest.raises(RuntimeError, match="Another thread"):
            exe.execute(ramp(5), ramp(5), memory=memory)
    finally:
        release.set()
        thread.join()
    same(exe.execute(ramp(5), ramp(5), memory=memory), 3 * ramp(5))
    with pytest.raises(ValueError, match="this executable"):
        compiled(centre, ramp(8, 8)).execute(ramp(8, 8), memory=memory)
