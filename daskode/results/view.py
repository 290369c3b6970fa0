"""Show Zarr an unfinished store as the group that it will become, and only one run of any."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from zarr.abc.store import Store
from zarr.storage import WrapperStore

from ..errors import StoreError
from .files import OWN, Files

ROOT, REAL_ROOT = "zarr.json", f"{OWN}/root.json"
# The group whose attributes are a finished run's record. Unlike the root's, they are not copied
# along when a result is edited and saved elsewhere.
RECORD = "daskode_run"


class View(Store):
    """Changes go through the folder ``via``, and without one it only reads.

    With a ``prefix``, it shows a group of its own that lies there.
    """

    supports_writes = supports_deletes = supports_listing = True

    def __init__(self, files: Files, via: str = "", prefix: str = ""):
        super().__init__(read_only=not via)
        self.files, self.via, self.prefix = files, via, prefix

    def __eq__(self, other: object) -> bool:
        return self is other

    def __str__(self) -> str:
        return str(self.files)

    def with_read_only(self, read_only: bool = False) -> View:
        return View(self.files, "" if read_only else self.via, self.prefix)

    def _key(self, key: str) -> str:
        return REAL_ROOT if self.prefix + key == ROOT else self.prefix + key

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        assert byte_range is None  # which only shards need
        data = await asyncio.to_thread(self.files.read, self._key(key))
        return None if data is None else prototype.buffer.from_bytes(data)

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(self.files.read, self._key(key)) is not None

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await asyncio.to_thread(self.files.names, self.prefix + prefix):
            if name != OWN:
                yield name

    async def set(self, key: str, value: Any) -> None:
        self._check_writable()
        data = value.as_numpy_array().data  # no copy
        await asyncio.to_thread(self.files.write, self._key(key), data, self.via)

    async def delete(self, key: str) -> None:
        self._check_writable()
        await asyncio.to_thread(self.files.remove, self._key(key), self.via)

    def _unused(self, *args: Any) -> Any:
        raise NotImplementedError

    get_partial_values = list = list_prefix = _unused  # type: ignore[assignment]


class OneRun(WrapperStore[Store]):
    """Reads a store for as long as it holds one run.

    It looks after each read. A later run removes this one's record before it changes an array, so
    what was read while the record is still there is this run's.
    """

    def __init__(self, store: Store, files: Files, run: str):
        super().__init__(store)
        self.files, self.run = files, run

    def _with_store(self, store: Store) -> OneRun:
        return OneRun(store, self.files, self.run)

    def _check(self) -> None:
        # The root has the record of an unfinished run. It is large in a finished one.
        for key in (f"{RECORD}/{ROOT}", ROOT):
            if self.run.encode() in (self.files.read(key) or b""):
                return
        raise StoreError(
            f"the store {self.files} no longer holds the run that this result was opened from: it "
            "was replaced or removed, or a worker does not share it with the client. Load a "
            "result with .compute() before its store is overwritten"
        )

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        data = await self._store.get(key, prototype, byte_range)
        await asyncio.to_thread(self._check)
        return data
