"""Random Python loops whose offsets and extents follow the counter. Their arrays are integers, so they are exact."""

import numpy as np
from hypothesis import strategies as st

from tests.strategies import Program, define

# `A` and `B` are n by n, `x` and `y` have n elements, `s` has none, and `i` lies in range(1, n - 1).
_STATEMENTS = """
{A}[i] = {B}[i - 1] * 3 + {x}
{A}[:, i] += {x}
{A}[i + 1 :, i] -= {B}[i, i]
{A}[i + 1 :, i + 1 :] -= np.outer({A}[i + 1 :, i], {B}[i, i + 1 :])
{A}[:i, :i] += {B}[:i, :i].T
{A}[i, :] -= {A}[i, :].sum()
{A}[i + 1 :] = {A}[i:-1] + 1
{A}[i, ::2] += {A}[i, 0]
{A}[1:-1, 1:-1] = {B}[2:, 1:-1] + {B}[:-2, 1:-1] - {B}[1:-1, 2:] * {B}[1:-1, :-2]
{A}[0] = {A}[1]; {A}[:, -1] = {A}[:, -2]
{A}[i], {A}[i + 1] = {A}[i + 1].copy(), {A}[i].copy()
{A} = np.minimum({A}, {B}[:, i, None] + {B}[i])
{A} = np.roll({B}, 1, 0) + {A}
A, B = B, A
x, y = y, x + y
{x}[i] = {y}[i] - {A}[i, :i] @ {x}[:i]
{x}[i] = {x}[i - 1] * 5 + {y}[i + 1]
{x}[i:] += {A}[i:, :i] @ {y}[:i]
{x}[:i] = {y}[:i][::-1] + np.arange(i)
{x}[i + 1 :] *= {x}[i] | 1
{x}[i] = {A}[i, i:].argmax()
{x}[n - i] = {y}[{x}[i] % n]
{x} = {x} * 3 + {A}[i] + i * i
{x} = {A} @ {y}
{x} = np.cumsum({y})
s = s + {A}[i:, :i].max()
s = s * 3 + {x}[i]
{x} += s
{A}[i, 2] += {A}[i, 1]; {A}[i, 2] *= 3
seen.append({x} + 1)
for j in range(n - 1): {A}[i, j + 1] += {A}[i, j]
""".strip().splitlines()


@st.composite
def loops(draw, sides=(9, 12, 21, 37), dtypes=("i4", "i8")):
    rng, n = draw(st.randoms(use_true_random=True)), draw(st.sampled_from(sides))

    def statement():
        return rng.choice(_STATEMENTS).format(**{name: rng.choice(pair) for pair in ("AB", "xy") for name in pair})

    lines = [
        "n, s, seen = len(x), x[0], [y + 0]",
        f"for i in {rng.choice(['range(1, n - 1)', 'range(n - 2, 0, -1)', 'range(1, n - 1, 2)'])}:",
        *(f"    {statement()}" for _ in range(draw(st.integers(1, 4)))),
        f"return {', '.join(rng.sample(['A', 'B', 'x', 'y', 's'], 2))}, np.stack(seen)",
    ]
    source = "def program(A, B, x, y):\n" + "".join(f"    {line}\n" for line in lines)
    values, dtype = np.random.default_rng(rng.getrandbits(32)), draw(st.sampled_from(dtypes))
    arguments = tuple(values.integers(0, 9, shape).astype(dtype) for shape in [(n, n), (n, n), n, n])
    return Program(source, define(source)["program"], arguments)
