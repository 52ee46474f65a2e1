"""Files, inputs and errors."""

import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest

import plait
from plait.errors import UnsupportedError
from plait.onnx import catalogue
from tests.onnx.models import classifier, normal, parse, reference

IMAGES = normal(2, 3, 8, 8)


def test_external_data_and_symbolic_dimensions(tmp_path):
    onnx.save(classifier(), tmp_path / "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    model = plait.onnx.load(tmp_path / "m.onnx")
    assert (str(model.inputs[0]), model.output_names) == ("float32[batch, 3, 8, 8]", ("scores",))
    for images in IMAGES, IMAGES[:1]:
        np.testing.assert_allclose(model(image=images), reference(classifier(), images), atol=1e-6)
    (tmp_path / "weights").unlink()
    with pytest.raises(plait.onnx.ModelError, match="weights"):
        plait.onnx.load(tmp_path / "m.onnx")


def test_weights_are_constants_and_shapes_leave_no_trace():
    lowered = plait.onnx.load(classifier().SerializeToString()).lower(IMAGES)
    assert "uploaded on each call" not in lowered.explain()
    assert "int64" not in str(lowered.graph)


def test_a_model_is_saved_pickled_and_called_from_other_functions(tmp_path):
    model, (expected,) = plait.onnx.load(classifier()), reference(classifier(), IMAGES)
    model.lower(plait.Spec(IMAGES.shape, np.float32)).compile().save(tmp_path / "m.plait")
    for function in plait.load(tmp_path / "m.plait"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_allclose(function(image=IMAGES)[0], expected, atol=1e-6)
    assert plait.jit(lambda x: model(x)[0].argmax(1))(IMAGES).tolist() == expected.argmax(1).tolist()
    assert isinstance(model(plait.device_put(IMAGES))[0], plait.Array)


def test_names_need_not_be_identifiers_and_outputs_are_new():
    model = plait.onnx.load(parse('g (float[2] "input.1", float in) => (float[2] y) { y = Identity("input.1") }'))
    x = np.float32([1, 2])
    for (y,) in model(x, 1.0), model(**{"in": 1.0, "input.1": x}), model(input_1=x, in_=np.float32(1)):
        assert y.tolist() == [1, 2] and not np.shares_memory(x, y)


def test_an_input_that_decides_a_shape_is_compiled_for_by_value():
    model = plait.onnx.load(parse("g (float[6] x, int64[2] shape) => (float[?, ?] y) { y = Reshape(x, shape) }"))
    for shape in (2, 3), (3, 2), (2, 3):
        assert model(normal(6), np.array(shape))[0].shape == shape


def test_a_shape_that_depends_on_data_is_refused():
    text = "g (int64[100] x) => (float[?] y) { n = ReduceSum(x) \n y = ConstantOfShape(n) }"
    with pytest.raises(UnsupportedError, match=r"ConstantOfShape node `y`.*contents of `x`"):
        plait.onnx.load(parse(text))(np.ones(100, np.int64))


@pytest.mark.parametrize(
    ("inputs", "kind", "message"),
    [
        ([IMAGES[0]], ValueError, r"`image` must be float32\[batch, 3, 8, 8\], not float32\[3, 8, 8\]"),
        ([IMAGES.astype(float)], TypeError, "not float64"),
        ([], TypeError, r"takes \(image\)"),
    ],
)
def test_wrong_inputs(inputs, kind, message):
    with pytest.raises(kind, match=message):
        plait.onnx.load(classifier())(*inputs)


def test_one_error_lists_all_that_is_lacking():
    text = """g (float[2] x, bool c, string[1] s) => (float[2] y) {
        a = own.Mystery(x)
        b = Relu <slope = 1.0> (a)
        y = If (c) <
            then_branch = t () => (float[2] r) { r = Unique(b) },
            else_branch = e () => (float[2] r) { r = RandomNormalLike(b) }>
    }"""
    with pytest.raises(UnsupportedError) as caught:
        plait.onnx.load(parse(text))
    for item in "own.Mystery", "slope of Relu", "Unique", "RandomNormalLike", "string":
        assert item in str(caught.value)


@pytest.mark.parametrize(
    "contents", [b"", b"not a model\n", b"PK\3\4", classifier().SerializeToString()[:3000]], ids=len
)
def test_foreign_and_truncated_files(tmp_path, contents):
    (tmp_path / "m.onnx").write_bytes(contents)
    with pytest.raises(plait.onnx.ModelError, match=r"m\.onnx is damaged, or is not an ONNX model"):
        plait.onnx.load(tmp_path / "m.onnx")


def test_the_backend_runs_a_node():
    node = onnx.helper.make_node("Sub", ["a", "b"], ["difference"])
    assert plait.onnx.backend.run_node(node, [np.int32([3]), np.int32([5])])["difference"].tolist() == [-2]
    assert plait.onnx.backend.is_compatible(classifier())


def test_the_docs_list_the_operators():
    assert catalogue.table() in (Path(__file__).parents[2] / "docs" / "onnx.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Add(x)", "needs its input B"),
        ("y = Add(x, x, x)", "given 3 inputs"),
        ("y = Add(x, k)", "one type, but are float32 and int64"),
        ("y = Sqrt(k)", "cannot be int64"),
        ("y = Concat(x, x)", "needs the attribute axis"),
        ('y = Softmax <axis = "a"> (x)', "axis of Softmax must be of type int"),
        ("y = Neg(k)", "declared as float32, but the model computes int64"),
        ("y = Neg(x) \n y = Exp(y)", "more than one node computes `y`"),
    ],
)
def test_an_invalid_model_is_refused(nodes, message):
    with pytest.raises(plait.onnx.ModelError, match=message):
        plait.onnx.load(parse(f"g (float[2] x) => (float[2] y) {{ {nodes} }}", k=np.int64([1, 2])))(normal(2))


@pytest.mark.parametrize(("top", "total", "kept"), [(0, 0, 1), (1, 1, 1), (0, 1, 1), (1, 1, 0)])
def test_only_a_true_log_softmax_is_taken_for_one(top, total, kept):
    text = f"""g (float[3, 3] x) => (float[3, 3] y) {{
        m = ReduceMax <keepdims = {kept}> (x, top) \n d = Sub(x, m) \n e = Exp(d)
        s = ReduceSum <keepdims = {kept}> (e, total) \n l = Log(s) \n y = Sub(d, l)
    }}"""
    model, x = parse(text, top=np.int64([top]), total=np.int64([total])), normal(3, 3)
    np.testing.assert_allclose(plait.onnx.load(model)(x), reference(model, x), atol=1e-6)
