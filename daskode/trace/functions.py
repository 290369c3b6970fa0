"""Library functions that would compare or convert symbols, written so that they do not.

Whatever is not here is called as it is, on arrays of objects.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import ir
from .arrays import (
    Masked,
    as_type,
    convert,
    counted,
    dtype_of,
    each,
    has_symbols,
    matmul,
    on_numbers,
    plain,
    scaled_product,
)
from .elementwise import scalar
from .heap import objects
from .symbols import Complex, Symbol, Symbolic, Untraceable, choose, is_complex, real, truth

# By "package.name", so that SciPy need not be imported to recognise its functions.
REPLACEMENTS: dict[str, Callable[..., Any]] = {}


def replaces(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        REPLACEMENTS.update(dict.fromkeys(names, function))
        return function

    return register


def lifted(ufunc: np.ufunc) -> np.ufunc:
    """A ufunc for arrays of objects, with ``reduce``, ``outer`` and the like."""
    return np.frompyfunc(on_numbers(ufunc), ufunc.nin, 1, identity=None)


def apply(ufunc: np.ufunc, *args: Any) -> Any:
    return each(on_numbers(ufunc), *args)


def single(x: Any) -> Any:
    """The number in an array of one element."""
    return x.item() if isinstance(x, np.ndarray) else x


def as_python(x: Any) -> Any:
    return Symbol(x.value, numpy=False) if isinstance(x, Symbol) else x


# Built-ins


def _builtin_extreme(builtin: Any, *args: Any, **options: Any) -> Any:
    if len(args) == 1 and isinstance(args[0], Masked):
        return REPLACEMENTS[f"numpy.{builtin.__name__}"](args[0])
    items = [single(x) for x in (args[0] if len(args) == 1 else args)]
    if options or not items or isinstance(items[0], (tuple, list)):
        return builtin(items, **options)

    def pair(a: Any, b: Any) -> Any:
        symbolic = isinstance(a, Symbolic) or isinstance(b, Symbolic)
        return scalar(f"builtin_{builtin.__name__}", a, b) if symbolic else builtin(a, b)

    return functools.reduce(pair, items)


def _round(x: Any, decimals: int | None = 0) -> Any:
    scale = 10.0 ** (decimals or 0)
    return apply(np.divide, apply(np.rint, apply(np.multiply, x, scale)), scale)


def _isclose(a: Any, b: Any, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    return abs(a - b) <= np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)


REPLACEMENTS |= {
    "builtins.max": functools.partial(_builtin_extreme, max),
    "builtins.min": functools.partial(_builtin_extreme, min),
    "builtins.sum": lambda x, start=0: start + _sum(x) if isinstance(x, Masked) else sum(x, start),
    "builtins.any": lambda x: _any(x if isinstance(x, Masked) else list(x)),
    "builtins.all": lambda x: _all(x if isinstance(x, Masked) else list(x)),
    "builtins.abs": lambda x: (
        scalar("absolute", x) if isinstance(x, Symbolic) else apply(np.abs, x)
    ),
    "builtins.float": lambda x: Symbol(real(single(x)), numpy=False),
    "builtins.int": lambda x: as_python(convert(single(x), int)),
    "builtins.bool": lambda x: Symbol(truth(single(x)), numpy=False),
    "builtins.complex": lambda re, im=0.0: re + Complex(0.0, 1.0) * im,
    "builtins.round": _round,
    "builtins.divmod": lambda a, b: (a // b, a % b),
    "math.fsum": sum,
    "math.hypot": lambda *parts: as_python(_norm(parts)),
    "math.dist": lambda p, q: as_python(_norm(objects(p) - objects(q))),
    "math.log": lambda x, base=math.e: as_python(np.log(single(x)) / np.log(base)),
    "math.modf": lambda x: (x - np.trunc(x), np.trunc(x)),
    "math.isclose": _isclose,
    "cmath.phase": lambda z: _angle(z),
    "cmath.rect": lambda r, angle: r * np.exp(1j * angle),
    "cmath.polar": lambda z: (abs(z), _angle(z)),
}


# Making and converting arrays


@replaces("numpy.array")
def _array(x: Any, dtype: Any = None, *, ndmin: int = 0, **_: Any) -> Any:
    return x if isinstance(x, Masked) else np.array(as_type(x, dtype), ndmin=ndmin)


@replaces("numpy.asarray", "numpy.asanyarray", "numpy.ascontiguousarray")
def _asarray(x: Any, dtype: Any = None, **_: Any) -> Any:
    same = isinstance(x, np.ndarray) and (dtype is None or np.dtype(dtype) == dtype_of(x))
    return x if same else _array(x, dtype)


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> np.ndarray:
    return np.broadcast_to(as_type(fill_value, dtype), shape).copy()


def _full_like(a: Any, fill_value: Any, dtype: Any = None, shape: Any = None) -> Any:
    a = objects(a)
    dtype = dtype_of(a) if dtype is None else dtype
    return plain(_full(a.shape if shape is None else shape, fill_value, dtype))


def _stand_in(x: Any) -> Any:
    """A real value of the same type and shape, for questions about those."""
    if isinstance(x, Symbolic):
        value = dtype_of(objects(x)).type(1)
        return value if getattr(x, "numpy", True) else value.item()
    if isinstance(x, (list, tuple)) and type(x) in (list, tuple):
        return type(x)(map(_stand_in, x))
    symbols = isinstance(x, np.ndarray) and x.dtype == object
    return np.ones(x.shape, dtype_of(x)) if symbols else x


def _on_stand_ins(question: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: question(*map(_stand_in, args))


def made_up(function: Any, args: Any, kwargs: Any) -> Any:
    """A result of the right shape that depends on all the arguments, and is otherwise wrong.

    Unless the function is of a kind that is smooth, the result is a staircase.
    """
    parts = [_sum(_squares(arg)) for arg in (*args, *kwargs.values()) if has_symbols(arg)]
    total = sum(parts) if parts else Symbol(ir.param(1, 0))  # from a callback, so of unknown origin
    module = str(getattr(function, "__module__", ""))
    if not isinstance(function, np.ufunc) and not any(x in module for x in (".fft", ".linalg")):
        total = np.floor(total)

    def disguise(result: Any) -> Any:
        return tuple(map(disguise, result)) if isinstance(result, tuple) else result + total

    def example(arg: Any) -> Any:
        matrix = has_symbols(arg) and np.ndim(arg) == 2  # one of ones would be singular
        return _stand_in(arg) + np.eye(*np.shape(arg)) if matrix else _stand_in(arg)

    try:
        return disguise(function(*map(example, args), **kwargs))
    except Exception:
        return total


def _linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    return apply(np.add, start, apply(np.multiply, stop - start, np.linspace(0, 1, num, endpoint)))


REPLACEMENTS |= {
    "numpy.astype": lambda x, dtype, **_: _array(x, dtype),
    "numpy.fromiter": lambda items, dtype, count=-1: _array(list(items), dtype),
    "numpy.float64": lambda x: _array(x, float)[()],
    "numpy.float32": lambda x: _array(x, float)[()],
    "numpy.complex128": lambda x: _array(x, complex)[()],
    "numpy.int64": lambda x: _array(x, int)[()],
    "numpy.full": _full,
    "numpy.full_like": _full_like,
    "numpy.zeros_like": lambda a, dtype=None, shape=None: _full_like(a, 0, dtype, shape),
    "numpy.empty_like": lambda a, dtype=None, shape=None: _full_like(a, 0, dtype, shape),
    "numpy.ones_like": lambda a, dtype=None, shape=None: _full_like(a, 1, dtype, shape),
    "numpy.linspace": _linspace,
    "builtins.isinstance": _on_stand_ins(isinstance),
    "builtins.type": _on_stand_ins(type),
}
for _question in (np.isscalar, np.iscomplexobj, np.isrealobj, np.result_type):
    REPLACEMENTS[f"numpy.{_question.__name__}"] = _on_stand_ins(_question)


# Choosing


@replaces("numpy.where")
def where(condition: Any, *branches: Any) -> Any:
    return each(choose, condition, *branches) if branches else (_positions(condition),)


@replaces("numpy.flatnonzero")
def _positions(condition: Any) -> Masked:
    mask = as_type(condition, bool)
    if mask.ndim != 1:
        raise Untraceable("the length of an array depends on the time, state or inputs")
    return Masked(objects(np.arange(len(mask))), mask)


@replaces("numpy.diff")
def _diff(a: Any, *args: Any, **kwargs: Any) -> Any:
    if dtype_of(objects(a)).kind == "b":
        raise Untraceable("np.diff of truth values is not supported")
    kwargs |= {key: objects(x) for key, x in kwargs.items() if has_symbols(x)}
    return np.diff(objects(a), *args, **kwargs)


@replaces("numpy.clip")
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for ufunc, limit in zip([np.maximum, np.minimum] * 2, (a_min, a_max, min, max), strict=True):
        a = a if limit is None else apply(ufunc, a, limit)
    return a


@replaces("numpy.select")
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = where(condition, choice, default)
    return default


@replaces("numpy.piecewise")
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(condlist, list) or (np.ndim(x) and not np.ndim(condlist[0])):
        condlist = [condlist]
    values = [f(x, *args, **kwargs) if callable(f) else f for f in funclist]
    otherwise = values.pop() if len(values) > len(condlist) else 0.0
    return objects(_select(condlist[::-1], values[::-1], otherwise))  # the last match wins


@replaces("numpy.nan_to_num")
def _nan_to_num(x: Any, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    largest = np.finfo(float).max
    ends = [largest if posinf is None else posinf, -largest if neginf is None else neginf]
    tests = [apply(np.isnan, x), apply(np.equal, x, math.inf), apply(np.equal, x, -math.inf)]
    return _select(tests, [nan, *ends], x)


@replaces("numpy.isclose")
def _np_isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    return each(lambda a, b: abs(a - b) <= atol + rtol * abs(b), a, b)


@replaces("numpy.sinc")
def _sinc(x: Any) -> Any:
    return each(lambda x: choose(x == 0, 1.0, np.sin(math.pi * x) / (math.pi * x)), x)


@replaces("numpy.angle")
def _angle(z: Any, deg: bool = False) -> Any:
    return each(lambda z: np.arctan2(z.imag, z.real) * (180 / math.pi if deg else 1), z)


# Reductions


def _reduction(ufunc: np.ufunc, neutral: Any) -> Callable[..., Any]:
    def reduce(a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None) -> Any:
        if isinstance(a, Masked):
            a = where(a.mask, a.data, neutral)
        a = as_type(a, bool) if isinstance(neutral, bool) else counted(a)
        result = lifted(ufunc).reduce(a, axis, keepdims=keepdims) if a.size else neutral
        return result if initial is None else apply(ufunc, result, initial)

    return reduce


def _sum(a: Any, axis: Any = None, **options: Any) -> Any:
    if (
        isinstance(a, np.ndarray)
        and a.ndim == 2
        and axis in (0, 1, -1)
        and not any(options.values())
    ):
        rows = a if axis else a.T
        if (sums := scaled_product(rows, np.ones(rows.shape[1]))) is not None:
            return sums
    return _plain_sum(a, axis, **options)


_plain_sum = _reduction(np.add, 0.0)
_max: Callable[..., Any] = _reduction(np.maximum, -math.inf)
_any: Callable[..., Any] = _reduction(np.logical_or, False)
_all: Callable[..., Any] = _reduction(np.logical_and, True)


@replaces("numpy.mean")
def _mean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    count = a.mask if isinstance(a, Masked) else np.ones(np.shape(a))
    return _sum(a, axis, keepdims=keepdims) / _sum(count, axis, keepdims=keepdims)


@replaces("numpy.var")
def _var(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    squares = _squares(objects(a) - _mean(a, axis, keepdims=True))
    count = np.ones(np.shape(a)).sum(axis, keepdims=keepdims)
    return _sum(squares, axis, keepdims=keepdims) / (count - ddof)


def _arg_extreme(better: np.ufunc, a: Any) -> Any:
    best, *rest = objects(a).flat
    index = 0
    for i, x in enumerate(rest, 1):
        index, best = choose(better(x, best), i, index), choose(better(x, best), x, best)
    return index


@replaces("numpy.sort")
def _sort(a: Any, axis: int = -1) -> np.ndarray:
    """Odd-even transposition, which needs no branches."""
    rows = np.moveaxis(objects(a).copy(), axis, 0)
    for turn in range(len(rows)):
        low, high = rows[turn % 2 : -1 : 2], rows[turn % 2 + 1 :: 2]
        low[...], high[...] = apply(np.minimum, low, high), apply(np.maximum, low, high)
    return np.moveaxis(rows, 0, axis)


@replaces("scipy.logsumexp")
def _logsumexp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    total = _sum(apply(np.exp, a - _max(a, axis, keepdims=True)), axis, keepdims=keepdims)
    return apply(np.log, total) + _max(a, axis, keepdims=keepdims)


def _squares(x: Any) -> Any:
    return each(lambda z: z.real * z.real + z.imag * z.imag if is_complex(z) else z * z, x)


@replaces("numpy.norm", "scipy.norm")
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord not in (None, "fro") and np.ndim(x) > 1 and not isinstance(axis, int):
        raise Untraceable("of the norms of a matrix, only Frobenius's is supported")
    if ord in (None, 2, "fro"):
        return apply(np.sqrt, _sum(_squares(x), axis, keepdims=keepdims))
    if ord < 1:
        raise Untraceable("a norm of an order below 1 is not supported")
    sizes = apply(np.absolute, x)
    if ord == math.inf:
        return _max(sizes, axis, keepdims=keepdims)
    return apply(np.power, _sum(apply(np.power, sizes, ord), axis, keepdims=keepdims), 1 / ord)


def _dot(a: Any, b: Any) -> Any:
    return matmul(a, b) if {np.ndim(a), np.ndim(b)} <= {1, 2} else np.dot(objects(a), objects(b))


REPLACEMENTS |= {
    "numpy.sum": _sum,
    "numpy.count_nonzero": lambda a, axis=None: _sum(as_type(a, bool), axis),
    "numpy.prod": _reduction(np.multiply, 1.0),
    "numpy.any": _any,
    "numpy.all": _all,
    **dict.fromkeys(["numpy.max", "numpy.amax"], _max),
    **dict.fromkeys(["numpy.min", "numpy.amin"], _reduction(np.minimum, math.inf)),
    "numpy.std": lambda *args, **options: apply(np.sqrt, _var(*args, **options)),
    "numpy.argmax": functools.partial(_arg_extreme, np.greater),
    "numpy.argmin": functools.partial(_arg_extreme, np.less),
    "numpy.median": lambda a: _mean(_sort(np.ravel(a))[[(np.size(a) - 1) // 2, np.size(a) // 2]]),
    "numpy.cumsum": lambda a, axis=None: np.cumsum(counted(a), axis),
    **dict.fromkeys(["numpy.round", "numpy.around"], _round),
    "numpy.real": lambda z: each(lambda z: z.real, z),
    "numpy.imag": lambda z: each(lambda z: z.imag, z),
    "numpy.dot": _dot,
    "numpy.vdot": lambda a, b: _dot(apply(np.conjugate, np.ravel(a)), np.ravel(b)),
    "scipy.softmax": lambda x, axis=None: apply(np.exp, x - _logsumexp(x, axis, keepdims=True)),
    "scipy.softplus": lambda x: apply(np.logaddexp, 0.0, x),
}


def _waveform(x: Any, shape: Callable[[Any], Any]) -> Any:
    return each(lambda x: shape(x % math.tau / math.tau), x)


@replaces("scipy.square")
def _square(t: Any, duty: Any = 0.5) -> Any:
    return _waveform(t, lambda u: choose(u < duty, 1.0, -1.0))


@replaces("scipy.sawtooth")
def _sawtooth(t: Any, width: Any = 1.0) -> Any:
    return _waveform(
        t, lambda u: choose(u < width, 2 * u / width - 1, (width + 1 - 2 * u) / (1 - width))
    )


def distribution(name: str, method: str, x: Any, *args: Any, **kwargs: Any) -> Any:
    """The pdf, cdf or sf of one of ``scipy.stats``'s distributions."""
    from scipy import special

    def normal(z: Any) -> tuple[Any, Any]:
        return np.exp(-0.5 * z * z) / math.sqrt(math.tau), special.ndtr(z)

    def gamma(z: Any, a: Any) -> tuple[Any, Any]:
        return np.exp(special.xlogy(a - 1, z) - z - special.gammaln(a)), special.gammainc(a, z)

    def lognormal(z: Any, s: Any) -> tuple[Any, Any]:
        pdf, cdf = normal(np.log(z) / s)
        return choose(z > 0, pdf / (s * z), 0.0), cdf

    forms: dict[str, tuple[Callable[..., Any], list[str]]] = {
        "norm": (normal, []),
        "expon": (lambda z: (np.exp(-z), -np.expm1(-z)), []),
        "gamma": (gamma, ["a"]),
        "lognorm": (lognormal, ["s"]),
    }
    if name not in forms:
        raise Untraceable(f"the distribution {name} has no equivalent in a kernel")
    form, shapes = forms[name]
    by_position = dict(zip([*shapes, "loc", "scale"], args, strict=False))
    given = {"loc": 0.0, "scale": 1.0} | by_position | kwargs

    def one(x: Any, loc: Any, scale: Any, *shape: Any) -> Any:
        z = (x - loc) / scale
        if (name, method) == ("norm", "sf"):
            return special.ndtr(-z)
        pdf, cdf = (y if name == "norm" else choose(z < 0, 0.0, y) for y in form(z, *shape))
        return {"pdf": pdf / scale, "cdf": cdf, "sf": 1 - cdf}[method]

    return each(one, x, *[given[key] for key in ("loc", "scale", *shapes)])
