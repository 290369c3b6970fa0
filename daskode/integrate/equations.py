"""A member's equations from one stop to the next, as the methods see them."""

from __future__ import annotations

import copy
import functools
import operator
from functools import cached_property
from typing import Any

from .. import ir
from ..algebra import Vector
from ..algebra.band_lu import Band
from ..algebra.sparse_lu import SparseLU
from ..ir import Function, Value
from ..ir.derivative import along
from ..ir.exponentials import share_exponentials
from ..ir.shortcuts import quick_math, reciprocals
from ..methods.base import Linearization, NewtonGoal
from ..problem.mass import Mass
from . import hazards, rough
from .blocks import TangentMatrix
from .linear import BandMatrix, DenseMatrix, Derivatives, SparseMatrix, base_of
from .matrices import divider, multiplier
from .member import Member
from .noise import Draws, is_plain_diagonal, pusher

# Compile time grows with the code, and beyond this a copy of a function at each use gains nothing.
_INLINED_COST = 2500
# A step on vectors that is longer outgrows a core's cache of decoded instructions.
_COPIED_COST, _COST_A_RESULT = 370, 5


def _shortened_together(drift: Any, diffusion: Any, double: bool) -> tuple[Any, Any]:
    """So that they still share their rates. Noise hides what quick powers cost float32."""
    if not (isinstance(drift, Function) and isinstance(diffusion, Function)):
        return drift, diffusion
    both = Function.of(drift.sizes, drift.graph() + diffusion.graph())
    both = reciprocals(share_exponentials(both) if double else both, double)
    rows, n = quick_math(both, powers=True).graph(), drift.n_results
    return Function.of(drift.sizes, rows[:n]), Function.of(drift.sizes, rows[n:])


class Functions:
    """The right side and its derivatives, which are made once for a kernel.

    ``rhs`` takes ``([t], y, constants)`` if it is traced, and ``prepare`` gives those constants.
    The same holds for ``diffusion``.
    """

    def __init__(self, member: Member, stages: int, takes_mass: bool, lanes: int):
        model = member.model
        self.rhs, self.diffusion, self.stages = model.rhs, None, stages
        self.copied_cost = _COPIED_COST if lanes > 1 else _INLINED_COST
        self.n_base, self.base_mass = model.n_base, model.base_mass
        self.prepare = self.prepare_diffusion = self.push = None
        double = member.real == ir.F64  # float32 has no digits to spare
        self.quick = functools.cache(functools.partial(quick_math, powers=double))
        if model.noise:
            self.push = pusher(model.noise, model.mass, model.n_states)
            self.rhs, self.diffusion = _shortened_together(model.rhs, model.noise.function, double)
            self.quick = functools.cache(lambda function: function)
        elif isinstance(self.rhs, Function):
            self.rhs = reciprocals(share_exponentials(self.rhs) if double else self.rhs, double)
        if isinstance(self.rhs, Function):
            self.prepare, self.rhs = self.rhs.split(2)
        if isinstance(self.diffusion, Function):
            self.prepare_diffusion, self.diffusion = self.diffusion.split(2)
        self.period = self.crosses_pole = self.leaps = None
        if isinstance(self.rhs, Function) and member.recipe.adaptive:
            self.period = hazards.shortest_period(self.rhs)
            self.crosses_pole = hazards.pole_crossing(self.rhs)
            self.leaps = hazards.sigmoid_leap(self.rhs, self.n_base) if model.tangents else None
        # A method that takes no mass matrix solves y' = M⁻¹ f.
        self.mass = model.mass if takes_mass else None
        self.inverse_mass = None
        if model.mass is not None and not takes_mass:
            self.inverse_mass = divider(model.mass)
            if isinstance(self.rhs, Function):
                slope = self.inverse_mass.inline([self.rhs.graph()])
                self.rhs, self.inverse_mass = Function.of(self.rhs.sizes, slope), None

    @cached_property
    def derivatives(self) -> Derivatives:
        return Derivatives(self.rhs, self.mass)

    def with_rhs(self, rhs: Function | ir.External, mass: Mass | None) -> Functions:
        other = copy.copy(self)
        vars(other).pop("derivatives", None)
        other.rhs, other.mass, other.n_base = rhs, mass, rhs.n_results
        return other

    @cached_property
    def base(self) -> Functions:
        """Those of the state without its tangents."""
        return self.with_rhs(base_of(self.rhs, self.n_base), self.mass and self.base_mass)

    @cached_property
    def coupling(self) -> Function:
        """``(..., v)`` gives what the tangents' right sides gain when the base gains ``v``."""
        assert isinstance(self.rhs, Function)
        _, y, _, v = ir.params(sizes := (*self.rhs.sizes, self.n_base))
        return Function.of(sizes, along(self.rhs.graph()[self.n_base :], zip(y, v, strict=False)))

    def inline(self, function: Function | ir.External, uses: int | None = None) -> bool:
        if not isinstance(function, Function):
            return False
        uses = uses or self.stages
        # A call passes its results through memory, which must be little beside its work.
        calls_well = uses > 2 and function.cost >= _COST_A_RESULT * function.n_results
        return function.cost * uses <= (self.copied_cost if calls_well else _INLINED_COST)


