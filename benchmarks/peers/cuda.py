"""The CUDA C++ kernels of `lorenz.cu`, from device memory to device memory."""

from pathlib import Path

import cupy
import numpy as np

from ..measure import Ladder


def ladder(case, block):
    kernel = cupy.RawKernel(
        Path(__file__).with_name("lorenz.cu").read_text(),
        "fixed" if case.dt else "adaptive",
        ("--use_fast_math", f"-DT_END={case.model.t_end}", f"-DDT={case.dt or 1.0}"),
    )

    def bind(tolerance, values):
        members, rhos = len(values), cupy.asarray(values, np.float32)
        out = cupy.empty((3, members), np.float32)
        arguments = rhos, out, np.int32(members), np.float32(tolerance or 0)

        def call():
            kernel((-(-members // block),), (block,), arguments)
            cupy.cuda.Device().synchronize()
            return out.T

        return call

    return Ladder(f"Tsit5, block {block}", bind)
