"""Runs ONNX models. This is a front end only: each operator is array code, which `plait.jit` traces like any other."""

import importlib.util

if importlib.util.find_spec("onnx") is None:
    raise ModuleNotFoundError("Reading ONNX models needs the package onnx: pip install onnx", name="onnx")

from plait.onnx import backend
from plait.onnx.model import Model, load
from plait.onnx.reading import ModelError, Port

__all__ = ["Model", "ModelError", "Port", "backend", "load"]
