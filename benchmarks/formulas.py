"""A model as text, one formula a derivative, from which each peer makes its own input."""

import functools

import numpy as np

TABLES = {}
FUNCTIONS = ("exp", "sin", "cos", "tanh", "sqrt")


def _binary(symbol):
    def forward(a, b):
        if isinstance(b, np.ndarray):
            return NotImplemented
        return Formula(f"({a} {symbol} {_text(b)})")

    def reflected(b, a):
        if a == 0 and symbol in "+-":
            return b if symbol == "+" else -b
        return Formula(f"({_text(a)} {symbol} {b})")

    return forward, reflected


def _text(value):
    return str(value) if isinstance(value, Formula) else repr(float(value))


class Formula:
    """Arithmetic that writes itself down. The peers' compilers merge what is repeated."""

    def __init__(self, text):
        self.text = text

    def __str__(self):
        return self.text

    __add__, __radd__ = _binary("+")
    __sub__, __rsub__ = _binary("-")
    __mul__, __rmul__ = _binary("*")
    __truediv__, __rtruediv__ = _binary("/")

    def __neg__(self):
        return Formula(f"(-{self})")

    def __pow__(self, exponent):
        return Formula(f"({self} ** {exponent})")

    def __abs__(self):
        return Formula(f"abs({self})")

    def __array_function__(self, function, types, args, kwargs):
        """`np.interp` on evenly spaced knots, as a hand-written peer would do it."""
        assert function is np.interp
        x, knots, values = args
        TABLES[name := f"table{id(values)}"] = values
        per_cell = float((len(knots) - 1) / (knots[-1] - knots[0]))
        return Formula(f"look_up({name}, ({x} - {float(knots[0])!r}) * {per_cell!r})")


for _name in FUNCTIONS:  # NumPy's functions look for these on objects.
    setattr(Formula, _name, lambda x, name=_name: Formula(f"{name}({x})"))


def functions_of(module):
    return {name: getattr(module, name) for name in FUNCTIONS}


@functools.cache
def formulas(model, fun=None):
    """Python expressions in `t`, `p`, `y0`, `y1`, ..., math functions, `look_up` and `TABLES`."""
    y = np.array([Formula(f"y{i}") for i in range(len(model.y0))])
    return [_text(slope) for slope in (fun or model.fun)(Formula("t"), y, Formula("p"))]


def define(lines, name, namespace):
    """The function `name` that the source `lines` define."""
    namespace = dict(namespace)
    exec("\n".join(lines), namespace)
    return namespace[name]


def scalar_function(model, math):
    """`f(t, p, y0, y1, ...) -> tuple`, with the functions from the module `math`."""
    states = ", ".join(f"y{i}" for i in range(len(model.y0)))
    lines = [f"def f(t, p, {states}):", f"    return {', '.join(formulas(model))},"]
    return define(lines, "f", functions_of(math))


def in_place_function(model):
    """`f(t, y, dy, data)` for Numba, which fills `dy`. `data[0]` is the parameter."""
    lines = ["def f(t, y, dy, data):", "    p = data[0]"]
    lines += [f"    y{i} = y[{i}]" for i in range(len(model.y0))]
    lines += [f"    dy[{i}] = {slope}" for i, slope in enumerate(formulas(model))]
    return define(lines, "f", functions_of(np))
