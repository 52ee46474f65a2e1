"""Runs a function under the schedules of several kinds of target, all on the device at hand."""

import os
import warnings
from dataclasses import replace
from unittest import mock

import numpy as np
from hypothesis import strategies as st

import plait
from plait.codegen.arithmetic import build_options
from plait.ir.spec import is_float
from plait.ir.target import Target
from plait.passes.profiles import profile_of
from plait.runtime.devices import find_device
from tests.tracer.oracle import agree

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


def jit(function, target="own", **options):
    compiled = plait.jit(function, device=find_device().with_target(_variant(target)), options=plait.Options(**options))

    # Intel's optimiser miscompiles some kernels with barriers, which a CPU's own schedules never have.
    foreign = find_device().kind == "cpu" and "Intel" in find_device().platform and not _variant(target).is_cpu
    flags = (lambda target: (*build_options(target), "-cl-opt-disable")) if foreign else build_options

    def call(*args):
        with (
            mock.patch("plait.pipeline.profile_of", _profile),
            mock.patch("plait.codegen.arithmetic.build_options", flags),
        ):
            return compiled(*args)

    return call


def exact(function, *args, target="own", **options):
    """For functions whose results do not depend on the order of their arithmetic."""
    agree(function, *args, signed_zeros=False, compiled=jit(function, target, **options))


def accurate(function, *args, target="own", **options):
    """The promise for sums and substitutions: against float64, at most twice NumPy's error plus 4 ulp."""
    with warnings.catch_warnings(action="ignore"):
        wide = [x.astype(np.longdouble if x.dtype == float else float) if is_float(x.dtype) else x for x in args]
        results = jit(function, target, **options)(*args), function(*args), function(*wide)
    for ours, theirs, true in zip(*(r if isinstance(r, tuple) else (r,) for r in results), strict=True):
        ours, theirs, true = map(np.asarray, (ours, theirs, true))
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        finite = np.isfinite(theirs)
        np.testing.assert_array_equal(ours[~finite], theirs[~finite])
        if finite.any():
            own, numpy = (np.abs(x[finite] - true[finite]).max() for x in (ours, theirs))
            unit = np.finfo(ours.dtype).eps * np.abs(true[finite]).max()
            assert own <= 2 * numpy + 4 * unit, f"{own / unit:.1f} ulp off, where NumPy is {numpy / unit:.1f}"


def lowered(function, *shapes, target=H100, dtype=np.float32, **options):
    specs = [shape if isinstance(shape, plait.Spec) else plait.Spec(shape, dtype) for shape in shapes]
    return plait.jit(function, device=target, options=plait.Options(**options)).lower(*specs)
