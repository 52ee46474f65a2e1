"""Find the corners in a picture with plain NumPy code, then again with the same code compiled by Plait."""

import timeit

import numpy as np
from rich.console import Console
from rich.syntax import Syntax

import plait


def box_sum(a):
    a = a[:-2] + a[1:-1] + a[2:]
    return a[:, :-2] + a[:, 1:-1] + a[:, 2:]


def corner_response(image):
    """Harris's detector: large where the brightness changes in two directions at once."""
    gx = image[1:-1, 2:] - image[1:-1, :-2]
    gy = image[2:, 1:-1] - image[:-2, 1:-1]
    xx, yy, xy = box_sum(gx * gx), box_sum(gy * gy), box_sum(gx * gy)
    return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2


def noisy_chessboard(side):
    rows, columns = np.indices((side, side)) // (side // 8)
    return ((rows + columns) % 2 + np.random.default_rng(0).normal(0, 0.02, (side, side))).astype(np.float32)


def milliseconds(function, image, repeat):
    return 1e3 * np.median(timeit.repeat(lambda: function(image), number=1, repeat=repeat))


def main():
    image = noisy_chessboard(2048)
    compiled = plait.jit(corner_response)

    first_call = milliseconds(compiled, image, repeat=1)
    np.testing.assert_allclose(compiled(image), corner_response(image), rtol=1e-4, atol=1e-4)
    with_numpy, with_plait = (milliseconds(f, image, repeat=15) for f in (corner_response, compiled))

    kernels = compiled.lower(image).kernels
    print(f"Generated kernel 1 of {len(kernels)}:\n")
    Console().print(Syntax(kernels[0].source, "c", background_color="default", word_wrap=True))
    print(f"Corner response of a {len(image)} x {len(image)} picture, NumPy arrays in and out. The results agree.")
    print(f"  NumPy {with_numpy:8.2f} ms")
    print(f"  Plait {with_plait:8.2f} ms  {with_numpy / with_plait:.1f}x, on {plait.devices()[0].name}")
    print(f"  The first call, which compiles or reads the cache, took {first_call:.0f} ms.")


if __name__ == "__main__":
    main()
