"""The sweep leaves nothing out, and does not time a wrong result."""

import json
import re

import numpy as np
import scipy.special

from benchmarks import sweep
from benchmarks.sweep_cases import cases
from plait import nn
from plait.tracer.dispatch import IMPLEMENTATIONS, LATE

MODULES = {"np": np, "np.linalg": np.linalg, "np.lib.stride_tricks": np.lib.stride_tricks, "special": scipy.special}
# These are answered while tracing, and run nothing.
ABOUT_TYPES = """broadcast can_cast common_type finfo iinfo iscomplexobj isrealobj isscalar iterable ndarray ndim
    result_type shape size""".split()  # noqa: SIM905


def test_every_function_and_layer_has_a_case():
    for register in LATE:
        register()
    names = {name for case in cases() for name in re.findall(r"\b(?:np|special|nn)(?:\.\w+)+", case.numpy)}
    called = [eval(name, {"np": np, "special": scipy.special, "nn": nn}) for name in names]
    missing = [f"nn.{name}" for name in nn.__all__ if getattr(nn, name) not in called]
    for prefix, module in MODULES.items():
        for name, value in vars(module).items():
            is_alias = (isinstance(value, type) and name != value.__name__) or name in ("longlong", "ulonglong")
            if callable(value) and type(value).__hash__ and name[0] != "_" and name not in ABOUT_TYPES and not is_alias:
                methods = [m for m in ("reduce", "accumulate", "reduceat", "at") if isinstance(value, np.ufunc)]
                found = [value, *(getattr(value, method) for method in methods)]
                missing += [f"{prefix}.{name}" for f in found if f in IMPLEMENTATIONS and f not in called]
    assert not missing


def test_workers_divide_the_cases_and_a_later_run_does_only_the_rest(tmp_path, capsys):
    first, second = tmp_path / "first.json", tmp_path / "second.json"
    common = [r"np\.tril\(", "--sizes", "small", "--peer", "numpy", "--dtypes", "int32"]
    assert not sweep.main([*common, "--workers", "2", "--json", str(first)])
    assert [json.loads(text)["layout"] for text in first.read_text().splitlines()] == ["contiguous", "transposed"]
    assert not sweep.main([*common, "float32", "--after", str(first), "--json", str(second)])
    assert [json.loads(text)["dtype"] for text in second.read_text().splitlines()] == ["float32"] * 2
    assert "4 small cases" in capsys.readouterr().out


def test_a_wrong_result_is_seen():
    x = np.linspace(1, 2, 9, dtype=np.float32)
    assert sweep.is_right([np.sqrt(x)], np.sqrt, [x], "float32")
    for wrong in np.sqrt(x) * 1.001, np.sqrt(x)[1:], x * np.nan:
        assert not sweep.is_right([wrong], np.sqrt, [x], "float32")
