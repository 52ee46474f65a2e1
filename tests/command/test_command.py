"""The command, as a user runs it."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from plait import jit
from plait.command import main
from tests.onnx.models import classifier, normal, reference

IMAGES = normal(2, 3, 8, 8)
FUNCTIONS = """\
import numpy as np
print("loading")

def scaled(x, factor=2.0):
    return x * factor, {"total": np.log(x.sum() * 0)}

def in_place(x):
    x += 1

def branchy(x):
    return x if x.sum() > 0 else -x

def quits(x):
    raise SystemExit(0)

def broken(x):
    return x.reshape(7)
"""


@pytest.fixture
def plait(tmp_path, monkeypatch, capsys):
    """Runs a command line among some files, and gives its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    onnx.save(classifier(), "model.onnx")
    np.save("images.npy", IMAGES)
    np.save("x.npy", np.arange(3.0))
    np.savez("named.npz", image=IMAGES)
    shutil.make_archive("files", "zip", base_dir="model.onnx")
    Path("own.py").write_text(FUNCTIONS)
    Path("notes [1].txt").write_text("These are not numbers.")
    return lambda line: (main(shlex.split(line)), *capsys.readouterr())


def test_devices(plait):
    (default,) = [device for device in json.loads(plait("devices --json")[1]) if device["default"]]
    assert default["name"] in plait("devices")[1]


def test_a_model_is_run_compiled_and_run_again(plait):
    assert plait("run model.onnx -o first.npy images.npy")[0] == 0
    assert "float32[2, 10]" in plait("compile model.onnx --dim batch=2 -o model.plait")[1]
    assert plait("run model.plait named.npz -o second.npz")[0] == 0
    for scores in np.load("first.npy"), np.load("second.npz")["out[0]"]:
        np.testing.assert_allclose(scores, reference(classifier(), IMAGES)[0], atol=1e-6)
    report = json.loads(plait("bench model.plait --seconds 0.05 --profile --json")[1])
    assert report["median_seconds"] > 0 and len(report["kernels"]) == report["launches"] > 0


def test_a_function_takes_arrays_and_numbers(plait):
    outputs = json.loads(plait("run own.py:scaled factor=3 x.npy --json")[1])["outputs"]
    assert [output["values"] for output in outputs.values()] == [[0, 3, 6], "-inf"]
    assert "[1. 2. 3.]" in plait("run own.py:in_place x.npy")[1]
    assert "[ nan -inf -inf]" in plait("run own.py:scaled x.npy factor=-inf")[1]
    assert "[0.+0.j 0.+1.j 0.+2.j]" in plait("run own.py:scaled x.npy 1j")[1]


def test_a_saved_program_takes_numbers_and_nests(plait):
    def layer(x, params, gain, n):
        return (x * params["w"] + params["b"][0]) * gain + n

    x = np.arange(3.0)
    jit(layer).lower(x, {"w": x, "b": [x, None]}, 0.5, 1).compile().save("layer.plait")
    outputs = json.loads(plait("run layer.plait x.npy x.npy x.npy 2.0 n=3 --json")[1])["outputs"]
    assert outputs["out"]["values"] == [3, 7, 15]
    assert plait("run layer.plait --random")[0] == plait("bench layer.plait --seconds 0.01")[0] == 0


def test_bfloat16_outputs_are_read_back(plait):
    assert plait("run own.py:in_place --shape 3:bfloat16 -o y.npz")[0] == 0
    first = np.load("y.npz")["x"].view("bfloat16")
    assert json.loads(plait("run own.py:in_place y.npz --json")[1])["outputs"]["x"]["values"] == (first + 1).tolist()


def test_explain(plait):
    code, out, _ = plait("explain own.py:scaled --shape 64x64:float16 --source --graph")
    assert code == 0 and "fuses" in out and "__kernel" in out and "float16[64, 64]" in out
    assert json.loads(plait("explain model.onnx --shape image=2x3x8x8 --json")[1])["kernels"]


def test_explain_writes_a_page(plait):
    assert "Wrote page.html" in plait("explain own.py:scaled x.npy --html page.html")[1]
    assert "scaled" in (page := Path("page.html").read_text("utf-8")) and "Floor" not in page
    report = json.loads(plait("explain model.onnx --dim batch=2 --html page.html --profile --json")[1])
    assert "Floor" in Path(report["html"]).read_text("utf-8")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run absent.onnx", "absent.onnx: No such file"),
        ("run 'notes [1].txt'", "notes [1].txt is damaged, or is not an ONNX model"),
        ("run model.onnx 'notes [1].txt'", "is not a .npy or .npz file"),
        ("run model.onnx files.zip", "is not a .npy or .npz file"),
        ("run model.onnx", "`image` is missing"),
        ("run model.onnx --random", "--dim batch=SIZE"),
        ("run model.onnx picture=images.npy", "The inputs are: image"),
        ("run model.onnx images.npy x.npy", "Too many inputs"),
        ("run model.onnx x.npy", "`image` must be float32[batch, 3, 8, 8]"),
        ("run model.onnx images.npy -o nowhere/y.npy", "There is no folder nowhere"),
        ("run model.onnx images.npy --device abacus", "No device matches 'abacus'"),
        ("bench model.onnx --dim size=2", "the symbolic dimensions are: batch"),
        ("explain model.onnx --shape 2by3", "is not a shape"),
        ("explain own.py:scaled x.npy --html nowhere/page.html", "There is no folder nowhere"),
        ("explain own.py:scaled x.npy --html .", "Is a directory"),
        ("explain own.py:scaled x.npy --profile", "give --html FILE too"),
        ("compile model.onnx --dim batch=1 -o ./model.onnx", "is the target itself"),
        ("explain own.py:scaled x.npy --html own.py", "is the target itself"),
        ("compile own.py:scaled x.npy -o x.npy", "x.npy is an input"),
        ("explain own.py:scaled x=x.npy --html x.npy", "x.npy is an input"),
        ("compile own.py:scaled x.npy -o .", "Is a directory"),
        ("run own.py:quits x.npy", "sys.exit(0)"),
        ("run own.py x.npy", "own.py:function"),
        ("run own.py:absent", "It has: scaled, in_place"),
        ("run own.py:branchy x.npy", "return x if x.sum() > 0 else -x"),
        ("run own.py:broken x.npy", "return x.reshape(7)"),
        ("run own.py:scaled x.npy -o y.npy", "Give a .npz file"),
    ],
)
def test_mistakes_get_a_message_and_no_traceback(plait, line, message):
    code, out, errors = plait(line)
    assert (code, out) == (1, "") and message in errors and "Traceback" not in errors
    assert message in json.loads(plait(line + " --json")[1])["error"]


@pytest.mark.parametrize(("words", "code"), [(["--help"], 0), (["run", "--help"], 0), ([], 2), (["run"], 2)])
def test_usage(words, code):
    done = subprocess.run([sys.executable, "-m", "plait", *words], capture_output=True, text=True, check=False)
    assert done.returncode == code and "usage: plait" in done.stdout + done.stderr
