"""How a result is laid out in Zarr."""

from __future__ import annotations

import copy
import datetime
import platform
from collections.abc import Hashable
from typing import Any

import llvmlite
import numpy as np
import scipy
import xarray as xr
import zarr
from xarray.backends.zarr import encode_zarr_attr_value
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import MemoryStore

from ..problem.sweeps import Sweep
from ..version import __version__
from .labels import Labels, missing_value

# On reading, xarray would change the values of a variable that has one of these.
_DECODING = ("scale_factor", "add_offset", "_FillValue", "missing_value", "calendar", "coordinates")
_RESERVED = ("__", "_daskode", "daskode_run", "zarr.json")
_LONGEST_NAME = 255  # of a folder, on common file systems


def storable_coords(labels: Labels) -> xr.Dataset:
    """Labels that are neither numbers nor plain times become text."""
    whole = copy.copy(labels)
    # A rerun can tell a lazy sweep only by its values, so those are kept even if reduced.
    whole.dropped = set() if labels.sweep.lazy else labels.dropped
    coords = whole.dataset({}, {"devices": ""}).drop_encoding()
    stacked = [
        dim for dim in coords.dims if dim in coords.xindexes and coords.xindexes.is_multi(dim)
    ]
    coords = coords.reset_index(stacked)
    for dim in (*labels.sweep.dims, *coords.dims):
        if not isinstance(dim, str):
            raise ValueError(f"{dim!r} cannot name a dimension in a Zarr store. Rename it to text")
    for name in (*labels.fields, *coords.variables):
        _check_name(name)
    variables = {name: _storable(variable) for name, variable in coords.variables.items()}
    for name, variable in variables.items():
        if variable.attrs:
            first = xr.Dataset({"x": xr.Variable((), 0, variable.attrs)})
            try:
                first.to_zarr(MemoryStore(), zarr_format=3, consolidated=False)
            except (TypeError, ValueError) as error:
                raise ValueError(f"the attrs of {name!r} cannot be stored: {error}") from None
    return xr.Dataset(coords=variables, attrs=coords.attrs)


def _check_name(name: Hashable) -> None:
    text = str(name)
    if text != name or not text.strip(".") or text.startswith(_RESERVED) or {*text} & {*"/\\\0"}:
        raise ValueError(f"{name!r} cannot be the name of an array in a Zarr store. Rename it")
    if len(text.encode(errors="replace")) > _LONGEST_NAME:
        raise ValueError(
            f"the name {text[:40]!r}... is too long for an array in a Zarr store, which takes "
            f"{_LONGEST_NAME} bytes. Rename it"
        )


def _storable(variable: xr.Variable) -> xr.Variable:
    attrs = dict(variable.attrs)
    for key in [*_DECODING, *["units"] * (" since " in str(attrs.get("units")))]:
        if key in attrs:
            attrs[f"sweep_{key}"] = attrs.pop(key)
    if variable.dtype.kind not in "biufcmM" or hasattr(variable.dtype, "tz"):
        data = variable.values.astype(object).astype(str).astype(object)
    else:
        data = variable.data if variable.chunks else variable.values
    return xr.Variable(variable.dims, data, attrs)


def in_chunks(coords: xr.Dataset, sweep: Sweep, chunk: tuple[int, ...]) -> xr.Dataset:
    """With its lazy variables in the chunks of the run."""
    sizes = dict(zip(sweep.dims, chunk, strict=True))
    lazy = {name: x for name, x in coords.variables.items() if x.chunks}
    return coords.assign_coords(
        {name: x.chunk({dim: sizes[dim] for dim in x.dims}) for name, x in lazy.items()}
    )


def late_inputs(sweep: Sweep, chunk: tuple[int, ...]) -> dict[str, tuple[int, list[int]]]:
    """The lazy inputs of which no two chunks share a part, so that each can write its own.

    Gives each one's position among the inputs, and the axes of the sweep that it has.
    """
    split = {dim for dim, n, size in zip(sweep.dims, sweep.shape, chunk, strict=True) if size < n}
    variables = [sweep.dataset.variables[name] for name in sweep.inputs.names]
    return {
        name: (position, [sweep.dims.index(dim) for dim in x.dims])
        for position, (name, x) in enumerate(zip(sweep.inputs.names, variables, strict=True))
        if x.chunks and x.dtype.kind != "O" and split <= {*x.dims}
    }


def create_arrays(store: Any, labels: Labels, coords: xr.Dataset, chunk: tuple[int, ...]) -> None:
    """Write the coordinates, and make empty arrays for the results and the late inputs."""
    late, sizes = late_inputs(labels.sweep, chunk), dict(zip(labels.sweep.dims, chunk, strict=True))
    early = in_chunks(coords.drop_vars(late), labels.sweep, chunk)
    early.to_zarr(store, mode="a", zarr_format=3, consolidated=False)
    arrays = {
        name: (dict(zip(labels.dims(name), labels.shape(name), strict=True)), f.dtype, f.attrs)
        for name, f in labels.fields.items()
    }
    arrays |= {x: (dict(coords[x].sizes), coords[x].dtype, coords[x].attrs) for x in late}
    for name, (shape, dtype, attrs) in arrays.items():
        zarr.create_array(
            store,
            name=name,
            shape=tuple(shape.values()),
            chunks=tuple(max(sizes.get(dim, n), 1) for dim, n in shape.items()),
            dtype=dtype,
            fill_value=missing_value(dtype),
            compressors=[BloscCodec(cname="lz4", shuffle="shuffle"), Crc32cCodec()],
            dimension_names=[*map(str, shape)],
            attributes={key: encode_zarr_attr_value(x) for key, x in attrs.items()},
        )
    if late:
        group = zarr.open_group(store, mode="r+", zarr_format=3)
        names = [*str(group.attrs.get("coordinates", "")).split(), *late]
        group.attrs["coordinates"] = " ".join(names)


def provenance() -> dict[str, str]:
    began = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    libraries = {x.__name__: x.__version__ for x in (llvmlite, np, scipy, xr, zarr)}
    return {"began": began, "daskode": __version__, "python": platform.python_version()} | libraries
