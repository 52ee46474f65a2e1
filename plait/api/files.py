"""Zip archives that are written whole or not at all, and whose damage shows when they are read."""

import contextlib
import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

PARTIAL = ".partial"


def write(path: Path, members: Mapping[str, Any], mode: int = 0o666, durable: bool = False) -> None:
    """Each member is bytes or a contiguous array. Readers see the old file until the new one is complete."""
    partial = path.with_name(f".{path.name[:64]}.{os.urandom(8).hex()}{PARTIAL}")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            with zipfile.ZipFile(file, "w") as archive:
                for name, content in members.items():
                    with archive.open(name, "w", force_zip64=True) as member:
                        member.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:  # It would name the partial file, which the caller does not know of.
        raise (OSError(error.errno, error.strerror, str(path)) if error.filename else error) from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def read(path: str | os.PathLike[str]) -> dict[str, bytes]:
    """Raises ValueError if the file is not an archive, or fails a checksum."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return {name: archive.read(name) for name in archive.namelist()}
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, OverflowError) as error:
            raise ValueError(str(error)) from error
