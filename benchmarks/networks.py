"""Checks real ONNX models against ONNX Runtime, and times them beside their peer.

On a CPU that is ONNX Runtime, in float32 on the same cores. On a GPU it is torch.compile with CUDA graphs, in float16.
The first run fetches or exports about 1 GB of models.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import plait
from benchmarks import exports
from benchmarks.contestants import plait_uses_gpu
from benchmarks.timing import medians, timed

SENTENCES = [
    "Hello.",
    "The ferry to the island leaves twice a day, weather permitting.",
    "Zoë paid 12,50 € for two coffees and a croissant!",
    "Although the committee had met every week since the spring, and had heard from dozens of residents, engineers and "
    "shopkeepers, it still could not agree on where the new bridge should cross the river.",
]
_FIRST_RESULT = """
import sys, time
start = time.perf_counter()
import numpy as np, plait
path, inputs = sys.argv[1], list(np.load(sys.argv[2]).values())
options = plait.Options(float16=sys.argv[3] == "True")
(plait.onnx.load(path, options=options) if path.endswith(".onnx") else plait.load(path))(*inputs)
peak = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(f"{time.perf_counter() - start:.2f} s and {peak / 1024:.0f} MiB", end="")
"""
_ONE_CONVOLUTION = """
<ir_version: 8, opset_import: ["": 17]>
bare (float[1, 32, 8, 8] x, float[32, 32, 3, 3] w) => (float[1, 32, 6, 6] y) { y = Conv(x, w) }
"""
"""A process that runs this shows what the runtime needs without any weights."""


def session_of(path: Path):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs()]
    return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def error_of(model, session, inputs) -> float:
    """The greatest difference from ONNX Runtime, as a share of the greatest output."""
    expected = session(*inputs)[0]
    return float(abs(model(*inputs)[0] - expected).max() / abs(expected).max())


def sentence_batches():
    """Each sentence at its own length, and then all in one padded batch."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(exports.MINILM, "tokenizer.json"))
    tokenizer.enable_padding()
    for batch in [*([sentence] for sentence in SENTENCES), SENTENCES]:
        rows = tokenizer.encode_batch(batch)
        yield [np.array([getattr(row, field) for row in rows]) for field in ("ids", "attention_mask", "type_ids")]


def compiled_torch(name: str, inputs: list[np.ndarray]):
    import torch

    module = exports.module(name).half().cuda().to(memory_format=torch.channels_last)
    tensors = [torch.from_numpy(x.astype(np.float16) if x.dtype.kind == "f" else x).cuda() for x in inputs]
    function = torch.compile(module, mode="reduce-overhead", dynamic=False)

    def call():
        with torch.no_grad():
            function(*tensors)
        torch.cuda.synchronize()

    for _ in range(3):  # It compiles, warms up, and records its graph.
        call()
    return call


def print_startup(path: Path, model, inputs: list[np.ndarray], gpu: bool) -> None:
    """The time to a first result, imports included, and the peak memory of a new process with empty caches."""
    with tempfile.TemporaryDirectory() as folder:
        saved, bare = Path(folder, "model.plait"), Path(folder, "bare.onnx")
        model.lower(*inputs).compile().save(saved)
        onnx.save(onnx.parser.parse_model(_ONE_CONVOLUTION), bare)
        small = [np.ones((1, 32, 8, 8), np.float32), np.ones((32, 32, 3, 3), np.float32)]
        for title, file, given in ("cold", path, inputs), ("saved", saved, inputs), ("one convolution", bare, small):
            np.savez(arrays := Path(folder, "inputs.npz"), *given)
            empty = {key: str(Path(folder, title, key)) for key in ("PLAIT_CACHE_DIR", "CUDA_CACHE_PATH")}
            command = [sys.executable, "-c", _FIRST_RESULT, file, arrays, str(gpu)]
            figures = subprocess.run(command, env=os.environ | empty, stdout=subprocess.PIPE, text=True, check=True)
            print(f"    {title}: {figures.stdout}")
        print(f"    the saved file: {saved.stat().st_size / 2**20:.0f} MiB")


def measure(name: str, gpu: bool, options: argparse.Namespace) -> tuple[float, bool]:
    """The peer's time over Plait's, and whether the results are right."""
    path, inputs = exports.onnx_file(name), exports.inputs(name, options.batch)
    model, session = plait.onnx.load(path, options=plait.Options(float16=gpu)), session_of(path)
    arrays = list(map(plait.device_put, inputs))

    def call():
        model(*arrays)[0].block_until_ready()

    first, _ = timed(call)
    peer = compiled_torch(name, inputs) if gpu else lambda: session(*inputs)
    ours, theirs = medians({"plait": call, "peer": peer}, gpu, options.rounds).values()
    with plait.profile() as profile:
        call()
    launches = sum(record.kind == "kernel" for record in profile.records)
    error = max(error_of(model, session, x) for x in [inputs, *(sentence_batches() if name == "minilm" else ())])
    right = error < (2e-2 if gpu else 1e-4)
    print(
        f"{name:<13}{ours * 1e3:10.3f}{theirs * 1e3:10.3f}{theirs / ours:8.2f}x{launches:9}{first:8.2f}{error:10.1e}",
        "" if right else "WRONG",
        flush=True,
    )
    if options.profile:
        print(profile.table())
    if options.startup:
        print_startup(path, model, inputs, gpu)
    return theirs / ours, right


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.networks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of {', '.join(exports.NAMES)}")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--profile", action="store_true", help="also show the time of each of Plait's kernels")
    parser.add_argument("--startup", action="store_true", help="also measure a new process, cold and from a saved file")
    options, gpu = parser.parse_args(), plait_uses_gpu()
    if unknown := set(options.names) - set(exports.NAMES):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    print(f"On {plait.devices()[0].name}, in milliseconds; 1st is seconds to Plait's first result.")
    print(f"{'':<13}{'plait':>10}{'torch' if gpu else 'ort':>10}{'ratio':>9}{'kernels':>9}{'1st':>8}{'error':>10}")
    ratios, right = zip(*(measure(name, gpu, options) for name in options.names or exports.NAMES), strict=True)
    print(f"Geometric mean {statistics.geometric_mean(ratios):.2f}x, lowest {min(ratios):.2f}x.")
    return 0 if all(right) else 1


if __name__ == "__main__":
    sys.exit(main())
