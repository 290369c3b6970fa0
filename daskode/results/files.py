"""The files of a store, in a folder or at a URL.

Each change names a folder of the store, ``via``, and fails once that has been removed. That is how
one run shuts out the tasks of another, without locks.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import fsspec
from zarr.storage import FsspecStore, LocalStore

from ..errors import StoreError

OWN = "_daskode"  # holds all that only an unfinished store has
OWNER = "owner"  # the first file of a ``via``
_SECRETS = re.compile(r"(?<=://)[^/\s]*@|\?\S*=\S*")  # in a URL


def files_at(location: Any, options: Mapping[str, Any] | None) -> Files:
    if not isinstance(location, (str, os.PathLike)) or not os.fspath(location):
        raise TypeError(f"store must be a path or a URL, not {location!r}")
    location = os.fspath(location).removeprefix("file://")
    if "://" in location:
        return Bucket(location, dict(options or {}))
    if options:
        raise ValueError("storage_options apply to a URL, but store is a local path")
    return Folder(location)


class Files(ABC):
    """``readers`` is how many reads are worth making at once."""

    readers: int

    @abstractmethod
    def for_zarr(self) -> Any:
        """A Zarr store that reads these files."""

    @abstractmethod
    def read(self, key: str) -> bytes | None: ...

    @abstractmethod
    def names(self, folder: str) -> list[str]: ...

    @abstractmethod
    def keys(self, folder: str) -> list[str]:
        """Those of all files below a folder, counted from it."""

    @abstractmethod
    def begin(self, via: str, owner: bytes) -> None:
        """Make a folder for changes to go through."""

    @abstractmethod
    def write(self, key: str, data: bytes | memoryview, via: str) -> None:
        """All or nothing, and safe from a loss of power when it returns."""

    @abstractmethod
    def remove(self, key: str, via: str | None) -> None:
        """A file or a whole folder, if it is there."""

    def tidy(self, *folders: str) -> None:  # noqa: B027
        """Remove those that are empty."""

    def read_json(self, key: str) -> Any:
        return None if (data := self.read(key)) is None else json.loads(data)

    def read_each(self, keys: list[str]) -> Iterator[bytes | None]:
        with ThreadPoolExecutor(self.readers) as pool:
            for start in range(0, len(keys), self.readers):
                some = keys[start : start + self.readers]
                yield from (pool.map if len(some) > 1 else map)(self.read, some)

    def lost(self) -> OSError:
        return StoreError(
            f"the store {self} was removed or taken over by another run, or a worker does not "
            "share it with the client. The same call again solves what it lacks"
        )

    def _in_words(self, error: Exception) -> str:
        return f"{type(error).__name__}: {error}"

    @contextlib.contextmanager
    def _explaining(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (StoreError, ImportError):
            raise
        except Exception as error:  # the clients of object stores have errors of their own
            cause = self._in_words(error)
            raise StoreError(
                f"the store {self} could not be {verb} ({cause}). Once that is put right, the same "
                "call again solves what it lacks"
            ) from None


class Folder(Files):
    """A change is a rename from or into ``via``, so no delay can carry one past its removal."""

    readers = 1

    def __init__(self, location: str):
        self.root = Path(location).expanduser().absolute()  # workers may work in another folder
        if self.root.is_file():
            raise ValueError(f"the store {self} is a file. Choose another path")

    def __str__(self) -> str:
        return str(self.root)

    def for_zarr(self) -> Any:
        return LocalStore(self.root, read_only=True)

    def read(self, key: str) -> bytes | None:
        absent = FileNotFoundError, NotADirectoryError, IsADirectoryError
        with self._explaining("read"), contextlib.suppress(*absent):
            return (self.root / key).read_bytes()
        return None

    def names(self, folder: str) -> list[str]:
        with self._explaining("read"), contextlib.suppress(FileNotFoundError):
            return os.listdir(self.root / folder)
        return []

    def keys(self, folder: str) -> list[str]:
        start = len(str(self.root / folder)) + 1
        found = (
            os.path.join(path, x) for path, _, names in os.walk(self.root / folder) for x in names
        )
        return [path[start:].replace(os.sep, "/") for path in found]

    def begin(self, via: str, owner: bytes) -> None:
        with self._explaining("written"):
            (self.root / via).mkdir(parents=True)
            (self.root / via / OWNER).write_bytes(owner)

    def write(self, key: str, data: bytes | memoryview, via: str) -> None:
        draft = self.root / via / uuid.uuid4().hex
        with self._explaining("written"):
            try:
                with draft.open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                draft.stat()  # so as not to bring back a store that was removed meanwhile
                (self.root / key).parent.mkdir(parents=True, exist_ok=True)
                draft.replace(self.root / key)
            except FileNotFoundError:
                raise self.lost() from None

    def remove(self, key: str, via: str | None) -> None:
        waste = self.root / (via or OWN) / uuid.uuid4().hex
        with self._explaining("written"):
            try:
                (self.root / key).rename(waste)
            except FileNotFoundError:
                if via and not waste.parent.exists():
                    raise self.lost() from None
        shutil.rmtree(waste, ignore_errors=True)  # a lone file goes when ``via`` does

    def tidy(self, *folders: str) -> None:
        for folder in folders:
            with contextlib.suppress(OSError):
                (self.root / folder).rmdir()


class Bucket(Files):
    """An object store has no rename, so it looks for ``via`` just before each change."""

    readers = 32

    def __init__(self, url: str, options: dict[str, Any]):
        self.url, self.options = url.rstrip("/"), options

    def __str__(self) -> str:
        return _SECRETS.sub("", self.url)

    def _in_words(self, error: Exception) -> str:
        text = super()._in_words(error)
        for secret in _SECRETS.findall(self.url):
            text = text.replace(secret, "")
        refused = isinstance(error, PermissionError)
        return _SECRETS.sub("", text) + "; check the credentials in storage_options" * refused

    def _find(self, key: str) -> tuple[Any, str]:
        system, root = fsspec.url_to_fs(self.url, **self.options)
        system.invalidate_cache()  # other processes write here too
        return system, f"{root}/{key}".rstrip("/")

    def for_zarr(self) -> Any:
        return FsspecStore.from_url(self.url, self.options, read_only=True)

    def read(self, key: str) -> bytes | None:
        with self._explaining("read"), contextlib.suppress(FileNotFoundError):
            system, path = self._find(key)
            return system.cat_file(path)
        return None

    def names(self, folder: str) -> list[str]:
        with self._explaining("read"), contextlib.suppress(FileNotFoundError):
            system, path = self._find(folder)
            found = [name.rstrip("/") for name in system.ls(path, detail=False)]
            return [name.rpartition("/")[2] for name in found if name != path]
        return []

    def keys(self, folder: str) -> list[str]:
        with self._explaining("read"):
            system, path = self._find(folder)
            return [found[len(path) + 1 :] for found in system.find(path)]

    def _check(self, via: str | None) -> None:
        if via and self.read(f"{via}/{OWNER}") is None:
            raise self.lost()

    def begin(self, via: str, owner: bytes) -> None:
        self.write(f"{via}/{OWNER}", owner, "")

    def write(self, key: str, data: bytes | memoryview, via: str) -> None:
        self._check(via)
        with self._explaining("written"):
            system, path = self._find(key)
            system.pipe_file(path, bytes(data))

    def remove(self, key: str, via: str | None) -> None:
        self._check(via)

        def remove_file(path: str) -> None:
            with contextlib.suppress(FileNotFoundError):
                system.rm_file(path)

        with self._explaining("written"), ThreadPoolExecutor(self.readers) as pool:
            system, path = self._find(key)
            list(pool.map(remove_file, system.find(path)))  # rm would take k[2] for a pattern
