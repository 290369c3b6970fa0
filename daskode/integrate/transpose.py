"""The adjoint of a step, from the same code that takes it.

A method is given a ``Recorder`` in place of its equations and its algebra. All that it does with
vectors is linear, but for calling the model and solving with its Jacobian, so each operation can be
run backwards.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from .. import ir
from ..algebra import Vector
from ..algebra.dense_lu import DenseLU
from ..ir import Function, Operand, Value
from ..ir.derivative import adjoints, gradients
from .equations import Equations
from .linear import BandMatrix, SparseMatrix


def pullback(function: Function, columns: Sequence[int]) -> Function:
    """``(its arguments, weights, totals)`` gives the derivatives of its results' weighted sum.

    Those are by the state, and then by some elements of its third argument. The latter are added
    to those in the same places of ``totals``.
    """
    n = function.sizes[1]
    sizes = *function.sizes, function.n_results, n + len(columns)
    _, y, inputs, *_, weights, totals = ir.params(sizes)
    rows = adjoints(function.graph(), weights, [*y, *(inputs[i] for i in columns)])
    return Function.of(sizes, [*rows[:n], *map(operator.add, totals[n:], rows[n:])])


class Node:
    """A vector, which is computed when it is first needed, and the terms of its adjoint."""

    def __init__(self, compute: Callable[[], Vector], backward: Callable[[Vector], None] | None):
        self.compute, self.backward = compute, backward
        self.terms: list[tuple[Operand, Vector]] = []

    @cached_property
    def value(self) -> Vector:
        return self.compute()


class Recorder:
    """After the state's rows, ``totals`` has the derivatives by the inputs so far."""

    adaptive, sound = False, ir.const(True, ir.BOOL)

    def __init__(self, equations: Equations, columns: Sequence[int]):
        self.equations, self.inner, self.algebra = equations, equations.algebra, self
        self.lazy = self
        self.columns, self.n = columns, equations.functions.rhs.n_results
        self.nodes: list[Node] = []
        self.pullbacks: dict[Function, Function] = {}

    def node(self, compute: Callable[[], Vector], backward: Any = None) -> Node:
        self.nodes.append(Node(compute, backward))
        return self.nodes[-1]

    def adjoint(self, node: Node) -> Vector:
        def element(i: Value) -> Value:
            first, *rest = (weight * self.inner.element(vector, i) for weight, vector in node.terms)
            return sum(rest, first)

        return self.inner.generate(self.n, element)

    def run_backwards(self, totals: Vector) -> None:
        self.totals = totals
        for node in reversed(self.nodes):
            if node.terms and node.backward:
                node.backward(self.adjoint(node))

    # As an algebra

    def _linear(self, compute: Callable[[], Vector], parts: Sequence[tuple[Operand, Node]]) -> Node:
        def backward(adjoint: Vector) -> None:
            for weight, node in parts:
                node.terms.append((weight, adjoint))

        return self.node(compute, backward)

    def _weights(self, operation: Callable[..., Value], count: int) -> list[Value]:
        (*_, args), one = (
            ir.params([0] * 9 + [count], self.inner.real),
            ir.const(1, self.inner.real),
        )
        (row,) = gradients([operation(*args)], {x: {i: one} for i, x in enumerate(args)})
        return [row.get(i, 0 * one) for i in range(count)]

    def map(self, operation: Callable[..., Value], *nodes: Node) -> Node:
        parts = list(zip(self._weights(operation, len(nodes)), nodes, strict=True))
        return self._linear(lambda: self.inner.map(operation, *(x.value for x in nodes)), parts)

    def combine(
        self,
        weights: Sequence[float],
        nodes: Sequence[Node],
        scale: Operand = 1.0,
        finish: Callable[[Value, Value], Value] | None = None,
        base: Node | None = None,
    ) -> Node:
        used = [(w, x) for w, x in zip(weights, nodes, strict=False) if w] or [(0.0, nodes[0])]
        own, rest = self._weights(finish, 2) if finish else (1.0, 1.0)

        def compute() -> Vector:
            vectors = [x.value for _, x in used]
            return self.inner.combine(
                [w for w, _ in used], vectors, scale, finish, base and base.value
            )

        parts = [(scale * w * rest, x) for w, x in used] + ([(own, base)] if base else [])
        return self._linear(compute, parts)

    # As the equations

    def _pull(self, function: Any, t: Value, y: Node, *others: Vector) -> Vector:
        if function not in self.pullbacks:
            self.pullbacks[function] = pullback(function, self.columns)
        args = self.equations.arguments(t, y.value)
        return self.equations.evaluate(self.pullbacks[function], *args, *others, self.totals)

    def _through(self, function: Any, t: Value, y: Node, *others: Vector) -> None:
        self.totals = self._pull(function, t, y, *others)
        y.terms.append((1.0, self.totals))

    def slope(self, t: Value, y: Node) -> Node:
        equations = self.equations
        return self.node(
            lambda: equations.slope(t, y.value),
            lambda adjoint: self._through(equations.functions.rhs, t, y, adjoint),
        )

    def carry(self) -> None:
        return None

    def plus_mass_times(self, base: Node, scale: Value, node: Node) -> Node:
        return self.combine([1], [node], scale, base=base)

    def linearize(self, t: Value, y: Node, slope: Node, h: Value, shift: Value) -> Recorder:
        self.matrix: Any = self.equations.linearize(t, y.value, slope.value, h, shift)
        self.t, self.y, self.shift = t, y, shift
        return self

    # As the matrix

    def time_derivative(self) -> Node | None:
        if not (by_time := self.matrix.derivatives.by_time):
            return None
        return self.node(
            self.matrix.time_derivative, lambda x: self._through(by_time, self.t, self.y, x)
        )

    def solve(self, side: Node) -> Node:
        def backward(adjoint: Vector) -> None:
            side.terms.append((1.0, weights := self._solve_transposed(adjoint)))
            # The matrix depends on the state and the inputs too.
            self._through(self.matrix.derivatives.along, self.t, self.y, solved.value, weights)

        solved = self.node(lambda: self.matrix.solve(side.value), backward)
        return solved

    @cached_property
    def _solve_transposed(self) -> Callable[[Vector], Vector]:
        matrix, equations = self.matrix, self.equations
        if isinstance(matrix, BandMatrix):
            return lambda side: matrix.solve(side, transposed=True)
        if isinstance(matrix, SparseMatrix):
            _, b = ir.params(sizes := matrix.derivatives.solver.sizes)
            transposed = Function.of(sizes, adjoints(matrix.derivatives.solver.graph(), b, b))
            return lambda side: equations.call(transposed, matrix.factors, side)

        def column(j: Value) -> Vector:
            row = self._pull(equations.functions.rhs, self.t, self.y, unit := matrix.unit(j))
            return self.inner.map(lambda e, x: self.shift * e - x, unit, row)

        return DenseLU(self.inner, self.n, column).solve
