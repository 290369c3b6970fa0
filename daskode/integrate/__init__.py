"""The one solver loop, built as a kernel."""

from .layout import Recipe, Settings
from .loop import build_kernel

__all__ = ["Recipe", "Settings", "build_kernel"]
