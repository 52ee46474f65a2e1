"""A sample of ONNX's node tests. `python -m tests.onnx.conformance` runs them all."""

import numpy as np

from tests.onnx import conformance


def _verdicts(cases, runner):
    with np.errstate(all="ignore"):
        return {case.name: conformance.outcome(case, runner) for case in cases}


def _failures(verdicts):
    return {name: reason for name, (verdict, reason) in verdicts.items() if verdict == "failed"}


def test_every_case_through_the_evaluator():
    cases = conformance.cases()
    verdicts = _verdicts(cases.values(), conformance.evaluated)
    assert not _failures(verdicts)
    assert np.mean([verdicts[name][0] == "passed" for name in cases if conformance.is_plain(cases[name])]) > 0.93


def test_a_sample_on_the_device():
    plain = [case for _, case in sorted(conformance.cases().items()) if conformance.is_plain(case)]
    assert not _failures(_verdicts(plain[::40], conformance.on_device))
