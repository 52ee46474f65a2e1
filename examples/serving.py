"""Save a model, load it as a service would, and answer urgent requests ahead of a backlog."""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import plait

BATCH = plait.Spec((16, 64), np.float32)
rng = np.random.default_rng(0)
HIDDEN, OUTPUT = (rng.normal(0, 0.1, shape).astype(np.float32) for shape in [(64, 256), (256, 10)])


def classify(features):
    scores = np.maximum(features @ HIDDEN, 0) @ OUTPUT
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


async def serve(model, requests):
    """The seconds that each request took, by its priority. One in ten is urgent."""
    seconds = {plait.Priority.HIGH: [], plait.Priority.LOW: []}

    async def answer(features, priority):
        start = time.perf_counter()
        result = await asyncio.wrap_future(scheduler.submit(model, features, priority=priority))
        seconds[priority].append(time.perf_counter() - start)
        return result

    batches = rng.normal(size=(requests, *BATCH.shape)).astype(BATCH.dtype)
    priorities = [plait.Priority.LOW if n % 10 else plait.Priority.HIGH for n in range(requests)]
    with plait.Scheduler(workers=2) as scheduler:
        results = await asyncio.gather(*map(answer, batches, priorities))
    np.testing.assert_allclose(results, [classify(batch) for batch in batches], atol=1e-5)
    return seconds


def main(requests=1000):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "classify.plait")
        plait.jit(classify).lower(BATCH).compile().save(path)
        model = plait.load(path)  # The file holds the weights, so a service needs none of the code above.
    print(model)
    for priority, times in asyncio.run(serve(model, requests)).items():
        print(f"  {len(times):4} {priority.name:<4} requests, median {statistics.median(times) * 1e3:.2f} ms")
    print("The results agree.")


if __name__ == "__main__":
    main()
