"""The Mandelbrot set: a loop that is written for one point, and mapped over the plane."""

import numpy as np

import plait

LIMIT = 200
SHADES = np.array(list(" .:-=+*#%@"))


def escape_time(c):
    def is_near(state):
        z, count = state
        return (z.real * z.real + z.imag * z.imag <= 4) & (count < LIMIT)

    def advance(state):
        z, count = state
        return z * z + c, count + 1

    return plait.while_loop(is_near, advance, (c, np.int32(0)))[1]


escape_times = plait.vmap(plait.vmap(escape_time))


def main(rows=31, columns=96):
    plane = np.linspace(-2.1, 0.7, columns) + 1j * np.linspace(-1.15, 1.15, rows)[:, None]
    times = escape_times(plane.astype(np.complex64))
    levels = np.log1p(times) / np.log1p(LIMIT) * (len(SHADES) - 1)
    print("\n".join(map("".join, SHADES[levels.round().astype(int)])))
    return times


if __name__ == "__main__":
    main()