class Equations:
    """``window`` bounds the times that the model is shown."""

    def __init__(
        self,
        member: Member,
        functions: Functions,
        modes: Vector,
        window: tuple[Value, Value] | None,
    ):
        self.member, self.functions, self.window = member, functions, window
        self.algebra, self.epsilon = member.algebra, member.epsilon
        self.rtol, self.adaptive = member.recipe.setting("rtol"), member.recipe.adaptive
        self.constants = [member.inputs.get()]
        if functions.prepare:
            # What depends on the inputs and modes alone is computed here, not at every stage.
            self.constants = [self.algebra.call(functions.prepare, *self.constants, modes)]
        self.noise_constants = [member.inputs.get()]
        if functions.prepare_diffusion:
            constants = self.algebra.call(functions.prepare_diffusion, member.inputs.get(), modes)
            self.noise_constants = [constants]
        self.draws: Draws | None = None  # those of the step that is being taken

    def of_base(self) -> Equations:
        other = copy.copy(self)
        other.functions = self.functions.base
        return other

    def with_rhs(
        self, rhs: Function, inputs: Vector, modes: Vector, window: tuple[Value, Value] | None
    ) -> Equations:
        """For a right side of ``([t], y, p, modes)`` whose work is not split, and no mass."""
        t, y, constants = ir.params(sizes := (*rhs.sizes[:2], sum(rhs.sizes[2:])))
        joined = Function.of(sizes, rhs.inline([t, y, constants, constants[rhs.sizes[2] :]]))
        other, algebra = copy.copy(self), self.algebra
        other.functions, other.window = self.functions.with_rhs(joined, None), window
        both = [*algebra.unpack(inputs), *algebra.unpack(modes)] if algebra.size(modes) else None
        other.constants = [algebra.pack(both) if both else inputs]
        return other

    def call(
        self, function: Function | ir.External, *args: Vector, uses: int | None = None
    ) -> Vector:
        return self.algebra.call(function, *args, inline=self.functions.inline(function, uses))

    def evaluate(
        self, function: Function | ir.External, *args: Vector, uses: int | None = None
    ) -> Vector:
        """Call the right side, or another function of ``([t], y, ...)``, with its shortcuts."""
        quick = self.functions.quick(function) if isinstance(function, Function) else function
        return self.call(quick, *args, uses=uses)

    def within(self, t: Value) -> Value:
        return ir.minimum(ir.maximum(t, self.window[0]), self.window[1]) if self.window else t

    def arguments(self, t: Value, y: Vector) -> list[Vector]:
        return [self.algebra.pack([self.within(t)]), y, *self.constants]

    def slope(self, t: Value, y: Vector) -> Vector:
        slope = self.evaluate(self.functions.rhs, *self.arguments(t, y))
        return (
            self.call(self.functions.inverse_mass, slope) if self.functions.inverse_mass else slope
        )

    def diffusion(self, t: Value, y: Vector) -> Vector:
        assert self.functions.diffusion
        return self.call(self.functions.diffusion, *self.arguments(t, y)[:2], *self.noise_constants)

    def push(self, diffusion: Vector, sources: Vector) -> Vector:
        assert self.functions.push
        if is_plain_diagonal(self.member.model):
            return self.algebra.map(operator.mul, diffusion, sources)
        return self.call(self.functions.push, diffusion, sources)

    def normals(self) -> list[Vector]:
        assert self.draws
        return self.draws.increments

    def longest_step(self) -> Value:
        """``max_step``, or less if the stages would sample a period of the forcing too thinly."""
        longest, functions = self.member.recipe.setting("max_step"), self.functions
        if not functions.period:
            return longest
        period = self.algebra.element(self.call(functions.period, *self.constants, uses=1), 0)
        return ir.minimum(period * (functions.stages / 100), longest)

    def crosses_pole(self, y0: Vector, y1: Vector) -> Value:
        if not self.functions.crosses_pole:
            return ir.const(False, ir.BOOL)
        args = y0, y1, self.member.atol.get(), *self.constants
        return self.algebra.element(self.call(self.functions.crosses_pole, *args, uses=1), 0) > 0

    def leaps(self, y0: Vector, y1: Vector, size: Value) -> Value:
        """Whether a step of that size from now passes over a steep sigmoid."""
        if not self.functions.leaps:
            return ir.const(False, ir.BOOL)
        t = self.member.now()
        args = *self.arguments(t, y0)[:2], *self.arguments(t + self.member.direction() * size, y1)
        return self.algebra.element(self.call(self.functions.leaps, *args, uses=1), 0) > 0

    def carry(self) -> Vector | None:
        return self.member.carry.get() if self.member.recipe.compensated else None

    def times_mass(self, vector: Vector) -> Vector:
        mass = self.functions.mass
        return vector if mass is None else self.call(multiplier(mass.matrix), vector)

    def plus_mass_times(self, base: Vector, scale: Value, vector: Vector) -> Vector:
        return self.algebra.combine([1], [self.times_mass(vector)], scale, base=base)

    def linearize(
        self, t: Value, y: Vector, slope: Vector, h: Value, shift: Value
    ) -> Linearization:
        if self.functions.n_base < self.functions.rhs.n_results:
            return TangentMatrix(self, t, y, slope, h, shift)
        kinds: dict[type, type] = {SparseLU: SparseMatrix, Band: BandMatrix}
        kind = kinds.get(type(self.functions.derivatives.plan), DenseMatrix)
        return kind(self, t, y, slope, h, shift)

    def size_of(self, change: Vector, y: Vector) -> Value:
        def ratio(change: Value, y: Value, atol: Value) -> Value:
            return abs(change) * rough.reciprocal(atol + self.rtol * abs(y))

        return self.algebra.fold("add", ratio, change, y, self.member.atol.get())

    def newton_goal(self) -> NewtonGoal:
        noise = 4 * self.epsilon * self.member.model.n_states / self.rtol
        if self.adaptive:
            return NewtonGoal(0.03, ir.maximum(noise, 1e-6), 8)
        # A fixed step has no second try, and no error to hide in.
        return NewtonGoal(1e-8, noise, 50)
