"""Make sweeps, and read the ones that users bring."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from .checks import repeated
from .inputs import Column, Inputs

if TYPE_CHECKING:
    import xarray as xr


def grid(**axes: Any) -> xr.Dataset:
    """Sweep every combination of some values.

    Parameters
    ----------
    **axes : array_like
        The values of each input. Each becomes a dimension, in the order given; a single number
        adds none. Write ``**{"p.k": values}`` for a name that is not an identifier.

    Returns
    -------
    xarray.Dataset
        The axes as coordinates. Their product is never expanded in memory.

    Examples
    --------
    >>> dict(grid(rho=[20, 28], sigma=[8, 10, 12]).sizes)
    {'rho': 2, 'sigma': 3}
    """
    import xarray as xr

    # A mask is kept, for xarray to turn what it hides into NaN.
    coords = {name: np.array(x, subok=np.ma.isMaskedArray(x)) for name, x in axes.items()}
    for name, values in coords.items():
        if values.ndim > 1:
            raise ValueError(
                f"the axis {name!r} must be 1-dimensional, but has shape {values.shape}"
            )
    return xr.Dataset(coords=coords)


@dataclass(frozen=True, eq=False)
class Sweep:
    """A sweep whose names are sorted into inputs and labels.

    Attributes
    ----------
    dataset
        Its variables and coordinates, which are all coordinates of the result.
    arrays
        Each input as a NumPy or Dask array with one axis a dimension, of length 1 where it
        does not vary.
    """

    dataset: xr.Dataset
    dims: tuple[Hashable, ...]
    shape: tuple[int, ...]
    inputs: Inputs
    arrays: list[Any]

    @classmethod
    def read(
        cls,
        sweep: Any,
        is_input: Callable[[Any], object],
        refuse: Callable[[Any], object] | None = None,
        dims: Any = None,
    ) -> Sweep:
        """``refuse`` raises for a name that is neither an input nor a label."""
        dataset, labels = _as_dataset(sweep)
        dims = tuple(dataset.sizes if dims is None else dims)
        shape = tuple(dataset.sizes[dim] for dim in dims)
        variables = dict(dataset.variables)
        # These are copied, as the result must not change when the user's arrays do.
        if own := [name for name in variables if name not in dataset.xindexes]:
            dataset = dataset.assign_coords({name: variables[name].copy() for name in own})
        names = [name for name in variables if is_input(name)]
        spanned = {dim for name in names for dim in variables[name].dims}
        for name, variable in variables.items():
            index = name in dataset.xindexes and set(variable.dims) <= spanned
            known = name in names or name in labels or index
            if refuse and not known and _is_numeric(variable):
                refuse(name)
        arrays = []
        for name in names:
            variable = variables[name]
            order = [variable.dims.index(dim) for dim in dims if dim in variable.dims]
            new_axes = tuple(slice(None) if dim in variable.dims else None for dim in dims)
            arrays.append(_numbers(name, variable).transpose(order)[(*new_axes, ...)])
        kinds = "".join(array.dtype.kind for array in arrays)
        return cls(dataset, dims, shape, Inputs(tuple(map(str, names)), kinds), arrays)

    def with_fixed(self, values: Mapping[str, float]) -> Sweep:
        """With further inputs that all members share, which become coordinates too."""
        if not values:
            return self
        names = (*self.inputs.names, *values)
        return Sweep.read(self.dataset.assign_coords(values), names.__contains__, dims=self.dims)

    def with_paths(self, count: int) -> Sweep:
        """With a last dimension ``path``, along which no input varies."""
        if "path" in self.dims or "path" in self.dataset.variables:
            raise ValueError(
                "the sweep has 'path', which paths= needs for its dimension. Rename it"
            )
        if self.size * count >= 2**63:
            raise ValueError("an ensemble may have at most 2**63 members")
        arrays = [array[..., None] for array in self.arrays]
        return replace(self, dims=(*self.dims, "path"), shape=(*self.shape, count), arrays=arrays)

    def with_data(self, dataset: xr.Dataset) -> Sweep:
        """The same sweep, whose lazy variables are taken from a dataset, where it has them."""
        own = self.dataset.variables
        lazy = {
            name: x for name, x in dataset.variables.items() if name in own and own[name].chunks
        }
        if not lazy:
            return self
        sweep = Sweep.read(self.dataset.assign_coords(lazy), self.inputs.names.__contains__)
        sweep = sweep.with_paths(self.shape[-1]) if len(sweep.dims) < len(self.dims) else sweep
        order = [sweep.dims.index(dim) for dim in self.dims]
        arrays = dict(zip(sweep.inputs.names, sweep.arrays, strict=True))
        arrays_in_order = [arrays[name].transpose(order) for name in self.inputs.names]
        return replace(self, dataset=sweep.dataset, arrays=arrays_in_order)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def lazy(self) -> bool:
        return any(variable.chunks for variable in self.dataset.variables.values())

    def blocks(self, region: tuple[slice, ...]) -> list[Any]:
        """The part of each input that a box of members needs."""
        return parts_of(self.arrays, region)

    def members(self, numbers: Any) -> list[np.ndarray]:
        """Each input's values for some members, by their flat index."""
        index = np.unravel_index(numbers, self.shape or (1,))
        values = []
        for array in self.arrays:
            array = array if array.ndim else array[None]
            own = tuple(i % n for i, n in zip(index, array.shape, strict=True))
            found = getattr(array, "vindex", array)[own] if array.size else np.empty(0, array.dtype)
            values.append(np.asarray(found))
        return values

    def spread(self, count: int) -> np.ndarray:
        """The numbers of a few members from all over, or from the start of a lazy sweep."""
        if self.lazy or self.size <= count:
            return np.arange(min(count, self.size))
        # Steps of the golden ratio fall into line with no grid.
        fractions = np.arange(count - 1) * 0.6180339887498949 % 1
        return np.append((fractions * self.size).astype(np.int64), self.size - 1)


