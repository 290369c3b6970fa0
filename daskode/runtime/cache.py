"""Compiled kernels, kept in memory and on disk.

A file holds a checksum and then the kernel. It appears by an atomic rename, and one that is
damaged is compiled again. Processes that need the same kernel wait for the first.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import platformdirs

MAX_IN_MEMORY = 64
MAX_ON_DISK = 2000
_PATIENCE = 300  # seconds to wait for another process, which may be suspended

T = TypeVar("T")


class Recent:
    """The most recently used results of some slow work. Threads that need one wait for it."""

    def __init__(self, size: int):
        self.size = size
        self.entries: OrderedDict[Hashable, tuple[threading.Lock, list[Any]]] = OrderedDict()
        self.lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self.lock:
            if key not in self.entries:
                self.entries[key] = threading.Lock(), []
                if len(self.entries) > self.size:
                    self.entries.popitem(last=False)
            self.entries.move_to_end(key)
            lock, made = self.entries[key]
        if not made:
            with lock:
                if not made:
                    made.append(make())
        return made[0]


in_memory = Recent(MAX_IN_MEMORY)


def folder() -> Path:
    return Path(os.environ.get("DASKODE_CACHE_DIR") or platformdirs.user_cache_dir("daskode"))


@functools.cache
def _own_source() -> bytes:
    """A digest of this package, as any change to it may change the kernels."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*")):
        if path.suffix in (".py", ".json"):
            digest.update(path.read_bytes())
    return digest.digest()


def on_disk(key: str, build: Callable[[], tuple[bytes, int]]) -> tuple[bytes, int]:
    """A kernel's binary and the size of its memory, from the folder or else from ``build``."""
    name = hashlib.sha256(_own_source() + key.encode()).hexdigest()
    path = folder() / f"{name}.kernel"

    def checksum(payload: bytes) -> bytes:
        return hashlib.sha256(name.encode() + payload).digest()

    def read() -> tuple[bytes, int] | None:
        with contextlib.suppress(OSError):
            data = path.read_bytes()
            if data[:32] == checksum(data[32:]):
                return data[40:], int.from_bytes(data[32:40], "little")
        return None

    if found := read():
        return found
    with _alone(path.with_suffix(".lock")):
        if found := read():
            return found
        binary, size = build()
        payload = size.to_bytes(8, "little") + binary
        with contextlib.suppress(OSError):  # a read-only home only costs time
            _write(path, checksum(payload) + payload)
    return binary, size


@contextlib.contextmanager
def _alone(path: Path) -> Iterator[None]:
    """Without the lock, a kernel is at worst compiled twice."""
    import filelock

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, NotImplementedError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(path, timeout=_PATIENCE))
        yield
    with contextlib.suppress(OSError):
        path.unlink()


def _write(path: Path, data: bytes) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, "draft")
        draft.write_bytes(data)
        draft.replace(path)
    files = list(path.parent.glob("*.kernel"))
    if len(files) > MAX_ON_DISK:
        for old in sorted(files, key=lambda file: file.stat().st_mtime)[: MAX_ON_DISK // 4]:
            old.unlink(missing_ok=True)
