"""A Zarr store that workers fill, and that a rerun finishes.

While a run is unfinished the root ``zarr.json`` holds a guard that no Zarr reader accepts, so the
store cannot be mistaken for a whole one. The real root lies under ``_daskode/``, beside a marker
for each chunk that has been written. The last step puts the real root in place.
"""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import io
import json
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import zarr
from zarr.core.sync import sync
from zarr.storage import StorePath

from . import claim
from .files import OWN, Folder, files_at
from .labels import Labels, Summary
from .statistics import Tally
from .view import REAL_ROOT, RECORD, ROOT, OneRun, View

if TYPE_CHECKING:
    import xarray as xr  # which takes long to import, and which the workers do not need

FORMAT = 1
_GUARD = "daskode_incomplete_resume_the_run"
_CACHED_ROWS = 2**13
_GROUP = {"zarr_format": 3, "node_type": "group"}


class Store:
    """One run's store. It is small, and travels to the workers.

    Attributes
    ----------
    record
        That of the run which the store holds, as last read or written.
    via
        While this run has claimed the store, the folder that its changes go through.
    """

    def __init__(self, location: Any, storage_options: Mapping[str, Any] | None):
        self.files, self.via = files_at(location, storage_options), ""
        self.arrays: dict[str, Any] = {}  # to open one takes as long as to write a small chunk
        self.record = self._read_record()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"arrays": {}}

    def _read_record(self) -> dict[str, Any]:
        with contextlib.suppress(KeyError, ValueError, TypeError, AttributeError):
            root = self.files.read_json(ROOT)
            return root.get(_GUARD) or self.files.read_json(f"{RECORD}/{ROOT}")["attributes"]
        return {}

    def _write(self, key: str, content: Any) -> None:
        self.files.write(key, json.dumps(content).encode(), self.via)

    @property
    def finished(self) -> bool:
        return "summary" in self.record

    @property
    def late_inputs(self) -> dict[str, Any]:
        """Those that it has only for the chunks that are written. See ``encoding.late_inputs``."""
        return {} if self.finished else self.record.get("late_inputs", {})

    @property
    def is_tidy(self) -> bool:
        """Whether it is finished, and no run has anything left in it."""
        return self.finished and not self.files.keys(OWN)

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        with claim.claim(self.files) as self.via:
            self.record = self._read_record()  # another run may have changed it meanwhile
            yield

    def check_format(self) -> None:
        if self.record["format"] > FORMAT:
            raise ValueError(f"{self.files} has format {self.record['format']}; upgrade daskode")

    def holds(self, identity: dict[str, str], overwrite: bool) -> bool:
        """Whether it holds this run. Raises if it holds anything else that must be kept."""
        if not self.record and {*self.files.names("")} - {OWN}:
            self.record = self._read_record()  # a run may just have begun
            if not self.record:
                raise ValueError(
                    f"{self.files} is not a daskode store, so it is never replaced. "
                    "Choose another path, or remove it"
                )
        if overwrite or not self.record or self.record.get("clearing"):
            return False
        self.check_format()
        stored = self.record["identity"]
        if differences := [k for k in identity | stored if identity.get(k) != stored.get(k)]:
            raise self.refusal(differences)
        return True

    def refusal(self, differences: list[str]) -> ValueError:
        seed = self.record["sweep_seed"] if "the sweep" in differences else None
        hint = "" if seed is None else f" Its sweep was drawn with seed={seed}."
        return ValueError(
            f"{self.files} holds another run: it differs in {', '.join(differences)}.{hint} "
            "Choose another path, or pass overwrite=True to replace it"
        )

    def _guard(self, record: dict[str, Any]) -> None:
        guard = {_GUARD: record | {"must_understand": True}}
        self._write(ROOT, _GROUP | guard)

    def set_aside(self, variables: xr.Dataset) -> xr.Dataset:
        """A copy that lasts as long as the claim."""
        import xarray as xr

        view = View(self.files, self.via, f"{self.via}/copy/")
        variables.to_zarr(view, mode="a", zarr_format=3, consolidated=False)
        return xr.open_zarr(view, zarr_format=3, consolidated=False)

    def create(
        self, identity: dict[str, str], chunk: tuple[int, ...], labels: Labels, coords: xr.Dataset
    ) -> None:
        """Replace whatever the store holds by the empty arrays of a new run."""
        from .encoding import create_arrays, late_inputs, provenance

        if self.record and not self.finished and not isinstance(self.files, Folder):
            time.sleep(claim.SILENT_SECONDS)  # for uploads of that run which are under way
        sweep = labels.sweep
        self.record = {"format": FORMAT, "run": uuid.uuid4().hex, "identity": identity}
        self.record |= {"sizes": dict(zip(map(str, sweep.dims), sweep.shape, strict=True))}
        self.record |= {"chunk": list(chunk), "sweep_seed": coords.attrs.get("sweep_seed")}
        self.record |= {"seed": labels.attrs["seed"]} if "seed" in labels.attrs else {}
        self.record |= {"late_inputs": late_inputs(sweep, chunk), "provenance": provenance()}
        self._guard(self.record | {"clearing": True})
        # The old record goes first, as that is what tells the old run's readers.
        for name in sorted({*self.files.names("")} - {ROOT, OWN}, key=RECORD.__ne__):
            self.files.remove(name, self.via)
        self._remove_markers()
        create_arrays(View(self.files, self.via), labels, coords, chunk)
        self._guard(self.record)

    def _remove_markers(self) -> None:
        for key in {f"{OWN}/{name}" for name in self.files.names(OWN)} - {claim.CLAIMS}:
            self.files.remove(key, self.via)

    def _marker(self, name: object) -> str:
        return f"{OWN}/{self.record['run']}/{name}"

    def written(self) -> list[int]:
        """The numbers of the chunks that an unfinished store has."""
        return sorted(int(n) for n in self.files.names(self._marker("")) if n.isdecimal())

    def chunks_of(self, name: str, n_axes: int) -> set[tuple[int, ...]]:
        """The indices, along its first axes, of the chunks that an array has files for."""
        keys = [key.split("/") for key in self.files.keys(name)]
        found = [key[1:] for key in keys if key[0] == "c" and all(map(str.isdecimal, key[1:]))]
        return {tuple(map(int, index[:n_axes])) for index in found}

    def _read_markers(self, names: Sequence[object]) -> Iterator[bytes]:
        for data in self.files.read_each([*map(self._marker, names)]):
            if data is None:
                raise self.files.lost()
            yield data

    def summaries(self, numbers: Sequence[int]) -> Iterator[Summary]:
        return (Summary(**json.loads(data)) for data in self._read_markers(numbers))

    def tallies(self, numbers: Sequence[int]) -> Iterator[list[Tally]]:
        for data in self._read_markers([f"{number}.npz" for number in numbers]):
            tallies: dict[str, Tally] = {}
            for key, part in np.load(io.BytesIO(data)).items():
                tallies.setdefault(key.partition(".")[0], {})[key.partition(".")[2]] = part
            yield list(tallies.values())

    def write(
        self,
        number: int,
        region: tuple[slice, ...],
        blocks: Sequence[np.ndarray],
        arrays: Mapping[str, Any],
        summary: Summary,
        tallies: Sequence[Tally],
    ) -> None:
        """Write a chunk, with the late ones of its inputs' ``blocks``, and only then its marker."""
        parts = {name: (region, values) for name, values in arrays.items()}
        for name, (position, axes) in self.late_inputs.items():
            others = [axis for axis in range(len(region)) if axis not in axes]
            values = np.transpose(blocks[position], others + axes)[(0,) * len(others)]
            parts[name] = tuple(region[axis] for axis in axes), values
        self.write_arrays(parts)
        if tallies:
            sums: Any = {f"{i}.{k}": x for i, tally in enumerate(tallies) for k, x in tally.items()}
            np.savez(file := io.BytesIO(), **sums)
            self.files.write(self._marker(f"{number}.npz"), file.getvalue(), self.via)
        self._write(self._marker(number), dataclasses.asdict(summary))

    def write_arrays(self, parts: Mapping[str, tuple[tuple[slice, ...], Any]]) -> None:
        """Values for a region of each, all at once."""

        async def write(name: str, region: tuple[slice, ...], values: Any) -> None:
            if name not in self.arrays:
                path = StorePath(View(self.files, self.via), name)
                try:
                    array = await zarr.AsyncArray.open(path, zarr_format=3)
                except FileNotFoundError:
                    raise self.files.lost() from None
                # Even a chunk of NaN gets a file, so that one which is lost can be told.
                self.arrays[name] = array.with_config({"write_empty_chunks": True})
            await self.arrays[name].setitem((*region, ...), values)

        # Zarr would do this more slowly, and on the one thread that serves all writers.
        ordered = {name: (region, _in_c_order(x)) for name, (region, x) in parts.items()}

        async def write_all() -> list[Any]:
            writes = (write(name, *part) for name, part in ordered.items())
            return await asyncio.gather(*writes, return_exceptions=True)

        for error in filter(None, sync(write_all())):
            raise error

    def finish(self, summary: Summary, attrs: Mapping[str, str]) -> None:
        if not self.finished:
            self.record = {key: x for key, x in self.record.items() if key != "must_understand"}
            self.record["summary"] = dataclasses.asdict(summary)
            self._write(f"{RECORD}/{ROOT}", _GROUP | {"attributes": self.record})
            if (root := self.files.read_json(REAL_ROOT)) is None:
                raise self.files.lost()
            root["attributes"] |= {"devices": ", ".join(summary.devices), **attrs}
            self._write(ROOT, root | self._consolidated())
        self._remove_markers()

    def _consolidated(self) -> dict[str, Any]:
        """As ``zarr.consolidate_metadata`` has it, which cannot be kept from warning."""

        def inline(nodes: dict[str, Any]) -> dict[str, Any]:
            content = {"kind": "inline", "must_understand": False, "metadata": nodes}
            return {"consolidated_metadata": content}

        names = sorted({*self.files.names("")} - {ROOT, OWN})
        found = self.files.read_each([f"{name}/{ROOT}" for name in names])
        nodes = {name: json.loads(data) for name, data in zip(names, found, strict=True) if data}
        if RECORD not in nodes:
            raise self.files.lost()
        return inline(nodes | {RECORD: nodes[RECORD] | inline({})})

    def open(self) -> xr.Dataset:
        """If it is unfinished, its chunks without a marker may be half written.

        To read it raises `StoreError` once the store no longer holds this run.
        """
        import xarray as xr

        finished = self.finished or self.files.read(REAL_ROOT) is None  # it may be so by now
        inner = self.files.for_zarr() if finished else View(self.files)
        source = OneRun(inner, self.files, self.record["run"])
        dataset = xr.open_zarr(source, zarr_format=3, consolidated=finished, chunks=None)
        # Dask would give the arrays of a later run in this place the same names.
        chunks = {d: n for x in dataset.values() for d, n in x.encoding["preferred_chunks"].items()}
        return dataset.chunk(chunks, token=uuid.uuid4().hex)


def _in_c_order(values: Any) -> np.ndarray:
    """The states of a vector lie far apart, and NumPy is slow to copy along a short last axis."""
    values = np.asarray(values)
    if values.flags.c_contiguous or values.ndim < 2 or values.shape[-1] > 6:
        return np.asarray(values, order="C")
    source = values.reshape(-1, values.shape[-1])
    result = np.empty(source.shape, source.dtype)
    for start in range(0, len(source), _CACHED_ROWS):
        rows = slice(start, start + _CACHED_ROWS)
        for column in range(source.shape[1]):
            result[rows, column] = source[rows, column]
    return result.reshape(values.shape)
