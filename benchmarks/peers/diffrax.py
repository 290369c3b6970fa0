"""Diffrax under `jit` and `vmap`, in batches that suit the cache."""

import os
import types

os.environ.setdefault("XLA_FLAGS", "--xla_cpu_enable_fast_math=true")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import diffrax
import jax
import jax.numpy as jnp
import lineax
import numpy as np

from .. import OUT
from ..measure import Ladder

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_compilation_cache_dir", str(OUT / "cache" / "jax"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def ladder(case, batch, method="Tsit5", layout="tuple"):
    """`layout` is "tuple" (an array a state, which vectorises across members) or "array".
    The model runs with `jax.numpy` as its `np`.
    """
    model, real = case.model, np.dtype(case.dtype).type
    try:
        device = jax.devices("cuda" if case.device == "cuda" else "cpu")[0]
    except RuntimeError as error:
        raise ImportError("JAX has no CUDA backend") from error
    fun = model.fun
    fun = types.FunctionType(
        fun.__code__, fun.__globals__ | {"np": jnp}, None, fun.__defaults__, fun.__closure__
    )
    pack = tuple if layout == "tuple" else jnp.asarray

    def member(p, rtol):
        controller = diffrax.PIDController(rtol, rtol * model.floor)
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, p: pack(fun(t, y, p))),
            getattr(diffrax, method)(),
            real(0),
            real(model.t_end),
            real(case.dt) if case.dt else None,
            pack(jnp.asarray(model.y0, real)),
            p,
            stepsize_controller=diffrax.ConstantStepSize() if case.dt else controller,
            adjoint=diffrax.ForwardMode(),  # A plain while loop, with no checkpoints.
            max_steps=10**5,
            throw=False,
        )
        return jnp.asarray(solution.ys).ravel()

    solve = jax.jit(jax.vmap(member, in_axes=(0, None)))

    def bind(tolerance, values):
        blocks = values.astype(real).reshape(-1, min(batch, len(values)))
        blocks = [jax.device_put(block, device) for block in blocks]
        rtol = jax.device_put(real(tolerance or 0), device)
        join = jnp.concatenate if case.device == "cuda" else np.concatenate
        return lambda: jax.block_until_ready(join([solve(block, rtol) for block in blocks]))

    return Ladder(f"{method}, {layout}, batch {batch}", bind, batch, partial=True)


def euler_maruyama(equation, paths, dtype, batch):
    """With the Brownian path that is fastest, as it is never asked for the same time twice."""
    real, n = np.dtype(dtype).type, len(equation.y0)
    names = dict(equation.drift.__globals__, np=jnp)
    for name, value in names.items():
        if isinstance(value, types.FunctionType) and value.__module__ == equation.drift.__module__:
            names[name] = types.FunctionType(value.__code__, names)
    drift, diffusion = (names[f.__name__] for f in (equation.drift, equation.diffusion))
    shape = jnp.asarray(diffusion(0, jnp.ones(n), *jnp.ones(len(equation.axes)))).shape

    def noise(t, y, p):
        g = jnp.asarray(diffusion(t, y, *p), real)
        return g if len(shape) == 2 else lineax.DiagonalLinearOperator(g)

    def member(p, key):
        path = diffrax.UnsafeBrownianPath(jax.ShapeDtypeStruct(shape[-1:], real), key)
        terms = diffrax.MultiTerm(
            diffrax.ODETerm(lambda t, y, p: jnp.asarray(drift(t, y, *p))),
            diffrax.ControlTerm(noise, path),
        )
        y0 = jnp.asarray(equation.y0, real)
        y0 = y0 + p[list(equation.axes).index(equation.start)] if equation.start else y0
        times = real(0), real(equation.t_end), real(equation.dt)
        options = {"adjoint": diffrax.ForwardMode(), "max_steps": 10**5, "throw": False}
        return diffrax.diffeqsolve(terms, diffrax.Euler(), *times, y0, p, **options).ys[0]

    solve = jax.jit(jax.vmap(member))
    points = np.repeat(equation.points().astype(real), paths, 0)
    keys = jax.random.split(jax.random.key(1), len(points))
    blocks = [
        (jnp.asarray(points[i : i + batch]), keys[i : i + batch])
        for i in range(0, len(points), batch)
    ]
    return lambda: np.concatenate([solve(*block) for block in blocks])


def gradient_ladders(fit, tunings):
    """With a checkpoint at every step, reverse mode takes no step twice."""

    def ladder(method, mode, layout, batch):
        pack = tuple if layout == "tuple" else jnp.asarray

        def loss(p, tolerance):
            solution = diffrax.diffeqsolve(
                diffrax.ODETerm(lambda t, y, p: pack(fit.fun(t, y, p))),
                getattr(diffrax, method)(),
                *(0.0, fit.t_end, None, pack(jnp.asarray(fit.y0)), p),
                saveat=diffrax.SaveAt(ts=fit.times, fn=lambda t, y, p: y[0]),
                stepsize_controller=diffrax.PIDController(tolerance, tolerance),
                adjoint=diffrax.ForwardMode()
                if mode == "forward"
                else diffrax.RecursiveCheckpointAdjoint(checkpoints=100),
                throw=False,
            )
            return jnp.sum((solution.ys - 1) ** 2)

        derive = jax.jacfwd if mode == "forward" else jax.grad
        solve = jax.jit(jax.vmap(derive(loss), in_axes=(0, None)))

        def bind(tolerance, values):
            points = np.c_[values, np.tile(fit.p[1:], (len(values), 1))]
            blocks = [jnp.asarray(block) for block in points.reshape(-1, batch, len(fit.p))]
            return lambda: np.concatenate([solve(block, tolerance) for block in blocks])

        return Ladder(f"{method}, {mode}, {layout}, batch {batch}", bind, batch)

    return [ladder(*tuning) for tuning in tunings]
