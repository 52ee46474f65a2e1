"""The command `plait`: its flags, and how it ends. docs/command.md describes it."""

import argparse
import contextlib
import os
import sys
from collections.abc import Sequence

import plait

_TARGET = "an ONNX file, or file.py:function"
_EXAMPLES = """examples:
  plait run model.onnx image.npy -o scores.npy
  plait explain stencil.py:step --shape grid=1024x1024:float64 dt=0.1
  plait explain model.onnx --html report.html --profile
  plait bench model.onnx --dim batch=8 --profile
  plait compile model.onnx --dim batch=1 -o model.plait
  plait run model.plait inputs.npz -o outputs.npz"""


def _positive(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < (value := float(text)) < float("inf"):
            return value
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser(
        prog="plait",
        description="Compile and run NumPy functions and ONNX models on OpenCL devices.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"plait {plait.__version__}")
    verbs = parser.add_subparsers(required=True, metavar="COMMAND")

    def verb(name: str, purpose: str, target: str = "") -> argparse.ArgumentParser:
        own = verbs.add_parser(name, help=purpose, description=purpose[0].upper() + purpose[1:] + ".")
        own.set_defaults(verb=name)
        if target:
            _add_inputs(own, target)
        own.add_argument("--json", action="store_true", help="print one JSON value")
        own.add_argument("--traceback", action="store_true", help="show the traceback of an error")
        return own

    verb("devices", "list the OpenCL devices")
    run = verb("run", "run once, and show or save the outputs", f"a saved program, {_TARGET}")
    run.add_argument("-o", "--output", metavar="FILE", help="a .npz file, or a .npy file for a single output")
    run.add_argument("--random", action="store_true", help="make up the inputs that are not given")
    explain = verb("explain", "show what was substituted and fused, and why each boundary stands", _TARGET)
    explain.add_argument("--graph", action="store_true", help="also show the optimised graph")
    explain.add_argument("--source", action="store_true", help="also show each kernel's OpenCL C")
    explain.add_argument("--html", metavar="FILE", help="also write a page with the source, graphs, kernels and memory")
    explain.add_argument("--profile", action="store_true", help="run it too, and put each kernel's time in that page")
    bench = verb("bench", "time calls, with the inputs on the device", f"a saved program, {_TARGET}")
    bench.add_argument("--seconds", type=_positive, default=2.0, help="how long to keep calling (default: 2)")
    bench.add_argument("--profile", action="store_true", help="also show the time of each kernel")
    save = verb("compile", "compile for fixed shapes, and save the program with its weights", _TARGET)
    save.add_argument("-o", "--output", metavar="FILE", required=True, help="where to save it, as in model.plait")
    return parser, verbs.choices


def _add_inputs(parser: argparse.ArgumentParser, target: str) -> None:
    add = parser.add_argument
    add("target", metavar="TARGET", help=target)
    add("inputs", metavar="INPUT", nargs="*", default=[], help="[NAME=]file.npy, [NAME=]number, or file.npz by name")
    add("--shape", metavar="[NAME=]2x3[:DTYPE]", action="append", default=[], help="an input that is made up")
    add("--dim", metavar="NAME=SIZE", action="append", default=[], help="a symbolic dimension of an ONNX model")
    add("--device", help="gpu, cpu or a part of a name (default: $PLAIT_DEVICE, or else the best)")
    add("--float16", action="store_true", help="run float32 products and intermediates in float16")
    add("--fast-math", action="store_true", help="allow approximate functions and TF32")
    add("--tune", type=int, choices=range(4), default=0, help="how hard to search for schedules on the device")


def main(arguments: Sequence[str] | None = None) -> int:
    """Gives the exit code: 0, 1 for a problem with what was given, or 130 if interrupted. Bad flags exit with 2."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    parser, own = _parsers()
    # Inputs may stand between flags, which argparse allows only in a parser without subcommands.
    flags = own[words[0]].parse_intermixed_args(words[1:]) if words and words[0] in own else parser.parse_args(words)

    from plait.command import reports, verbs  # They load NumPy and OpenCL, which `--help` does not need.

    try:
        reports.show(verbs.VERBS[flags.verb](flags), flags.json)
    except reports.Mistake as mistake:
        if flags.traceback:
            raise
        reports.complain(str(mistake), flags.json)
        return 1
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    return 0
