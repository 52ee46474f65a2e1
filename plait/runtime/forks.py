"""OpenCL drivers do not survive `fork()`: some hang and some crash. A child is told so before it reaches one."""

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


def refuse() -> None:
    if forked:
        raise RuntimeError(
            "This process was forked after its parent had used OpenCL, whose drivers do not survive a fork.\n"
            'Start workers with multiprocessing.get_context("spawn") or "forkserver", or fork before the first call.'
        )
