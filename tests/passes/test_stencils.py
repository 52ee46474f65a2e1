"""Chains of shifts, pads, rolls and windows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plait.testing.strategies import seeds, small_values
from tests.passes.harness import H100, ZEN, exact, limits, lowered, targets
from tests.strategies import define


@st.composite
def stencils(draw):
    """Steps over two fields of one shape, on small whole numbers."""
    rng, rank = draw(st.randoms(use_true_random=True)), draw(st.sampled_from([1, 2, 2, 2, 3]))
    sides = {1: (33, 257, 1500), 2: (19, 32, 45, 140), 3: (17, 20, 23)}[rank]
    grid = [rng.choice(sides) for _ in range(rank)]
    before, after = rng.choice([((), ()), ((), ()), ((2,), ()), ((5,), ()), ((), (3,))] + [((), (8,))] * (rank < 3))
    axes = range(len(before), len(before) + rank)

    def index(parts):
        return "[" + ", ".join([":"] * len(before) + list(parts)) + "]"

    def shifted(name, reach):
        starts = [rng.randint(0, r) for r in reach]
        return name + index(f"{s}:{s - r or ''}" for s, r in zip(starts, reach, strict=True))

    def mixture(reach, names="uuv"):
        terms = [shifted(rng.choice(names), reach) for _ in range(rng.randint(2, 4))]
        return rng.choice([" + ".join(terms), " - ".join(terms), f"np.maximum({terms[0]}, 2 * {terms[1]})"])

    lines = []
    for _ in range(rng.randint(1, 4)):
        reach, axis = [rng.randint(0, 2) for _ in axes], rng.choice(axes)
        widths = [(0, 0)] * len(before) + [(r // 2, r - r // 2) for r in reach] + [(0, 0)] * len(after)
        mode = rng.choice(["constant", "wrap", "edge", "reflect", "symmetric"])
        inner, wide = index(f"{r // 2}:{r // 2 - r or ''}" for r in reach), [(a + b, b) for a, b in widths]
        lead, (to, source) = ":, " * axis, rng.choice([(0, 1), (-1, -2), (0, 2), (1, 0), ("-2:", "-4:-2")])
        window = f"np.lib.stride_tricks.sliding_window_view(u, {tuple(r + 1 for r in reach)}, {tuple(axes)})"
        lines += rng.choice(
            [
                [f"u, v = {mixture(reach)}, {mixture(reach)}"],
                [f"u, v = {mixture(reach)}, {shifted('v', reach)}"],
                [f"u = np.pad({mixture(reach)}, {widths}, mode={mode!r})"],
                [f"u, v = u + np.roll(v, 1, {axis}), np.roll(u, (-1, 2), {axis, axes[-1]}) - v"],
                [f"u = np.pad(u, {wide}, mode={mode!r})", f"u = {mixture([r + r - r // 2 for r in reach], 'u')}"],
                ["u = u + v", f"u[{lead}{to}] = u[{lead}{source}]", f"u{index(['-1'])} = u{index(['-2'])}"],
                ["u = u.copy()", f"u{inner} = {mixture(reach)}"],
                ["v = v.copy()", f"v{index(['0'])} = v{index(['1'])}", f"v{index(['-1'])} = 1"],
                [f"u, v = {window}.{rng.choice(['sum', 'max'])}({tuple(range(-rank, 0))}), {shifted('v', reach)}"],
            ]
        )
    source = (
        "def stencil(u, v):\n"
        + "".join(f"    {line}\n" for line in lines)
        + f"    return {rng.choice(['u', 'u, v'])}\n"
    )
    return source, (*before, *grid, *after)


@pytest.mark.portable
@pytest.mark.gpu_schedules
@given(stencils(), st.sampled_from(["f4", "f4", "f8", "i4", "i2"]), seeds, targets(), st.none() | limits)
def test_stencils_give_numpys_results(stencil, dtype, seed, target, limits):
    (source, shape), rng = stencil, np.random.default_rng(seed)
    u, v = (small_values(rng, shape, dtype) for _ in "uv")
    if u.dtype.kind == "f":
        u.flat[rng.integers(u.size, size=3)] = np.nan, np.inf, -np.inf
    exact(define(source)["stencil"], u, v, target=target, limits=limits)


def jacobi(u, steps=6):
    for _ in range(steps):
        u = u.copy()
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


def life(cells):
    for _ in range(3):
        count = sum(np.roll(cells, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1))
        cells = ((count == 3) | ((cells == 1) & (count == 4))).astype(cells.dtype)
    return cells


def blurs(image):
    for _ in range(2):
        image = np.lib.stride_tricks.sliding_window_view(np.pad(image, 1), (3, 3)).mean((-2, -1))
    return image


def mirrored(image):
    for mode in ("edge", "reflect", "symmetric"):
        p = np.pad(image, 2, mode=mode)
        image = p[:-4, 2:-2] + p[4:, 2:-2] + p[1:-3, :-4] + p[3:-1, 4:]
    return image


def insulated(u):
    for _ in range(3):
        u = jacobi(u, 1)
        u[0], u[-1] = u[1], u[-2]
        u[:, 0], u[:, -1] = u[:, 1], u[:, -2]
    return u


@pytest.mark.parametrize("function", [mirrored, insulated])
@pytest.mark.parametrize("target", ["own", "gpu"])
def test_borders_within_one_kernel(function, target):
    exact(function, 64.0 * np.random.default_rng(0).integers(-9, 9, (45, 140)), target=target)


def sharpen(image):
    for mode in ("wrap", "edge", "constant"):
        p = np.pad(image, [(1, 1), (2, 1), (0, 0)], mode=mode)
        image = p[2:, 3:] - p[:-2, 1:-2] + np.roll(image, 2, 1)
    image[1:-1, 2:] = image[:-2, :-2] * 2
    return image


@pytest.mark.parametrize("function", [sharpen, lambda image: sharpen(image)[..., ::-1]], ids=["joined", "told apart"])
def test_channels_that_are_never_told_apart_lie_along_a_cpus_lines(function):
    exact(function, np.random.default_rng(0).integers(-9, 9, (21, 45, 3)).astype(np.float32))
    assert ("3 by 3 unroll" in lowered(function, (700, 900, 3), target=ZEN).explain()) == (function is not sharpen)


def test_a_write_to_one_channel_is_not_taken_for_whole_pixels():
    def paint(image, strip):
        image = np.diff(image * 2, axis=1)
        image[:, :3, 0] = strip
        return image

    exact(paint, np.arange(3000.0).reshape(20, 50, 3) ** 2, np.arange(60.0).reshape(20, 3))


def test_a_short_leading_axis_is_a_batch_unless_the_steps_mix_it():
    def steps(u, other):
        for _ in range(2):
            u = u[:, 2:, 1:-1] + u[other, :-2, 2:] + u[:, 1:-1, :-2]
        return u

    assert "3 by 3 unroll" not in lowered(lambda u: steps(u, slice(None)), (3, 700, 900)).explain()
    assert "3 by 3 unroll" in lowered(lambda u: steps(u, slice(None, None, -1)), (3, 700, 900)).explain()


@pytest.mark.parametrize("target", [H100, ZEN], ids=["gpu", "cpu"])
@pytest.mark.parametrize("function", [jacobi, life, blurs, mirrored, insulated])
def test_several_steps_are_one_kernel(function, target):
    (kernel,) = lowered(function, (2000, 3000), target=target).kernels
    assert kernel.name.startswith("stencil")


@pytest.mark.parametrize("target", [H100, ZEN], ids=["gpu", "cpu"])
def test_a_long_chain_is_cut_with_a_reason_into_kernels_that_repeat(target, monkeypatch):
    monkeypatch.setattr("plait.pipeline.roll", lambda graph, *_: graph)
    low = lowered(lambda u: jacobi(u, 100), (2000, 3000), target=target)
    assert 4 <= len(low.kernels) <= 12
    assert len({kernel.name for kernel in low.kernels}) <= 3
    assert "halo" in low.explain() or "lines would not fit" in low.explain()
