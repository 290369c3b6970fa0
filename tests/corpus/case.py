"""The description of one model, and ways to change its constants as plain Python would."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    """An initial value problem with one input to sweep.

    `params` is a dict of keywords or a tuple of SciPy's `args`. `input` is a sweep input's name
    and `values` three values for it. Where the input is neither an initial value nor (part of) an
    argument, `apply(value)` is a context manager inside which `fun` sees that value.

    `breaks` lists the times at which the right side jumps or has a corner. It may be a function
    of the swept value, which it also receives as `None` for the model as written.
    """

    name: str
    fun: Callable
    t_span: tuple
    y0: Mapping | Sequence
    params: dict | tuple | None = None
    tfirst: bool | None = None
    input: str | None = None
    values: tuple = ()
    apply: Callable | None = None
    breaks: tuple | Callable = ()

    def __repr__(self):
        return f"Case({self.name!r})"


def set_item(container, key):
    """An `apply` for an array element, a dict entry or, given `globals()`, a global."""

    @contextmanager
    def apply(value):
        old = container[key]
        container[key] = value
        try:
            yield
        finally:
            container[key] = old

    return apply


def set_attribute(owner, name):
    """An `apply` for an attribute held by `owner` itself."""
    return set_item(vars(owner), name)


def set_cell(function, name):
    """An `apply` for a variable that `function` closes over."""
    cell = function.__closure__[function.__code__.co_freevars.index(name)]

    @contextmanager
    def apply(value):
        old = cell.cell_contents
        cell.cell_contents = value
        try:
            yield
        finally:
            cell.cell_contents = old

    return apply


def swept(default, times):
    """`breaks` that are `times(value)`, with `default` as the value when nothing is swept."""
    return lambda value: tuple(times(default if value is None else value))
