import json

import numpy as np
import pytest

import plait
from tests.api.functions import centre, compiled, ramp, same


@pytest.mark.portable
def test_a_profile_shows_kernels_transfers_waits_and_the_graph(device, tmp_path):
    x = ramp(300, 300)
    lowered = plait.jit(centre, device=device).lower(x)
    exe = lowered.compile()
    with plait.profile() as profile, plait.Scheduler() as scheduler:
        scheduler.submit(exe, plait.device_put(x, device), priority=plait.Priority.HIGH)
    exe(x)

    kernels = [record for record in profile.records if record.kind == "kernel"]
    assert [record.name for record in kernels] == [kernel.name for kernel in lowered.kernels]
    assert all(record.queued <= record.start <= record.end and record.nbytes for record in kernels)
    assert {record.kind for record in profile.records} == {"kernel", "transfer", "wait"}
    assert all(word in profile.table() for word in ("GB/s", "centre", "functions.py:", "HIGH", kernels[0].name))

    profile.save_trace(tmp_path / "trace.json")
    trace = json.loads((tmp_path / "trace.json").read_text())
    nodes = trace["metadata"]["graphs"][lowered.optimized.guid]["nodes"]
    assert [node["op"] for node in nodes] == [node.op.label for node in lowered.optimized]
    events = [event for event in trace["traceEvents"] if event.get("cat") == "kernel"]
    assert all(event["ph"] == "X" and event["ts"] >= 0 and event["args"]["nodes"] for event in events)
    assert any("x.max(axis=1" in line for event in events for line in event["args"]["lines"])


def test_profiles_do_not_nest():
    with plait.profile(), pytest.raises(RuntimeError, match="already"), plait.profile():
        pass


def test_the_debug_callback_sees_every_node():
    seen, x = [], ramp(4, 6)
    exe = compiled(centre, x, options=plait.Options(debug_callback=lambda *args: seen.append(args)))
    same(exe(x), centre(x))
    assert [(number, index, source) for number, index, source, _ in seen] == [
        (number, 0, node.source) for number, node in enumerate(exe.lowered.graph)
    ]
    same(seen[0][3], x)
    same(seen[-1][3], centre(x))


def test_the_first_nan_stops_the_call():
    @plait.jit(options=plait.Options(debug_callback=plait.stop_at_nan))
    def f(x):
        root = np.sqrt(x - 1)
        return np.fmax(root, 0)

    same(f(np.ones(3)), np.zeros(3))
    with pytest.raises(FloatingPointError, match=r"1 of 3, from \[2\] on.\n.*root = np.sqrt\(x - 1\)"):
        f(np.array([1.0, 2.0, 0.0]))
