"""Diffrax under `jit` and `vmap`, in batches that suit the cache."""

import os
import types

os.environ.setdefault("XLA_FLAGS", "--xla_cpu_enable_fast_math=true")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import diffrax
import jax
import jax.numpy as jnp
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
    fun = types.FunctionType(fun.__code__, {"np": jnp}, None, fun.__defaults__, fun.__closure__)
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
        blocks = [jax.device_put(v, device) for v in values.astype(real).reshape(-1, batch)]
        rtol = jax.device_put(real(tolerance or 0), device)
        join = jnp.concatenate if case.device == "cuda" else np.concatenate
        return lambda: jax.block_until_ready(join([solve(block, rtol) for block in blocks]))

    return Ladder(f"{method}, {layout}, batch {batch}", bind, batch)
