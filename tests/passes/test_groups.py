"""What goes in one kernel, and the reasons given where it does not."""

import numpy as np
import pytest

import plait
from plait.api import programs
from plait.ir.target import Target
from plait.runtime.execution import measure
from tests.passes.harness import H100, ZEN, exact, jit, lowered
from tests.passes.test_reductions import softmax, standardise

both = pytest.mark.parametrize("target", [H100, ZEN], ids=["gpu", "cpu"])


def chain(x, length=100):
    for step in range(length):
        x = np.sin(x) if step % 2 else np.cos(x)
    return x


def policy(x, w1, w2):
    return softmax(np.tanh(np.tanh(x @ w1) @ w1) @ w2)


def unrelated(a, b, c):
    return a + 1, b.sum(0), np.maximum(c, 2).T.copy()


@both
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x: (np.exp(x) * np.sin(x), np.exp(x) + 1), [(5000, 3000)]),
        (lambda x, y: np.concatenate([x * 2, np.exp(y)], 1).sum(1), [(5000, 300), (5000, 700)]),
        (lambda x, y: np.pad(x + 1, 2).T * y, [(5000, 3000), (5004,)]),
        (lambda x, gain: np.maximum(standardise(x) * gain, 0), [(50_000, 768), (768,)]),
        (lambda x, w, b: np.maximum(x @ w + b, 0) + x, [(4096, 1024), (1024, 1024), (1024,)]),
        (policy, [(1, 96), (96, 96), (96, 7)]),
        (unrelated, [(100,), (30, 8), (5, 64)]),
        (lambda x: chain(x, 1000), [(1_000_000,)]),
    ],
    ids=["diamond", "concatenation", "padding", "norm", "epilogue", "small program", "unrelated", "chain"],
)
def test_one_kernel(function, shapes, target):
    low = lowered(function, *shapes, target=target)
    assert len(low.kernels) == 1, low.explain()


@both
def test_a_gather_fuses_with_the_work_on_either_side(target):
    low = lowered(lambda x, i: np.exp(x)[i] + 1, (5000, 300), plait.Spec((4000,), int), target=target)
    assert [buffer.spec.size for buffer in low._compiled.program.buffers[2:] if buffer.spec.size > 4000] == [4000 * 300]


@pytest.mark.parametrize("target", ["own", "gpu"])
def test_computed_indices_reach_a_computed_source(target):
    x, i = np.arange(600, dtype="f4").reshape(20, 30), np.linspace(-3, 25, 50)
    exact(lambda x, i: (x * 2)[np.clip(i.astype(int), 0, 9)] + 1, x, i, target=target)


@pytest.mark.gpu_schedules
@pytest.mark.parametrize("target", ["own", "gpu"])
def test_groups_that_share_a_launch_are_right(target):
    rng = np.random.default_rng(0)
    exact(unrelated, *(rng.integers(9, size=s).astype("f4") for s in ((100,), (30, 8), (5, 64))), target=target)


@pytest.mark.gpu_schedules
@pytest.mark.parametrize("target", ["own", "gpu"])
@pytest.mark.parametrize("batch", [1, 3])
def test_a_small_program_is_right(batch, target):
    rng = np.random.default_rng(0)
    arguments = (rng.integers(-1, 2, s).astype("f4") for s in ((batch, 40), (40, 40), (40, 7)))
    exact(lambda x, a, b: (y := np.abs(np.abs(x @ a) @ a) @ b) - y.max(1, keepdims=True), *arguments, target=target)


def test_a_boundary_names_the_limit():
    low = lowered(chain, (1000,), limits=plait.GroupLimits(max_components=30))
    assert [len(kernel.components) for kernel in low.kernels] == [10, 30, 30, 30]
    assert "limit of 30 components" in low.explain()


def test_an_unknown_gpu_has_the_default_limits():
    assert [len(kernel.components) for kernel in lowered(chain, (1000,), target=Target("gpu")).kernels] == [36, 64]


def test_work_on_constants_is_prepared_once():
    table = np.arange(1000.0, dtype=np.float32)
    table.flags.writeable = False
    low = lowered(lambda x: x * np.exp(np.sqrt(table)), (50, 1000))
    assert [kernel.stage for kernel in low.kernels] == ["prepare", "run"]


