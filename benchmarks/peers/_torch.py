"""What the two PyTorch peers share."""

import os

from .. import OUT

os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(OUT / "cache" / "torch"))

import torch  # noqa: E402

torch.set_num_threads(1)
torch._dynamo.config.recompile_limit = 256  # Past it, a function would run uncompiled.


def compiled(function):
    return torch.compile(function, dynamic=False)


def bind_batches(case, batch, solve):
    """A ladder's `bind`, from `solve(y0, p, tolerance)` for one batch, members first."""
    on_gpu = case.device == "cuda"
    if on_gpu and not torch.cuda.is_available():
        raise ImportError("PyTorch has no CUDA backend")
    like = {"dtype": getattr(torch, case.dtype), "device": "cuda" if on_gpu else "cpu"}

    def bind(tolerance, values):
        blocks = [block.clone() for block in torch.tensor(values, **like).split(batch)]
        y0 = torch.tensor(case.model.y0, **like).repeat(len(blocks[0]), 1)

        @torch.no_grad()
        def call():
            states = torch.cat([solve(y0, block, tolerance) for block in blocks])
            if on_gpu:
                torch.cuda.synchronize()
            return states

        return call

    return bind
