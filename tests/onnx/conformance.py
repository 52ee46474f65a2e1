"""Runs ONNX's own node tests: python -m tests.onnx.conformance [--evaluator] [--verbose] [PATTERN]

Each case passes, is refused with `UnsupportedError`, is disputed, or fails. The exit code is 1 if any fails. A disputed
case misses its expected outputs, but ONNX's reference evaluator, run as it is or in float32, sides with Plait.
"""

import argparse
import collections
import copy
import functools
import re
import sys
import warnings

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner

import plait
from plait.errors import UnsupportedError
from plait.onnx.values import ELEMENT_TYPES
from tests.onnx.models import reference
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


def _in_float32(model, inputs):
    """The outputs of ONNX's own evaluator, with float32 in place of float16."""
    model = copy.deepcopy(model)
    for attribute in (a for node in model.graph.node if node.op_type == "Cast" for a in node.attribute):
        if attribute.name == "to" and attribute.i == onnx.TensorProto.FLOAT16:
            attribute.i = onnx.TensorProto.FLOAT
    return reference(model, *[x.astype(np.float32) if x.dtype == np.float16 else x for x in inputs])


def is_disputed(case, runner):
    """Whether the runner is within the case's tolerance of ONNX's own evaluator, and nearer than what is expected."""
    inputs, expected = map(_arrays, case.data_sets[0])
    outputs = runner(case.model, inputs)

    def sides_with_runner(ours, theirs, judged):
        alike = (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype) and ours.dtype.kind == "f"
        close = alike and np.allclose(ours, judged, case.rtol, case.atol)
        return close and np.linalg.norm(ours - judged) < np.linalg.norm(theirs - judged)

    judges = reference(case.model, *inputs), _in_float32(case.model, inputs)
    return any(all(map(sides_with_runner, outputs, expected, judged)) for judged in judges)


def outcome(case, runner):
    try:
        check(case, runner)
    except UnsupportedError as error:
        return "refused", error.problem
    except Exception as error:
        if isinstance(error, AssertionError) and is_disputed(case, runner):
            return "disputed", "The result is nearer to ONNX's reference evaluator than the expected one is."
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