def test_intermediates_share_tiles_by_last_use():
    def deep(x, w):
        for _ in range(6):
            x = np.tanh(x @ w)
        return x

    (group,) = lowered(deep, (1, 64), (64, 64))._compiled.groups
    assert group.tiles == 2
    assert len(group.arguments) == 3
    assert len(group.intermediates) == 11


def test_a_kernel_shows_its_loopy_form():
    (kernel,) = lowered(softmax, (100, 200)).kernels
    assert kernel.loopy.name == kernel.name
    assert kernel.name in kernel.source


def test_a_device_without_float64_is_refused_with_the_way_out():
    with pytest.raises(TypeError, match=r"no float64\. Cast"):
        lowered(np.exp, (3,), dtype=np.float64, target=Target("gpu", float64=False)).explain()


def test_new_sizes_stop_making_new_kernels():
    function, rng = plait.jit(lambda x: x / x.sum(-1, keepdims=True)), np.random.default_rng(0)
    names = []
    for step in range(24):
        x = rng.integers(1, 9, (40 + 7 * step, 256 * (2 + step % 3))).astype(np.float32)
        np.testing.assert_array_equal(function(x), x / x.sum(-1, keepdims=True))
        names += [kernel.name for kernel in function.lower(x).kernels]
    assert len(set(names)) <= 14


@pytest.mark.parametrize("level", [1, 3])
def test_tuning_keeps_the_result(level):
    x = np.random.default_rng(0).integers(9, size=(300, 500)).astype(np.float32)
    exact(lambda x: (x - x.max(1, keepdims=True), x.sum(0)), x, tune=level)


def sweeps(x):
    for _ in range(40):
        x[1:-1] = np.maximum(x[:-2], x[2:]) - x.min(0)
    return x, x.max(1)


def shrinking(x):
    for k in range(60):
        x[k + 1 :] = np.minimum(x[k + 1 :], x[k] + x[k + 1 :, k, None])
    return x.max(0)


def halving(x):
    x = plait.while_loop(lambda x: x.max() > 1, lambda x: np.floor(x.T / 2), x)
    return plait.cond(x.sum() > 0, lambda x: x - x.max(0), lambda x: x + x.min(0), x)


@pytest.mark.parametrize("function", [sweeps, shrinking, halving])
def test_loops_and_updates_are_tuned(function, monkeypatch):
    timed = []
    monkeypatch.setattr(programs, "measure", lambda device, program: timed.append(program) or measure(device, program))
    x = np.random.default_rng(0).integers(99, size=(1100, 1100)).astype(np.float32)
    np.testing.assert_equal(jit(function, tune=1)(x.copy()), jit(function)(x.copy()))
    assert len({launch.kernel for program in timed for launch in program.run}) > 4


@both
def test_a_scan_does_elementwise_work_as_it_loads(target):
    assert len(lowered(lambda x, y: np.cumsum(np.exp(x) * y[0] > 1, 1), *[(5000, 300)] * 2, target=target).kernels) == 1


def similarity(a, b):
    def blurred(x):
        x = x[:-2] + x[1:-1] + x[2:]
        return x[:, :-2] + x[:, 1:-1] + x[:, 2:]

    return (blurred(a * b) - blurred(a) * blurred(b) + blurred(a * a)).max()


@both
def test_a_stencil_stores_only_what_a_reduction_of_it_folds(target):
    assert len(lowered(similarity, *[(3000, 3000)] * 2, target=target).kernels[0].outputs) == 1
    exact(similarity, *np.random.default_rng(0).integers(9, size=(2, 200, 300)).astype(np.float32))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u1", "?"])
@pytest.mark.parametrize("shape", [(304, 400), (301, 409)])
@pytest.mark.parametrize("target", ["own", "gpu"])
def test_transposes_and_their_flattened_forms(shape, dtype, target):
    x = np.random.default_rng(0).integers(99, size=shape).astype(dtype)
    exact(lambda x, y: (np.maximum(x.T, y), x.T.ravel() > y[0, 0], x.T.argmax()), x, x[::-1].T.copy(), target=target)


@both
def test_a_flattened_transpose_is_walked_in_tiles(target):
    assert "map over 3000 by" in lowered(lambda x: x.T.ravel() * 2, (3000, 3000), target=target).explain()


def test_a_few_long_groups_are_cut_into_chunks():
    low = lowered(lambda x: plait.nn.group_norm(x, 4), (4, 16, 512, 512))
    assert "chunks" in low.explain()
