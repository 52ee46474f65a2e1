"""A bounded directory of archives that many processes share. Whatever goes wrong with it is only a miss."""

import contextlib
import logging
import os
import time
from collections.abc import Mapping
from pathlib import Path

import platformdirs

from plait.api import files

log = logging.getLogger(__name__)

DEFAULT_BYTES = 512 << 20
_SUFFIX = ".program"
_ABANDONED_SECONDS = 3600
_room: dict[Path, int] = {}
"""How many bytes this process may write to a directory before it measures that again."""


def directory() -> Path | None:
    """None if the cache is turned off, cannot be made, or could be written by another user: it holds machine code."""
    root = os.environ.get("PLAIT_CACHE_DIR")
    if root == "":
        return None
    try:
        path = Path(root or platformdirs.user_cache_dir("plait", appauthor=False)) / "programs"
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
    except (OSError, RuntimeError) as error:
        log.info("there is no disk cache: %s", error)
        return None
    if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        log.info("%s is not used, since another user could write to it", path)
        return None
    return path


def has_any(prefix: str) -> bool:
    """Whether any key starts with this."""
    with contextlib.suppress(OSError):
        return (path := directory()) is not None and any(name.startswith(prefix) for name in os.listdir(path))
    return False


def get(key: str) -> dict[str, bytes] | None:
    if not (path := directory()):
        return None
    try:
        members = files.read(path := path / (key + _SUFFIX))
    except (OSError, ValueError):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return members


def put(key: str, members: Mapping[str, bytes]) -> None:
    if not (path := directory()):
        return
    try:
        files.write(path / (key + _SUFFIX), members, mode=0o600)
        _room[path] = _room.get(path, 0) - sum(map(len, members.values()))
        if _room[path] < 0:
            _room[path] = (limit := _limit()) // 16
            _trim(path, limit - _room[path])
    except OSError as error:
        log.info("a program was not cached: %s", error)


def _limit() -> int:
    text = os.environ.get("PLAIT_CACHE_BYTES", "")
    return int(text) if text.isdecimal() else DEFAULT_BYTES


def _trim(path: Path, keep: int) -> None:
    """Remove the entries that were used longest ago, and what killed processes left."""
    found = []
    for entry in list(os.scandir(path)):
        with contextlib.suppress(FileNotFoundError):
            status = entry.stat()
            if entry.name.endswith(_SUFFIX):
                found.append((status.st_mtime, status.st_size, entry.path))
            elif entry.name.endswith(files.PARTIAL) and time.time() - status.st_mtime > _ABANDONED_SECONDS:
                os.unlink(entry)
    for _, size, name in sorted(found, reverse=True):
        keep -= size
        if keep < 0:
            Path(name).unlink(missing_ok=True)
