"""The one solver loop, built as a kernel, and the small kernels that work on its results."""

from .layout import Recipe, Settings
from .loop import build_kernel

__all__ = ["Recipe", "Settings", "build_kernel"]
