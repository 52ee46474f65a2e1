"""Machine code from NVIDIA's cache."""

import struct
import zipfile

import numpy as np

import plait
from plait.runtime.assembled import machine_code


def entry(text, image):
    key = b"Jan  1 202600:00:00HOST64sm_90" + text + b"-options"
    return struct.pack("<IQQ8x", 65, len(key), len(image)) + key + image


def test_only_a_whole_image_of_the_same_text_is_taken(tmp_path, monkeypatch):
    (folder := tmp_path / "a" / "b").mkdir(parents=True)
    (folder / "folder").mkdir()
    files = [entry(b"one", b"\x7fELF1"), entry(b"two", b"\x7fELF2")[:-1], entry(b"six", b"text"), b"", b"\xff" * 99]
    for number, content in enumerate(files):
        (folder / str(number)).write_bytes(content)
    monkeypatch.setenv("CUDA_CACHE_PATH", str(tmp_path))
    assert machine_code([b"one\0", b"two\0", b"six\0", b"ten\0"]) == {b"one\0": b"\x7fELF1"}


def test_a_saved_program_holds_no_ptx_that_the_driver_has_assembled(tmp_path):
    x = np.ones((256, 256), np.float16)
    plait.jit(lambda x: x @ x).lower(x).compile().save(tmp_path / "saved")
    with zipfile.ZipFile(tmp_path / "saved") as saved:
        assert not any(b"\n.address_size" in saved.read(name)[:500] for name in saved.namelist())
    np.testing.assert_array_equal(plait.load(tmp_path / "saved")(x), x @ x)
