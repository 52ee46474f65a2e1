"""NVIDIA's machine code. Its driver gives a binary as PTX, but also takes the code that it keeps in its cache.

A file of that cache has a header, then a key that holds the PTX, and then an ELF image.
"""

import contextlib
import os
import struct
from collections.abc import Collection
from pathlib import Path

_HEADER = struct.Struct("<IQQ8x")
"""A tag, and the lengths of the key and the image."""
_MOST_BESIDE = 1024
"""Bytes of a key that are not the PTX: the driver's date, the architecture and the options."""


def machine_code(texts: Collection[bytes]) -> dict[bytes, bytes]:
    """What the driver last made of each PTX text, as far as its cache has it."""
    root = Path(os.environ.get("CUDA_CACHE_PATH") or os.path.expanduser("~/.nv/ComputeCache"))
    found: dict[bytes, bytes] = {}
    for path in root.glob("*/*/*"):
        with contextlib.suppress(OSError, struct.error), path.open("rb") as file:
            _, key_size, image_size = _HEADER.unpack(file.read(_HEADER.size))
            if alike := [text for text in texts if 0 <= key_size - len(text) < _MOST_BESIDE]:
                key, image = file.read(key_size), file.read()
                if len(image) == image_size and image.startswith(b"\x7fELF"):
                    found |= {text: image for text in alike if text.rstrip(b"\0") in key}
    return found
