"""How one of Plait's values differs from NumPy's, in words."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.ir.spec import finfo, kind_of
from plait.tracer.trees import flatten, plain

PROMISED_ULPS = 4


@dataclass(frozen=True)
class Tolerance:
    """What two floats may differ by. docs/inspection.md gives the meaning of each field."""

    ulps: float | None
    scale: float
    signed_zeros: bool

    def __post_init__(self) -> None:
        if not ((self.ulps is None or self.ulps >= 0) and self.scale >= 0):
            raise ValueError(f"ulps and scale must be numbers from 0 up, not {self.ulps!r} and {self.scale!r}")

    def difference(self, actual: Any, expected: Any, precise: Any = None) -> str | None:
        """What is wrong with `actual`, if anything. `precise` is `expected` as computed in wider floats."""
        is_numeric = isinstance(expected, np.ndarray | np.generic | float)
        if isinstance(actual, np.ndarray) != isinstance(expected, np.ndarray):
            return f"it is of type {type(actual).__name__}, where NumPy's is of type {type(expected).__name__}"
        ours, theirs = np.asarray(actual), np.asarray(expected)
        if not is_numeric and not (actual == expected and ours.dtype == theirs.dtype):
            return f"it is {actual!r}, where NumPy's is {expected!r}"
        if ours.shape != theirs.shape:
            return f"its shape is {ours.shape}, where NumPy's is {theirs.shape}"
        if ours.dtype.name != theirs.dtype.name:
            return f"its dtype is {ours.dtype.name}, where NumPy's is {theirs.dtype.name}"
        if kind_of(theirs.dtype) not in "fc":
            return _listed(ours != theirs, ours, theirs) if is_numeric else None
        true = np.asarray(precise) if precise is not None and np.shape(precise) == theirs.shape else theirs
        parts = (np.real, np.imag) if theirs.dtype.kind == "c" else (np.real,)
        with np.errstate(all="ignore"):
            wrong = np.any([self._wrong(part(ours), part(theirs), part(true)) for part in parts], axis=0)
        return _listed(wrong, ours, theirs)

    def _wrong(self, ours: NDArray[Any], theirs: NDArray[Any], true: NDArray[Any]) -> NDArray[np.bool_]:
        limits, finite, wide = finfo(theirs.dtype), np.isfinite(theirs), np.result_type(true, float)
        if self.ulps is None:
            true = np.where(np.isfinite(true), true, theirs).astype(wide)
            unit = np.abs(true[finite]).max(initial=self.scale) * limits.eps.item()
            allowed = 2 * np.abs(theirs - true)[finite].max(initial=0) + PROMISED_ULPS * unit
        else:
            true = theirs.astype(wide)
            allowed = self.ulps * (np.maximum(np.abs(true), max(self.scale, limits.tiny.item())) * limits.eps.item())
        right = np.where(finite, np.abs(ours - true) <= allowed, (ours == theirs) | (np.isnan(ours) & np.isnan(theirs)))
        flipped = (ours == 0) & (theirs == 0) & (np.signbit(ours) != np.signbit(theirs))
        return ~right | (flipped & self.signed_zeros)


def _listed(wrong: Any, ours: NDArray[Any], theirs: NDArray[Any]) -> str | None:
    if not np.any(wrong):
        return None
    first = tuple(np.argwhere(wrong)[0].tolist())
    place = f"{np.count_nonzero(wrong)} of {theirs.size} elements differ, and {list(first)}" if first else "it"
    return f"{place} is {ours[first]!s}, where NumPy's is {theirs[first]!s}"


def assert_same(actual: Any, expected: Any, ulps: float = 0, scale: float = 0.0, signed_zeros: bool = True) -> None:
    """Equal nesting, types and values. Floats may differ by `ulps` units in their last place, or in `scale`'s."""
    __tracebackhide__ = True
    tolerance = Tolerance(ulps, scale, signed_zeros)
    (ours, nesting), (theirs, wanted) = flatten(actual), flatten(expected)
    if nesting != wanted:
        raise AssertionError(f"The nesting differs: it is {nesting}, where NumPy's is {wanted}.")
    for name, a, b in zip(plain(wanted).names("The value"), ours, theirs, strict=True):
        if problem := tolerance.difference(a, b):
            raise AssertionError(f"{name} differs: {problem}.")
