"""Products of a large constant matrix and a vector, which run as loops over the buffer ``tables``.

Each row is a value ``dot(*vector)``. Its attribute is a ``Row``.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from .function import Function, param
from .values import Value, const, fma, load, minimum, node, ordered, rebuild

if TYPE_CHECKING:
    from .kernel import Kernel, Local

_ROWS_AT_ONCE = 6  # whose sums stay in registers, and hide one another's latency
_FEW_TERMS = 4


class Row(NamedTuple):
    """Weights that lie ``stride`` apart from ``first`` on, in the matrix that starts at ``matrix``.

    All of that matrix must be finite, as rows that are not wanted may be multiplied by zero.
    """

    matrix: int
    first: int
    stride: int


def dot(row: Row, terms: Mapping[int, Value]) -> Value:
    """The sum of each term times the weight at its position."""
    type, count = next(iter(terms.values())).type, max(terms) + 1
    if len(terms) <= max(_FEW_TERMS, count // 8):
        return written_out(row, terms.items(), type)
    vector = map(terms.get, range(count), itertools.repeat(const(0, type)))
    return node("dot", type, tuple(vector), row)


def written_out(row: Row, terms: Iterable[tuple[int, Value]], type: str) -> Value:
    products = (load("tables", type, row.first + j * row.stride) * x for j, x in terms)
    return sum(products, const(0, type))


def by_product(values: Iterable[Value]) -> list[list[Value]]:
    """The rows among some values, together with the others of their matrix and their vector."""
    products: dict[object, list[Value]] = {}
    for value in values:
        if value.op == "dot":
            key = value.args, value.attr.matrix, value.attr.stride
            products.setdefault(key, []).append(value)
    return list(products.values())


def evenly_spaced(starts: Sequence[int]) -> range:
    """The shortest range that has them all."""
    first = min(starts)
    return range(first, max(starts) + 1, math.gcd(*(x - first for x in starts)) or 1)


class Product(NamedTuple):
    """The rows that start at ``starts``, times the elements ``source`` of an array.

    Its results go into another array from ``target`` on.
    """

    starts: range
    stride: int
    source: range
    target: int

    @property
    def end(self) -> int:
        """Of its results, with those that fill up the last block."""
        return self.target + len(self.starts) + -len(self.starts) % _ROWS_AT_ONCE

    def run(self, kernel: Kernel, vector: Local, results: Local) -> None:
        starts, real = self.starts, kernel.real
        with kernel.range(0, (self.end - self.target) // _ROWS_AT_ONCE) as block:
            rows = [block * _ROWS_AT_ONCE + i for i in range(_ROWS_AT_ONCE)]
            firsts = [minimum(row, len(starts) - 1) * starts.step + starts.start for row in rows]
            sums = [kernel.variable(const(0, real)) for _ in rows]
            with kernel.range(0, len(self.source)) as j:
                x = vector.get(j + self.source.start)
                for first, total in zip(firsts, sums, strict=True):
                    total.set(fma(load("tables", real, first + j * self.stride), x, total.get()))
            for row, total in zip(rows, sums, strict=True):
                results.set(total.get(), row + self.target)


def separate(function: Function) -> tuple[list[tuple[Function, list[Product]]], Function]:
    """Rounds of a function that gives vectors and of products with those, and then the rest.

    Each function also takes, for each round before it, the vectors and the products.
    """
    results = function.graph()
    depths: dict[Value, int] = {}
    for value in ordered(results):
        depths[value] = max(map(depths.__getitem__, value.args), default=0) + (value.op == "dot")
    sizes, stages = list(function.sizes), []
    stored: dict[Value, Value] = {}

    def giving(outputs: list[Value]) -> Function:
        new = dict(stored)
        for value in ordered(outputs, stored):
            new[value] = rebuild(value, [new[arg] for arg in value.args])
        return Function.of(sizes, [new[value] for value in outputs])

    for depth in range(1, max(depths.values()) + 1):
        vectors: list[Value] = []
        products: list[Product] = []
        found: dict[Value, Value] = {}
        for rows in by_product(value for value in depths if depths[value] == depth):
            vector, stride = rows[0].args, rows[0].attr.stride
            source = range(len(vectors), len(vectors) + len(vector))
            starts = evenly_spaced([x.attr.first for x in rows])
            target = products[-1].end if products else 0
            products.append(Product(starts, stride, source, target))
            vectors += vector
            found |= {x: param(len(sizes) + 1, target + starts.index(x.attr.first)) for x in rows}
        stages.append((giving(vectors), products))
        stored |= {x: param(len(sizes), i) for i, x in enumerate(vectors) if x.args} | found
        sizes += len(vectors), products[-1].end
    return stages, giving(results)
