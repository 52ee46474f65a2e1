"""OpenCL drivers do not survive `fork()`: some hang and some crash. A child is told so before it reaches one."""

import contextlib
import ctypes
import functools
import os

forked = False
"""Whether this process is a fork of one that had loaded the drivers."""


@functools.cache
def watch() -> None:
    """Call when the drivers are loaded."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_note)


def _note() -> None:
    global forked
    forked = True


def abandon(objects: object) -> None:
    """Let a fork exit. Its drivers would wait for threads that it does not have, so they get no chance to tidy up."""
    process = ctypes.pythonapi  # It reaches the C library too, and loading one is not safe here.
    process.Py_IncRef(ctypes.py_object(objects))
    with contextlib.suppress(AttributeError):
        # C's handlers run after Python's and in reverse order, so this ends the process before the drivers' have run.
        process.fflush(None)
        process.on_exit(process._exit, None)


def refuse() -> None:
    if forked:
        raise RuntimeError(
            "This process was forked after its parent had used OpenCL, whose drivers do not survive a fork.\n"
            'Start workers with multiprocessing.get_context("spawn") or "forkserver", or fork before the first call.'
        )