def parts_of(arrays: Sequence[Any], region: tuple[slice, ...]) -> list[Any]:
    """Of arrays that broadcast to a box, the parts for a region of it."""
    return [
        array[
            *(s if n != 1 else slice(None) for s, n in zip(region, array.shape, strict=True)), ...
        ]
        for array in arrays
    ]


def columns_of(blocks: Sequence[np.ndarray], shape: tuple[int, ...]) -> list[Column]:
    """The columns for a box of members, from its ``Sweep.blocks``."""
    columns = []
    for block in blocks:
        axes = [axis for axis, length in enumerate(block.shape) if length != 1] or [len(shape)]
        first, end = axes[0], axes[-1] + 1
        filled = (1,) * first + shape[first:end] + (1,) * (len(shape) - end)
        values = block if block.shape == filled else np.broadcast_to(block, filled)
        columns.append(Column(values.reshape(-1), max(1, math.prod(shape[end:]))))
    return columns


def _as_dataset(sweep: Any) -> tuple[xr.Dataset, list[Any]]:
    """A sweep as a Dataset, and the names of a table's index."""
    import pandas as pd
    import xarray as xr

    if sweep is None or isinstance(sweep, xr.Dataset):
        return xr.Dataset() if sweep is None else sweep, []
    if isinstance(sweep, xr.DataArray) and sweep.name is not None:
        is_coordinate = sweep.name in sweep.coords
        return sweep.coords.to_dataset() if is_coordinate else sweep.reset_coords(), []
    if not isinstance(sweep, pd.DataFrame):
        raise TypeError(
            f"a sweep is an xarray.Dataset or a pandas.DataFrame, not {type(sweep).__name__}. "
            "Use dk.grid(**values) for every combination, or pandas.DataFrame(values) for rows"
        )
    index = sweep.index
    dim = "member" if index.nlevels > 1 or index.name is None else index.name
    levels = [dim] if index.nlevels == 1 else [n or f"level_{i}" for i, n in enumerate(index.names)]
    columns = [(name, index.get_level_values(i)) for i, name in enumerate(levels)]
    if index.name is None and dim in sweep.columns:
        columns = columns[index.nlevels == 1 :]
    columns += sweep.infer_objects().items()
    if twice := repeated(name for name, _ in columns):
        raise ValueError(f"the sweep has two columns named {twice[0]!r}")
    return xr.Dataset(coords={name: (dim, _to_numpy(x)) for name, x in columns}), levels


def _to_numpy(column: Any) -> np.ndarray:
    if column.dtype.kind in "biuf" and column.hasnans:  # pandas.NA is not a number
        return column.to_numpy(float, na_value=np.nan)
    return column.to_numpy(copy=True)


def _is_numeric(variable: Any) -> bool:
    if variable.dtype.kind == "O" and variable.chunks is None:
        return all(isinstance(x, (int, float, np.number)) for x in variable.values.flat)
    return variable.dtype.kind in "biufc"


def _numbers(name: Hashable, variable: Any) -> Any:
    if not _is_numeric(variable):
        values = variable.values.ravel() if variable.chunks is None else []
        odd = [f"; it has {x!r} at position {i}" for i, x in enumerate(values) if not _parses(x)]
        raise TypeError(
            f"the input {name!r} must be numeric, not {variable.dtype}{''.join(odd[:1])}"
        )
    data = variable.data if variable.chunks else variable.values
    return data.astype(float) if data.dtype.kind == "O" else data


def _parses(value: Any) -> bool:
    try:
        return float(value) is not None
    except (TypeError, ValueError):
        return False
