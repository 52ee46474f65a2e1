import dataclasses
import json
import os
import pickle

import pytest

import plait
from plait.api import codec, files, programs
from plait.ir.graph import Graph
from plait.ir.index import Index, Var
from plait.ir.node import Node, Primitive
from plait.ir.primitives import Elementwise, Input, Iota, Reduce
from plait.ir.regions import Loop
from plait.ir.spec import INT32, Extent, Spec
from tests.api.functions import axpy, compiled, pick, ramp, same


@pytest.fixture
def path(tmp_path):
    compiled(axpy, ramp(5), ramp(5)).save(tmp_path / "axpy.plait")
    return tmp_path / "axpy.plait"


def edit_manifest(path, old, new):
    members = files.read(path)
    assert old in members["manifest.json"]
    files.write(path, {**members, "manifest.json": members["manifest.json"].replace(old, new)})


@pytest.mark.portable
def test_a_file_holds_a_snapshot_of_what_was_captured(tmp_path, device):
    frozen, live, sparse, resident = ramp(5) + 1, ramp(5, 5).T, ramp(15)[::3], plait.device_put(ramp(9))[2:7]
    frozen.flags.writeable = False

    def model(x, scale):
        return {"y": (pick(live, x[None]) + frozen + sparse + resident) * (scale + 1), "name": "model"}

    exe = compiled(model, ramp(5), 2)
    expected = exe(ramp(5), 3)["y"]
    exe.save(tmp_path / "model.plait")
    pickled = pickle.dumps(exe)
    live[:], sparse[:], resident[:] = 0, 0, 0
    for loaded in (plait.load(tmp_path / "model.plait", device), pickle.loads(pickled)):
        assert (loaded.guid, loaded.name, loaded.inputs.names) == (exe.guid, "model", ("x", "scale"))
        same(loaded(ramp(5), scale=3)["y"], expected)
        with pytest.raises(IndexError):
            loaded(ramp(5) + 1, 3)


def test_the_program_in_a_file_saves_compiling_but_can_be_discarded(path, monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE_DIR", "")
    monkeypatch.setattr(programs, "_recent", {})
    with monkeypatch.context() as patch:
        patch.setattr(programs, "compile_for", None)
        same(plait.load(path)(ramp(5), ramp(5)), 3 * ramp(5))
    programs._recent.clear()
    files.write(path, {"manifest.json": files.read(path)["manifest.json"]})
    same(plait.load(path)(ramp(5), ramp(5)), 3 * ramp(5))


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b"text", lambda b: b[: len(b) // 2], lambda b: b.replace(b"axpy", b"apxy")]
)
def test_a_damaged_file_gets_a_clear_error(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(plait.LoadError, match=r"axpy\.plait is damaged"):
        plait.load(path)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"format": 1', b'"format": 2'),
        (b"primitives.Elementwise", b"primitives.Teleport"),
        (b'{"name": "add"}', b'{"name": "add", "saturate": true}'),
        (b'{"name": "add"}', b'{"name": "levitate"}'),
    ],
)
def test_a_newer_file_asks_for_an_upgrade(path, old, new):
    edit_manifest(path, old, new)
    with pytest.raises(plait.LoadError, match="Upgrade Plait"):
        plait.load(path)


def test_a_failed_save_leaves_the_old_file_whole(path, monkeypatch):
    def full(descriptor):
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        compiled(pick, ramp(5), ramp(5)).save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def round_trip(value):
    return codec.decode(json.loads(json.dumps(codec.encode(value))))


def test_deep_graphs_and_regions_survive():
    counter, node = Var("i", 4), Node(Input("x", Spec(1, INT32)))
    prefix = Node(Reduce("sum", (0,)), Node(Iota(Extent(Index.of(counter) + 1), INT32)))
    loop = Loop(counter, Graph((node,), (Node(Elementwise("add"), node, prefix),)))
    first = last = Node(Input("y", node.spec))
    for _ in range(3000):
        last = Node(Elementwise("negative"), last)
    graph = Graph((first,), (Node(loop, last),))
    assert str(round_trip(graph)) == str(graph)


def test_a_new_primitive_needs_no_code_to_be_saved(monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class Sort(Primitive):
        axes: tuple[int, ...]
        fill: float = -0.0

    Sort.__module__ = "plait.ir.primitives"
    monkeypatch.setattr("plait.ir.primitives.Sort", Sort, raising=False)
    monkeypatch.setattr(codec, "_vocabulary", codec._vocabulary.__wrapped__)
    assert repr(round_trip(Sort((1, 0)))) == repr(Sort((1, 0)))


def test_a_failed_save_names_the_file_that_was_asked_for(tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        plait.jit(abs).lower(plait.Spec(2, "f4")).compile().save(tmp_path / "absent" / "f.plait")
    assert caught.value.filename == str(tmp_path / "absent" / "f.plait")
