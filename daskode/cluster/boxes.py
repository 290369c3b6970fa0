"""Divide a box of members into smaller ones."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

Region = tuple[slice, ...]


def shape_of(region: Region) -> tuple[int, ...]:
    return tuple(axis.stop - axis.start for axis in region)


def size_of(region: Region) -> int:
    return math.prod(shape_of(region))


def whole(shape: Sequence[int]) -> Region:
    return tuple(slice(0, n) for n in shape)


@dataclass(frozen=True)
class Plan:
    """Boxes of the size ``chunk`` that cover the members, numbered in C order."""

    shape: tuple[int, ...]
    chunk: tuple[int, ...]

    @classmethod
    def fitting(
        cls,
        shape: tuple[int, ...],
        members: int,
        reduced: Sequence[int],
        sizes: Sequence[Any] | None = None,
        even: bool = True,
    ) -> Plan:
        """Boxes of at most ``members``, but for the ``sizes`` that are not "auto".

        They take whole ``reduced`` axes first, which leaves least to merge, and whole last axes
        next, so that a box is contiguous where it can be.
        """
        chunk = list(sizes or ["auto"] * len(shape))
        members //= math.prod(size for size in chunk if size != "auto")
        for axis in sorted(range(len(shape)), key=lambda i: (i in reduced, i), reverse=True):
            size, n = chunk[axis], max(shape[axis], 1)
            if size == "auto":
                size = min(max(members, 1), n)
                members //= n
                size = -(-n // -(-n // size)) if even else size  # as many boxes, of equal size
            chunk[axis] = min(size, n)
        return cls(shape, tuple(chunk))

    @property
    def counts(self) -> list[int]:
        return [-(-n // size) for n, size in zip(self.shape, self.chunk, strict=True)]

    def __len__(self) -> int:
        return math.prod(self.counts)

    def index(self, number: int) -> tuple[int, ...]:
        """A box's place along each axis."""
        index: tuple[int, ...] = ()
        for count in reversed(self.counts):
            number, index = number // count, (number % count, *index)
        return index

    def region(self, number: int) -> Region:
        axes = zip(self.index(number), self.chunk, self.shape, strict=True)
        return tuple(slice(i * size, min((i + 1) * size, n)) for i, size, n in axes)

    def members(self, numbers: Iterable[int]) -> int:
        """How many some boxes have."""
        return sum(size_of(self.region(number)) for number in numbers)

    def __iter__(self) -> Iterator[Region]:
        return map(self.region, range(len(self)))
