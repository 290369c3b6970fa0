"""Random numbers that are functions of the seed, the member, the step and the source.

They come from Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), whose key is the seed and whose
counter is the low word of the member's number, the step or its group, the number's high word, and a
*stream*. That holds a purpose in its top two bits, and the number of a block in the rest.

Normal numbers are made in float32 from fused multiply-adds and a square root alone, so that every
device and both precisions draw the same ones.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .. import ir
from ..algebra import Looped, Unrolled, Vector
from ..ir import F32, F64, I32, I64, Function, Value
from ..problem.mass import Mass
from ..problem.model import Model, Noise
from .matrices import divider
from .member import Member

_MULTIPLIERS, _KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)
*_INCREMENTS, _BRIDGE, _EXTREMES = (purpose << 30 for purpose in range(4))
_MANY_SOURCES = 16  # which waste little of their last block
LARGEST_EXPONENTIAL = 22.2  # -log(2^-32)

# Chebyshev interpolants, lowest power first, each good to about 1e-7. The last two are in x².
# fmt: off
_LOG = [-2.0, 0.99999994, -0.666683853, 0.500027061, -0.399118662, 0.331559867, -0.29954803,
        0.285385162, -0.170666263]  # -2 log1p(f) / f, for 1 + f within a factor of √2 of 1
_SIN = [1.57079637, -0.645963788, 0.0796899199, -0.00467414362, 0.000151671702]  # sin(πx/2) / x
_COS = [0.99999994, -1.23369825, 0.253650665, -0.0208105147, 0.000858134474]  # cos(πx/2)
# fmt: on


def round_keys(key: Sequence[Value]) -> list[list[Value]]:
    return [
        [word + i * step for word, step in zip(key, _KEY_STEPS, strict=True)] for i in range(10)
    ]


def philox(counter: Sequence[Value], keys: Sequence[Sequence[Value]]) -> list[Value]:
    """Four int32 words from the low halves of some int64. The high halves may hold anything."""
    c0, c1, c2, c3 = counter
    for k0, k1 in keys:
        first, second = (
            ir.apply("umul", c, m) for c, m in zip((c0, c2), _MULTIPLIERS, strict=True)
        )
        c0, c1, c2, c3 = (second >> 32) ^ (c1 ^ k0), second, (first >> 32) ^ (c3 ^ k1), first
    return [word.cast(I32) for word in (c0, c1, c2, c3)]


def _polynomial(coefficients: Sequence[float], x: Value) -> Value:
    """Even and odd powers apart, which halves the chain of operations."""
    even, odd = (ir.const(part[-1], F32) for part in (coefficients[::2], coefficients[1::2]))
    for coefficient in coefficients[::2][-2::-1]:
        even = ir.fma(even, x * x, coefficient)
    for coefficient in coefficients[1::2][-2::-1]:
        odd = ir.fma(odd, x * x, coefficient)
    return ir.fma(odd, x, even)


def _uniform(word: Value) -> Value:
    """In (0, 1], and finest near 0."""
    return ir.fma((word >> 1).cast(F32), 2.0**-31, 2.0**-32)


def _squared_radius(word: Value) -> Value:
    """``-2 log(u)``, for a uniform ``u = 2^k (1 + f)``."""
    one, root = (ir.const(x, F32).bitcast(I32) for x in (1, math.sqrt(0.5)))
    bits = _uniform(word).bitcast(I32) + (one - root)  # carries into the exponent from √2 on
    k, f = ((bits >> 23) - 127).cast(F32), ((bits & (2**23 - 1)) + root).bitcast(F32) - 1
    return ir.fma(f, _polynomial(_LOG, f), k * -(2 * math.log(2)))


def normal_pair(first: Value, second: Value) -> list[Value]:
    """The transform of Box and Muller. One bit chooses the half of the circle."""
    radius = ir.apply("sqrt", _squared_radius(first))
    x = (second << 1).cast(F32) * 2.0**-31
    cosine = (_polynomial(_COS, x * x).bitcast(I32) ^ (second & -(2**31))).bitcast(F32)
    return [radius * cosine, radius * (x * _polynomial(_SIN, x * x))]


class Chances(NamedTuple):
    """Independent numbers that decide what a path does between two steps' ends."""

    exponential: Value
    normal: Value
    uniform: Value


