"""The vector math functions: errors in ulps, special values, and what stays on the fast path."""

import itertools

import mpmath
import numpy as np
import pytest

from daskode import ir
from daskode.codegen import vector_math

from .kernels import evaluate, run_on_cpu

pytestmark = pytest.mark.parametrize("real", [ir.F32, ir.F64])

ULPS = dict.fromkeys(vector_math.EXPANSIONS, 4) | {"exp": 1.5, "log": 2, "sin": 2, "cos": 2}
BINARY = ["atan2", "pow"]
UNARY = sorted(set(ULPS) - set(BINARY))
LONG_DOUBLE = np.finfo(np.longdouble).nmant > 60
COUNT = 10_000 if LONG_DOUBLE else 200  # mpmath is slow


@pytest.fixture(autouse=True)
def ignore_floating_point_errors():
    with np.errstate(all="ignore"):
        yield


def compute(op, args, real, run=run_on_cpu):
    return evaluate(lambda *values: [ir.apply(op, *values)], args, real, run)[0]


def errors(op, args, found):
    """In ulps. Zero or infinite where the true result rounds to zero, infinity or NaN."""
    args = [np.array(arg, found.dtype) for arg in np.broadcast_arrays(*args)]
    wide = np.float64 if found.dtype == np.float32 else np.longdouble
    # With arrays for exponents, NumPy takes no short cuts that depart from C99.
    exact = getattr(np, op)(*[arg.astype(wide) for arg in args])
    rounded, difference = exact.astype(found.dtype), abs(found - exact)
    if found.dtype == np.float64 and not LONG_DOUBLE:
        function = getattr(mpmath, "power" if op == "pow" else op)
        ordinary = np.isfinite([*args, rounded]).all(0) & np.all([*args, rounded], 0)
        with mpmath.workprec(100):
            for i in np.flatnonzero(ordinary):
                difference[i] = abs(function(*[float(arg[i]) for arg in args]) - float(found[i]))
    ulps = difference / np.spacing(np.nextafter(abs(rounded), 0))
    same = (found == rounded) & (np.signbit(found) == np.signbit(rounded))
    same |= np.isnan(found) & np.isnan(rounded)
    special = ~np.isfinite(rounded) | (exact == 0) | (found == 0) & (rounded == 0)
    return np.where(special, np.where(same, 0, np.inf), ulps)


def check(op, args, found):
    ulps = errors(op, args, found)
    worst = np.argmax(ulps)  # the first NaN, if there is one
    where = [arg[worst] for arg in np.broadcast_arrays(*args)]
    assert ulps[worst] <= ULPS[op], f"{op}{where} gave {found[worst]}"


def special_values(real):
    info = np.finfo(real)
    sizes = [0, info.smallest_subnormal, info.tiny / 2, info.tiny, 1e-20, 0.5, 1 - info.epsneg, 1]
    sizes += [1 + info.eps, 1.5, 2, 3, 1000, 1 / info.eps + 1, 2 / info.eps, 1e30, info.max]
    sizes = np.array([*sizes, np.inf, np.nan], real)
    return np.concatenate([sizes, -sizes])


def any_floats(rng, real):
    """Random bits, so every exponent is as likely as any other."""
    return np.frombuffer(rng.bytes(COUNT * np.dtype(real).itemsize), real)


def near(rng, centres, real):
    """Numbers at every small relative distance from some of ``centres``."""
    distance = rng.uniform(-1, 1, COUNT) * float(np.finfo(real).eps) ** rng.random(COUNT)
    return rng.choice(centres, COUNT) * (1 + distance)


def unary_arguments(rng, real):
    info = np.finfo(real)
    edges = np.log([float(info.max), float(info.tiny), float(info.smallest_subnormal)])
    quarter_turns = np.rint(2 ** rng.uniform(0, info.nmant, COUNT)).astype(np.longdouble)
    sizes = [
        *(rng.uniform(0, top, COUNT) for top in (1, 4, 50, 1 - edges[2])),
        2 ** rng.uniform(-70, 70, COUNT),
        near(rng, [*edges, edges[0] + np.log(2)], real),
        near(rng, [1, 0.5**0.5, 2**0.5, 1 - 0.5**0.5, 2**0.5 - 1, np.log(2) / 2, np.pi / 4], real),
        quarter_turns * np.arccos(np.longdouble(0)),
        info.tiny * rng.random(COUNT),
        any_floats(rng, real),
    ]
    x = np.concatenate(sizes).astype(real)
    return np.concatenate([np.where(rng.random(x.size) < 0.5, x, -x), special_values(real)])


