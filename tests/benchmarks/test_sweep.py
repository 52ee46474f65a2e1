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


def test_shards_divide_the_cases_and_their_files_make_one_report(tmp_path, capsys):
    files = [str(tmp_path / f"{k}.json") for k in range(2)]
    common = [r"np\.tril\(", "--sizes", "small", "--dtypes", "int32", "--processor-time", "--peer", "numpy"]
    for k, file in enumerate(files):
        assert not sweep.main([*common, "--lock", str(tmp_path / "lock"), "--shard", f"{k}/2", "--json", file])
    assert [json.loads((tmp_path / f"{k}.json").read_text())["layout"] for k in range(2)] == [
        "contiguous",
        "transposed",
    ]
    sweep.main(["--report", *files])
    assert "2 small cases" in capsys.readouterr().out


def test_a_wrong_result_is_seen():
    x = np.linspace(1, 2, 9, dtype=np.float32)
    assert sweep.is_right([np.sqrt(x)], np.sqrt, [x], "float32")
    for wrong in np.sqrt(x) * 1.001, np.sqrt(x)[1:], x * np.nan:
        assert not sweep.is_right([wrong], np.sqrt, [x], "float32")
