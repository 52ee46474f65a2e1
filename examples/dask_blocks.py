"""Run a jitted function over a large array with Dask. Each worker compiles it for its own device."""

import dask.array
import numpy as np
from distributed import Client, LocalCluster

import plait


@plait.jit
def standardise(rows):
    centred = rows - rows.mean(axis=1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(axis=1, keepdims=True))


def main():
    # For many machines, give Client the address of their scheduler instead.
    with LocalCluster(n_workers=2, dashboard_address=None) as cluster, Client(cluster):
        rows = dask.array.random.default_rng(0).gamma(2, size=(40_000, 512), chunks=(5_000, 512)).astype(np.float32)
        result = rows.map_blocks(standardise, meta=np.empty((0, 0), np.float32))
        mean, deviation = dask.compute(result.mean(), result.std())
    print(f"{rows.numblocks[0]} blocks of {rows.chunksize}: mean {abs(mean):.4f}, standard deviation {deviation:.4f}")


if __name__ == "__main__":
    main()
