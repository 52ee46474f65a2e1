from dataclasses import replace

import pytest

from plait.runtime import devices
from plait.runtime.discovery import NoDeviceError, what_to_install


def test_a_gpu_comes_first():
    kinds = [device.kind for device in devices.devices()]
    assert kinds == sorted(kinds, reverse=True)


def test_a_device_is_found_by_kind_or_name(monkeypatch):
    best = devices.devices()[0]
    assert devices.find_device(best.kind) is devices.find_device(best.name[1:].upper()) is best
    monkeypatch.setenv("PLAIT_DEVICE", "abacus")
    with pytest.raises(NoDeviceError, match=r"PLAIT_DEVICE='abacus'. There are:\n  <"):
        devices.find_device()


def test_without_a_device_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setattr(devices, "devices", list)
    with pytest.raises(NoDeviceError, match="Install"):
        devices.find_device()
    assert "intel-opencl-rt" in what_to_install("linux", "x86_64")
    assert "intel-opencl-rt" not in what_to_install("linux", "aarch64")


def test_the_same_hardware_takes_another_target():
    device = devices.find_device()
    target = replace(device.target, compute_units=999)
    twin = device.with_target(target)
    assert twin is device.with_target(target) and twin.target == target and twin.fingerprint != device.fingerprint
    assert device.with_target(device.target) is device
