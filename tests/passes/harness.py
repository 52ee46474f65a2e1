"""Runs a function under the schedules of several kinds of target, all on the device at hand."""

import contextlib
import os
from dataclasses import replace
from unittest import mock

import numpy as np
from hypothesis import strategies as st

import plait
from plait.codegen.arithmetic import build_options
from plait.ir.target import Target
from plait.passes.profiles import profile_of
from plait.runtime.devices import find_device
from plait.testing import assert_matches_numpy

H100 = Target("gpu", 132, 16, 1024, 48 * 1024, 4000, ptx=90, tensor_cores="wgmma")
ZEN = Target("cpu", 8, 64, 8192, 256 * 1024, 400)
_EAGER = 3
"""A target with this many units gets a profile under which even small arrays are split and streamed."""


def _variant(name):
    own = find_device().target
    gpu = replace(own, kind="gpu", vector_bytes=16, max_work_group=256, local_bytes=32 * 1024, compute_units=4)
    variants = {
        "own": own,
        "own eager": replace(own, compute_units=_EAGER),
        "narrow": replace(own, vector_bytes=32, compute_units=4) if own.is_cpu else replace(own, compute_units=1),
        "gpu": replace(gpu, ptx=0, tensor_cores=""),
        "gpu eager": replace(gpu, ptx=0, tensor_cores="", compute_units=_EAGER),
        "mma": replace(gpu, tensor_cores="mma", compute_units=1),
        "wgmma": replace(gpu, tensor_cores="wgmma" if own.ptx in (0, 90) else "mma", compute_units=1),
    }
    return variants[name]


def _profile(target):
    profile = profile_of(target)
    return replace(profile, launch=1e-9, row_bytes=512) if target.compute_units == _EAGER else profile


def targets(*more):
    """The simulator is there for the GPU's schedules, and is too slow for the rest."""
    own = () if os.environ.get("PLAIT_DEVICE") == "oclgrind" else ("own", "own eager", "narrow")
    return st.sampled_from([*own, "gpu", "gpu eager", *more])


limits = st.none() | st.builds(plait.GroupLimits, st.sampled_from([1, 2, 3, 5, 12, 64]), st.sampled_from([1, 2, 8]))


@contextlib.contextmanager
def _compiling_for(target):
    # Intel's optimiser miscompiles some kernels with barriers, which a CPU's own schedules never have.
    foreign = find_device().kind == "cpu" and "Intel" in find_device().platform and not _variant(target).is_cpu
    flags = (lambda target: (*build_options(target), "-cl-opt-disable")) if foreign else build_options
    with mock.patch("plait.pipeline.profile_of", _profile), mock.patch("plait.codegen.arithmetic.build_options", flags):
        yield


def _jitted(function, target, options):
    return plait.jit(function, device=find_device().with_target(_variant(target)), options=plait.Options(**options))


def jit(function, target="own", **options):
    compiled = _jitted(function, target, options)

    def call(*args):
        with _compiling_for(target):
            return compiled(*args)

    return call


def exact(function, *args, target="own", **options):
    """For functions whose results do not depend on the order of their arithmetic."""
    with _compiling_for(target):
        assert_matches_numpy(function, *args, ulps=0, compiled=_jitted(function, target, options))


def accurate(function, *args, target="own", **options):
    """The promise for sums and substitutions: against float64, at most twice NumPy's error plus 4 ulp."""
    with _compiling_for(target):
        assert_matches_numpy(function, *args, compiled=_jitted(function, target, options))


def lowered(function, *shapes, target=H100, dtype=np.float32, **options):
    specs = [shape if isinstance(shape, plait.Spec) else plait.Spec(shape, dtype) for shape in shapes]
    return plait.jit(function, device=target, options=plait.Options(**options)).lower(*specs)
