"""Functions that use what is new in Python 3.12 to 3.15 give NumPy's results, and see changes to what they capture."""

import importlib
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import plait
from plait.command import main

X = np.arange(3.0)
PRELUDE = "import numpy as np\nK, W = 2, np.ones(3)\n"
HELPER = PRELUDE + "def scaled(x):\n    return x * K + W\n"
FILL = "y = np.zeros(3); y[:] = x"
"""Only a function that is rewritten can do this."""

# Each defines `f`. Its result depends on `K` and `W`, here or in the module `helper`.
CASES = {
    12: {
        "generic": f"def f[T: Missing, *Ts, **P](x: T) -> T:\n {FILL}; return y * K + W",
        "generic inside": f"def f(x):\n def g[T](x: T, k=K) -> T:\n  {FILL}; return y * k + W\n return g(x)",
        "generic class": f"class A[T]:\n def g[U](self, x: T):\n  {FILL}; T, U; return y * K + W\n"
        f"f = lambda x: A[int]().g(x)",
        "alias": f"def f(x):\n type A[T] = list[T]\n type B = np.float32\n"
        f" {FILL}; return y.astype(B.__value__) * K + W",
        "nested quotes": "def f(x):\n return x * float(f'{f'{K!r:>{K}}'}') + W",
        "batched": "import itertools\ndef f(x):\n return sum(a * b for a, b in itertools.batched([x, K, x, W], 2))",
        "sumprod": "import math\ndef f(x):\n return math.sumprod([x, x], [K, W])",
    },
    13: {
        "type default": f"def f[T = int](x: T):\n {FILL}; return y * K + W",
        "replace": "import copy, dataclasses\n@dataclasses.dataclass\nclass A:\n w: object\n k: int\n"
        "def f(x):\n a = copy.replace(A(W, 0), k=K); return x * a.k + a.w",
        "locals": "def f(x):\n k = K; return x * locals()['k'] + W",
        "eval keywords": "def f(x):\n return eval('x * K + W', globals=globals(), locals={'x': x})",
        "fma": "import math\ndef f(x):\n return x * math.fma(W[0], K, 1.0)",
        "exec keywords": "def f(x):\n exec('y = x * K + W', globals=globals(), locals=(d := {'x': x})); return d['y']",
        "eval of locals": "def f(x):\n s = S; return eval('x * K + s.w')\nclass S:\n w = W",
        "eval of an object": "class A: pass\nS = A(); S.w = W\ndef f(x):\n s = S; return eval('x * K + s.w')",
        "deprecated": f"import warnings\n@warnings.deprecated('', category=None)\ndef f(x):\n {FILL}; return y * K + W",
    },
    14: {
        "annotations": f"def f(x: Missing[3]) -> no.such:\n y: Missing\n {FILL}; return y * K + W",
        "annotations inside": f"def f(x):\n def g(x: Missing) -> no.such:\n  {FILL}; return y * K + W\n return g(x)",
        "annotated method": f"class A:\n w: Missing\n def g(self, x: A) -> B:\n  {FILL}; return y * K + W\nf = A().g",
        "annotated callable": f"class A:\n def __call__(self, x: B):\n  {FILL}; return y * K + W\nf = A()",
        "annotated partial": "import functools\ndef g(k: B, x: B):\n return x * K + W\nf = functools.partial(g, 1)",
        "annotated wrapper": "import plait\n@plait.jit\ndef g(x: B):\n return x * K + W\ndef f(x: B):\n return g(x)",
        "dataclass inside": "import dataclasses\ndef f(x):\n @dataclasses.dataclass\n class A:\n  w: Missing[3]\n"
        "  k: np.nothing = K\n  c: dataclasses.InitVar[int] = 0\n a = A(W); return x * a.k + a.w",
        "namedtuple inside": "import typing\ndef f(x):\n class A(typing.NamedTuple):\n  w: Missing | None\n"
        "  k: no.such[3]\n"
        " a = A(W, K); return x * a.k + a.w",
        "except": f"def f(x):\n try:\n  int('')\n except KeyError, ValueError:\n  {FILL}; return y * K + W",
        "template": f"def f(x):\n {FILL}; a, k, w = t'{{y}} {{K!r:>3}} {{W}}'.values; return a * k + w",
        "template text": "def f(x):\n (k,) = t'{K}'.interpolations; return x * k.value + W + len(k.expression)",
        "captured template": "T = t'{W}'\ndef f(x):\n return x * K + sum(part.value for part in T) + T.values[0]",
        "lambdas in a tuple": "G, f, h = tuple(lambda x: -x for _ in 'a'), lambda x: x * K + W, lambda x: 0",
        "placeholder": "import functools\ndef g(x, k):\n return x * k + W\n"
        "def f(x):\n return functools.partial(g, functools.Placeholder, K)(x)",
        "strict map": "def f(x):\n return sum(map(lambda a, b: a * b, [x, x], [K, W], strict=True))",
        "inlined builtins": "def f(x):\n return x * all(k > 2 for k in [K]) + sum(tuple(w * 2 for w in [W]))",
        "constant slice": f"def f(x):\n {FILL}; y[1:] = W[:2]; return y * K",
    },
    15: {
        "lazy numpy": "lazy import numpy as lp\ndef f(x):\n y = lp.zeros(3); y[:] = x; return y * K + W",
        "lazy function": "lazy from numpy import zeros\ndef f(x):\n y = zeros(3); y[:] = x; return y * K + W",
        "lazy module": "lazy import helper\ndef f(x):\n return helper.scaled(x)",
        "lazy names": "lazy from helper import K, W\ndef f(x):\n return x * K + W",
        "lazy helper": "lazy from helper import scaled\ndef f(x):\n return scaled(x)",
        "lazy by list": "__lazy_modules__ = ['helper']\nimport helper\ndef f(x):\n return helper.scaled(x)",
        "lazy by text": "lazy from helper import K, W\ndef f(x):\n return eval('x * K + W')",
        "lazy in operator": "lazy import helper\nclass A:\n def __add__(self, x):\n  return helper.scaled(x)\n"
        "f = lambda x: A() + x",
        "lazy assigned": "lazy from helper import K, W\ndef f(x):\n global W\n W += 0; return x * K + W",
        "lazy unused": "lazy import missing\ndef f(x):\n return x * K + W if K else missing.g(x)",
        "lazy unused in helper": "import helper\nexec('lazy import missing', vars(helper))\n"
        "def f(x):\n return helper.scaled(x) if K else helper.missing",
        "lazy in helper": "import helper\nexec('lazy from user import W as V', vars(helper))\n"
        "f = lambda x: x * K + helper.V",
        "unpacking": "def f(x):\n"
        " return sum([*p for p in [(x * K,), (W,)]]) + sum(*p for p in [(W, x)]) + {**d for d in [{1: K}]}[1]",
        "frozendict inside": "def f(x):\n d = frozendict(k=K, w=W, x=x); return d['x'] * d['k'] + d['w']",
        "frozendict item": "D = frozendict(w=W)\ndef f(x):\n return x * K + D['w']",
        "frozendict values": "D = frozendict(w=W)\ndef f(x):\n return x * K + sum(D.values())",
        "frozendict keywords": "D = frozendict(w=W)\ndef f(x):\n return (lambda w: x * K + w)(**D)",
        "frozendict method": "get = frozendict(w=W).get\ndef f(x):\n return x * K + get('w')",
        "frozendict nested": "D = [frozendict(a=frozendict(w=[W]))]\ndef f(x):\n"
        " return x * K + (D[0] | {}).get('a').get('w')[0]",
        "frozendict subclass": "class F(frozendict):\n def w(self):\n  return self['w']\nD = F(w=W)\n"
        "f = lambda x: x * K + D.w()",
        "frozendict pattern": "D = frozendict(w=W)\ndef f(x):\n match D:\n  case {'w': w}:\n   return x * K + w",
        "frozendict default": "def f(x, d=frozendict(w=W, k=1)):\n return x * K + sum(d.values())",
        "frozendict cached": "import functools\ng = functools.cache(lambda d: d['k'] + 1)\n"
        "f = lambda x: x * g(frozendict(k=K)) + W",
        "sentinel": "NONE = sentinel('NONE')\ndef f(x, w=NONE):\n return x * K + (W if w is NONE else w)",
        "math": "import math\ndef f(x):\n return x * math.fmax(W[0], K) + math.fmin(W[0], K) + math.signbit(K - 3)",
        "math.integer": "import math.integer\ndef f(x):\n return x * math.integer.isqrt(K * K) + W",
    },
}  # fmt: skip