def exponents(rng, x, real):
    """Exponents that take powers of ``x`` from underflow to overflow."""
    span = 1 - np.log(float(np.finfo(real).smallest_subnormal))
    return rng.uniform(-span, span, COUNT) / np.log(abs(x))


def binary_arguments(rng, real):
    bases = [rng.uniform(0.5, 2, COUNT), near(rng, [1, 0.5**0.5, 2**0.5], real)]
    pairs = [(x, exponents(rng, x, real)) for x in (*bases, abs(any_floats(rng, real)))]
    pairs += [
        rng.uniform(-10, 10, (2, COUNT)),
        (rng.uniform(-10, 10, COUNT), rng.integers(-40, 40, COUNT)),
        (near(rng, [-1, 1], real), near(rng, [-1, 1], real)),
        (any_floats(rng, real), any_floats(rng, real)),
        np.transpose(list(itertools.product(special_values(real), repeat=2))),
    ]
    return np.concatenate(pairs, axis=1).astype(real)


def arguments(op, real, seed=0):
    rng = np.random.default_rng(seed)
    return binary_arguments(rng, real) if op in BINARY else unary_arguments(rng, real)[None]


@pytest.mark.parametrize("op", UNARY + BINARY)
def test_accuracy_and_special_values(op, real):
    args = arguments(op, real)
    check(op, args, compute(op, args, real))


def test_constant_exponents(real):
    powers = [-4, -3.7, -2, -1.5, -1, -0.5, 0, 1 / 3, 0.5, 1, 1.5, 2, 2.5, 3, 4, 7, 40.5]
    powers += [np.inf, np.nan]
    x = unary_arguments(np.random.default_rng(1), real)
    x = np.concatenate([x[::10], special_values(real)])
    results = evaluate(lambda x: [ir.apply("pow", x, y) for y in powers], [x], real)
    for y, found in zip(powers, results, strict=True):
        check("pow", [x, y], found)


@pytest.mark.parametrize("base", [-np.inf, -2, -1, -0.0, 0, 1, 1.4, 10, np.nan])
def test_constant_bases(base, real):
    y = exponents(np.random.default_rng(2), base, real)
    y = np.concatenate([y, np.rint(y), special_values(real)]).astype(real)
    check("pow", [base, y], evaluate(lambda y: [ir.apply("pow", base, y)], [y], real)[0])


def test_uniform_arguments(real):
    def build(x):
        y = ir.load("tables", real, 0)
        return [ir.apply("pow", x, y), ir.apply("pow", y, x), ir.apply("sin", y)]

    x = special_values(real)
    for y in (2.7, 1e20):
        results = evaluate(build, [x], real, tables=[y])
        check("pow", [x, y], results[0])
        check("pow", [y, x], results[1])
        check("sin", [np.full_like(x, y)], results[2])


@pytest.mark.parametrize("op", ["log", "sin", "pow"])
def test_result_ignores_neighbours_and_width(op, real):
    args = arguments(op, real)
    order = np.random.default_rng(3).permutation(args.shape[1])
    shuffled = compute(op, args[:, order], real, lambda *inputs: run_on_cpu(*inputs, lanes=4))
    np.testing.assert_array_equal(shuffled, compute(op, args, real)[order])


def test_common_arguments_stay_on_the_fast_path(real, monkeypatch):
    def build(x, y):
        for op, expansion in vector_math.EXPANSIONS.items():
            expansion(*[x, y][: 1 + (op in BINARY)])
        return [rare.cast(real) for rare in conditions]

    conditions = []
    monkeypatch.setattr(vector_math, "unless_rare", lambda rare, *_: conditions.append(rare))
    common = [0, -0.0, np.nan, -np.nan, 1, 2.5, -3, 1e-30, -1e5]
    assert not evaluate(build, np.transpose(list(itertools.product(common, repeat=2))), real).any()
    assert conditions


def test_sine_and_cosine_share_their_work(real):
    x = ir.load("args", real, 0)
    sine, cosine = vector_math.sin(x), vector_math.cos(x)
    assert len(ir.ordered([sine, cosine])) <= len(ir.ordered([sine])) + 10
