"""The cases of the sweep: a call of every function that Plait supports, and the arrays that they take."""

import itertools
import linecache
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from plait.ir.spec import as_dtype, kind_of
from plait.tracer.dispatch import ON_COMPLEX
from plait.tracer.surface.folds import FOLDED
from plait.tracer.surface.loops import LOOPS
from plait.tracer.surface.reductions import UFUNC_COMBINERS

DTYPES = ("float32", "float64", "float16", "bfloat16", "int32", "uint8", "bool", "complex64")
_IN_JAX = {
    np.add: ("add", "sum"),
    np.multiply: ("multiply", "prod"),
    np.maximum: ("max",) * 2,
    np.minimum: ("min",) * 2,
}
"""The names of a ufunc's update and of its total over segments."""
_REDUCTIONS = {np.fmax: "np.nanmax", np.fmin: "np.nanmin"}


def shapes(n: int) -> dict[str, tuple[int, ...]]:
    """The variables. Most have `n * n` elements, and those that are multiplied as matrices have fewer."""
    side = max(n // 4, 16)
    return {
        **dict.fromkeys("xymje", (n, n)),
        **dict.fromkeys("vwk", (n * n,)),
        **dict.fromkeys("ab", (side, side)),
        "r": (n,),
        "p": (n * n // 4, 4),
        "image": (4, 16, n // 8, n // 8),
        "taps": (16, 16, 3, 3),
        "heads": (1, 4, side, 64),
    }


def variable(name: str, n: int, dtype: str, transposed: bool = False) -> np.ndarray:
    """`m` is a mask, `j` and `k` index `x` and `v`, and `e` holds small integers. The rest have the dtype."""
    rng, shape, kind = np.random.default_rng(zlib.crc32(name.encode())), shapes(n)[name], kind_of(as_dtype(dtype))
    shape = shape[::-1] if transposed else shape
    if name in "jke":
        return rng.integers(0, {"j": n, "k": n * n, "e": 5}[name], shape, np.int32)
    if name == "m" or kind == "b":
        return rng.random(shape) < 0.5
    if kind in "iu":
        return rng.integers(1, min(np.iinfo(dtype).max, 30_000), shape, dtype)
    values = rng.uniform(0.05, 0.95, shape)
    return (values + 1j * rng.uniform(0.05, 0.95, shape) if kind == "c" else values).astype(dtype)


def written(array: np.ndarray, write: Callable, *args, **keywords) -> np.ndarray:
    array = array.copy()
    write(array, *args, **keywords)
    return array


class Case(NamedTuple):
    kinds: str
    numpy: str
    jax: str

    @property
    def variables(self) -> list[str]:
        return [name for name in shapes(0) if re.search(rf'(?<![\w."]){name}\b', f"{self.numpy} {self.jax}")]

    @property
    def matrices(self) -> list[str]:
        """The variables that can be transposed."""
        return [name for name in self.variables if len(shapes(0)[name]) > 1]

    def takes(self, dtype: str) -> bool:
        return kind_of(as_dtype(dtype)).replace("u", "i") in self.kinds

    def function(self, text: str, transposed: bool, **modules) -> Callable:
        """The function of the arguments. It does the transposing, since JAX's arrays have only one order."""
        views = "".join(f"    {name} = {name}.T\n" for name in self.matrices if transposed)
        source = f"def case({', '.join(self.variables)}):\n{views}    return {text}\n"
        file, names = f"<case {zlib.crc32(source.encode())}>", {"__name__": "case", "np": np, "written": written}
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file  # The tracer reads it.
        exec(compile(source, file, "exec"), names := names | modules)
        return names["case"]


def _kinds(ufunc: np.ufunc) -> str:
    """The kinds that it has loops for."""
    own = {"f": "f", "i": "i", "b": "?", "c": "F"}
    return "".join(kind for kind, code in own.items() if any(t.startswith(code * ufunc.nin) for t in ufunc.types))


def cases() -> list[Case]:
    lines = Path(__file__).with_suffix(".txt").read_text().splitlines()
    rows = [[part.strip() for part in line.split(" | ")] for line in lines if not line.startswith("#")]
    listed = [Case(row[0], row[1], row[-1]) for row in rows]
    made = []
    for ufunc in LOOPS:
        text, kinds = f"np.{ufunc.__name__}({', '.join('xy'[: ufunc.nin])})", _kinds(ufunc) or "f"
        own = "".join(case.kinds for case in listed if case.numpy.startswith(f"np.{ufunc.__name__}("))
        made.append(Case("".join(k for k in kinds if k not in own and (k != "c" or ufunc in ON_COMPLEX)), text, text))
    for ufunc in UFUNC_COMBINERS:
        name, kinds = f"np.{ufunc.__name__}", "b" if "logical" in ufunc.__name__ else _kinds(ufunc).strip("bc")
        x = "p" if ufunc is np.multiply else "x"  # A long product underflows.
        starts = "np.cumsum(k[: k.size // 8] % 15)"
        # JAX's own `accumulate` and `reduceat` take one element after another.
        update, total = _IN_JAX.get(ufunc, ("", ""))
        segments = f"jax.ops.segment_{total}(v, np.zeros_like(k).at[{starts}].add(1).cumsum() - 1, k.size // 8, True)"
        made += [
            Case(kinds, f"{name}.reduce({x}, 1)", f"{_REDUCTIONS.get(ufunc, name + '.reduce')}({x}, 1)"),
            Case(kinds, f"{name}.accumulate({x}, 1)", f"lax.associative_scan({name}, {x}, axis=1)"),
            Case(kinds, f"{name}.reduceat(v, {starts})", total and segments),
            Case(kinds, f"written(v, {name}.at, k, w)", update and f"v.at[k].{update}(w)"),
        ]
    for ufunc, method in itertools.product(FOLDED, ("reduce", "accumulate")):
        kinds = "b" if "ff->?" in ufunc.types else _kinds(ufunc).strip("bc")[:1] or "f"
        made.append(Case(kinds, f"np.{ufunc.__name__}.{method}(p.T.copy())", ""))
    made.append(Case("fi", "written(v, np.subtract.at, k, w)", "v.at[k].subtract(w)"))
    # Older releases of NumPy lack a few functions.
    return [c for c in made + listed if all(hasattr(np, name) for name in re.findall(r"np\.(\w+)", c.numpy))]