def since(minor):
    return pytest.mark.skipif(sys.version_info < (3, minor), reason=f"needs Python 3.{minor}")


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(text, with_source=True):
        (tmp_path / "helper.py").write_text(HELPER)
        (tmp_path / "user.py").write_text(text if "__future__" in text else f"{PRELUDE}{text}\n")
        monkeypatch.syspath_prepend(tmp_path)
        module = importlib.import_module("user")
        if not with_source:
            (tmp_path / "user.py").unlink()
        return module

    yield load
    for name in ("user", "helper"):
        sys.modules.pop(name, None)


def follows_changes(module):
    jitted = plait.jit(module.f)
    for _ in range(3):
        np.testing.assert_allclose(jitted(X), module.f(X), strict=True)
        for each in filter(None, [module, sys.modules.get("helper")]):
            each.W[0] += 1
        np.testing.assert_allclose(jitted(X), module.f(X), strict=True)
        for each in filter(None, [module, sys.modules.get("helper")]):
            each.K += 1


def cases(keep=lambda text: True):
    return [
        pytest.param(text, id=name, marks=since(minor))
        for minor, texts in CASES.items()
        for name, text in texts.items()
        if keep(text)
    ]


@pytest.mark.parametrize("text", cases())
def test_with_source(load, text):
    follows_changes(load(text))