class Random:
    """A member's noise.

    A block has four numbers, so the increments are drawn for a *group* of steps that uses whole
    blocks. A lane begins a new group at each stop, and the loop of attempts pauses only between
    groups. So all lanes of a vector draw at once, and no path depends on when they pause.
    """

    def __init__(self, member: Member, n_vectors: int):
        assert member.model.noise
        self.member, self.kernel, self.size = member, member.kernel, member.model.noise.n_sources
        self.number, self.group = (self.kernel.local(I64, kept=True) for _ in range(2))
        self.steps = 4 // math.gcd(self.size, 4) if self.size < _MANY_SOURCES else 1
        self.purposes = _INCREMENTS[:n_vectors]

    def begin(self) -> None:
        recipe, index = self.member.recipe, self.member.index.get()
        self.group.set(0)
        self.number.set(recipe.setting("corner"))
        with self.kernel.range(0, recipe.setting("n_axes")) as axis:
            self.number.set(self.number.get() + recipe.number_along(axis, index))

    def enter(self) -> None:
        """Read what the steps do not change, so that work on it stays out of their loop."""
        kernel, seed = self.kernel, self.member.recipe.setting("seed")
        self.held, self.turn = self.number.get(), kernel.variable(ir.const(0, I64), shared=True)
        # As variables, the keys are spread over a vector's lanes once and not at each use.
        keys = round_keys([seed, seed >> 32])
        self.keys = [[kernel.variable(word).get() for word in key] for key in keys]

    def at_step(self, step: Value) -> Draws:
        kernel, turn, count = self.kernel, self.turn.get(), self.steps * self.size
        arrays = [self._array(count) for _ in self.purposes]
        with kernel.when_any(turn.eq(0)):
            for array, purpose in zip(arrays, self.purposes, strict=True):
                self._fill(array, self.group.get(), ir.const(purpose, I64))
            self.group.set(self.group.get() + 1)
        self.turn.set((turn + 1) & (self.steps - 1))
        return Draws(self, step, [self._vector(array, turn * self.size) for array in arrays])

    def is_between_groups(self) -> Value:
        return self.turn.get().eq(0)

    def block(self, step: Value, stream: Value) -> list[Value]:
        return philox([self.held, step, self.held >> 32, stream], self.keys)

    def _array(self, count: int) -> ir.Local:
        return self.kernel.local(self.member.real, count + -count % 4)

    def _fill(self, array: ir.Local, step: Value, stream: Value) -> None:
        blocks = (array.size or 0) // 4
        for block in (Unrolled if blocks <= 3 else Looped)(self.kernel).indices(blocks):
            words = self.block(step, stream + block)
            for i, x in enumerate(normal_pair(*words[:2]) + normal_pair(*words[2:])):
                array.set(x.cast(self.member.real), block * 4 + i)

    def _vector(self, array: ir.Local, first: Value | int) -> Vector:
        return self.member.algebra.generate(self.size, lambda i: array.get(i + first))

    def normals(self, step: Value, stream: Value) -> Vector:
        """One for each source."""
        self._fill(array := self._array(self.size), step, stream)
        return self._vector(array, 0)


@dataclass(frozen=True)
class Draws:
    """The random numbers of one step. The first ``increments`` are the same for all methods."""

    random: Random
    step: Value
    increments: list[Vector]

    def bridge(self, node: Value) -> Vector:
        """For a node, below 2^11, of the tree that halves the step."""
        return self.random.normals(self.step, (node << 19) + _BRIDGE)

    def retry(self, number: Value) -> tuple[Vector, Value]:
        """Normals in place of a bridge's, and a uniform to accept them by, for a try below 64."""
        normals = self.random.normals(self.step, ((number + 64) << 19) + _EXTREMES)
        return normals, self.chances(number + 2**24).uniform

    def chances(self, topic: Value) -> Chances:
        """For a topic below 2^25."""
        words = self.random.block(self.step, topic + _EXTREMES)
        drawn = _squared_radius(words[0]) * 0.5, normal_pair(*words[1:3])[0], _uniform(words[3])
        return Chances(*(x.cast(self.random.member.real) for x in drawn))


def pusher(noise: Noise, mass: Mass | None, n_states: int) -> Function:
    """``(entries of G, x)`` gives ``M⁻¹ G x``."""
    entries, x = ir.params(sizes := (len(noise.entries), noise.n_sources))
    rows = [ir.const(0, F64)] * n_states
    for entry, (row, source) in zip(entries, noise.entries, strict=True):
        rows[row] = rows[row] + entry * x[source]
    return Function.of(sizes, divider(mass).inline([rows]) if mass else rows)


def is_plain_diagonal(model: Model) -> bool:
    noise, n = model.noise, model.n_states
    assert noise
    return (
        not model.mass and noise.n_sources == n and noise.entries == tuple((i, i) for i in range(n))
    )
