"""Runs ONNX's own node tests: python -m tests.onnx.conformance [--evaluator] [--verbose] [PATTERN]

Each case passes, is refused with `UnsupportedError`, or fails. The exit code is 1 if any fails. A case is disputed if
its expected outputs are not what ONNX's reference evaluator computes for it, and Plait's are.
"""

import argparse
import collections
import functools
import re
import sys
import warnings

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner
from onnx.reference import ReferenceEvaluator

import plait
from plait.errors import UnsupportedError
from plait.onnx.values import ELEMENT_TYPES
from tests.tracer.evaluated import run


@functools.cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in collect_testcases(None)}


def is_plain(case):
    """Whether its inputs and outputs are all tensors of Plait's dtypes."""
    graph = case.model.graph
    return all(value.type.tensor_type.elem_type in ELEMENT_TYPES for value in [*graph.input, *graph.output])


def on_device(model, inputs):
    return plait.onnx.backend.run_model(model, inputs)


def evaluated(model, inputs):
    """The traced graph, run by NumPy. That checks the importer, and compiles nothing."""
    return run(plait.onnx.load(model, plait.Target("cpu")).lower(*inputs).traced, inputs)


def _arrays(values):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


def check(case, runner):
    for inputs, expected in case.data_sets:
        Runner.assert_similar_outputs(_arrays(expected), runner(case.model, _arrays(inputs)), case.rtol, case.atol)


def is_disputed(case, runner):
    """Whether ONNX's own evaluator misses the expected outputs too, and agrees with the runner."""
    ((inputs, expected),), names = case.data_sets, [value.name for value in case.model.graph.input]
    reference = ReferenceEvaluator(case.model).run(None, dict(zip(names, _arrays(inputs), strict=True)))

    def agrees(outputs):
        pairs = zip(outputs, reference, strict=True)
        return all(a.shape == b.shape and np.allclose(a, b, case.rtol, case.atol, equal_nan=True) for a, b in pairs)

    return not agrees(_arrays(expected)) and agrees(runner(case.model, _arrays(inputs)))


def outcome(case, runner):
    try:
        check(case, runner)
    except UnsupportedError as error:
        return "refused", error.problem
    except Exception as error:
        if isinstance(error, AssertionError) and is_disputed(case, runner):
            return "disputed", "The result is that of ONNX's reference evaluator, and not the expected one."
        return "failed", f"{type(error).__name__}: {error} {getattr(error, '__notes__', '')}"
    return "passed", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the names of cases")
    parser.add_argument("--evaluator", action="store_true", help="run the traces in NumPy, and not on a device")
    parser.add_argument("--verbose", action="store_true", help="say why each case of plain tensors was refused")
    options, counts = parser.parse_args(), {True: collections.Counter(), False: collections.Counter()}
    np.seterr(all="ignore")
    for name, case in cases().items():
        if re.search(options.pattern, name):
            verdict, reason = outcome(case, evaluated if options.evaluator else on_device)
            counts[is_plain(case)][verdict] += 1
            if verdict == "failed" or (options.verbose and reason and is_plain(case)):
                print(verdict, name, " ".join(reason.split())[:400], flush=True)
    for plain, title in [(True, "Tensors of Plait's dtypes"), (False, "Other types")]:
        print(f"{title}: {counts[plain].total()} cases,", ", ".join(f"{n} {v}" for v, n in counts[plain].most_common()))
    return any(count["failed"] for count in counts.values())


if __name__ == "__main__":
    sys.exit(main())