@pytest.mark.parametrize("text", cases(lambda text: "zeros" not in text))
def test_without_source(load, text):
    follows_changes(load(text, with_source=False))


@pytest.mark.parametrize(
    "text", ["def f(x):\n import helper\n", pytest.param("lazy import helper\ndef f(x):\n", marks=since(15))]
)
def test_a_module_that_is_imported_while_tracing_is_not_traced(load, tmp_path, text):
    jitted = plait.jit(load(text + " return x + helper.T").f)
    scan = "import plait\nT = plait.scan(lambda total, x: (total + x, total), np.zeros(()), W)[1]"
    (tmp_path / "helper.py").write_text(PRELUDE + scan)
    for x in (X, X[None]):
        np.testing.assert_array_equal(jitted(x), x * 2)
    assert type(sys.modules["helper"].T) is np.ndarray


def test_annotations_keep_their_text(load):
    text = """from __future__ import annotations
import dataclasses, typing
def f(x):
    @dataclasses.dataclass
    class A:
        shared: typing.ClassVar[int] = 3
        own: int = 1
    return x * A(5).shared + A(5).own
"""
    f = load(text).f
    np.testing.assert_array_equal(plait.jit(f)(X), X * 3 + 5)


@since(15)
def test_frozendict_arguments_and_results(load):
    module = load("def f(d):\n return type(d)(z=d['x'] * d['k'], a=d['x'] + W)\nmake = frozendict")
    jitted = plait.jit(module.f)
    for k in (2, 3):
        result, expected = jitted(given := module.make(x=X, k=k)), module.f(given)
        assert type(result) is module.make and list(result) == ["z", "a"]
        np.testing.assert_equal(dict(result), dict(expected))
    assert type(plait.device_put(given)["x"]) is plait.Array


@since(14)
def test_annotations_are_not_evaluated(load, capsys):
    module = load("def f(x: Missing, n: np.nothing[3] = 2) -> a.b | None:\n return (x * n).sum()")
    assert plait.jit(module.f, static_argnames="n", donate_argnames="x")(X.copy(), n=3) == 9
    np.testing.assert_array_equal(plait.grad(module.f)(X), [2, 2, 2])
    np.testing.assert_array_equal(plait.vmap(module.f)(X), X * 2)
    plait.testing.assert_matches_numpy(module.f, X)
    custom = plait.custom_vjp(module.f)
    custom.defvjp(lambda x, n: (module.f(x, n), None), lambda _, g: (g, g))
    assert custom(X, X) == 5
    np.save(path := module.__file__ + ".npy", X)
    assert main(["run", module.__file__ + ":f", path]) == 0, capsys.readouterr()


@since(13)
@pytest.mark.parametrize("how", ["-c", "-i"])
def test_functions_typed_at_the_prompt(how):
    text = textwrap.dedent(f"""
        import numpy as np, plait
        K = 2
        @plait.jit
        def f(x):
            {FILL}
            return y * K

        print(f(np.ones(3)))
        K = 3
        print(f(np.ones(3)))
    """)
    command = [sys.executable, how, text] if how == "-c" else [sys.executable, how]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.stdout == "[2. 2. 2.]\n[3. 3. 3.]\n", done.stderr


@since(15)
def test_an_executable_takes_a_frozendict():
    given = eval("frozendict")(x=X)
    np.testing.assert_array_equal(plait.jit(lambda d: d["x"] * 2).lower(given).compile()(given), X * 2)
