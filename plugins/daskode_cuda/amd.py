"""What is particular to AMD's cards.

CuPy's build for ROCm has only placeholders for textures, so tables are interpolated exactly.
"""

from __future__ import annotations

import ctypes
import functools
from typing import Any

from cupy.cuda import runtime

from .compiler import hip_options
from .device import GPU


@functools.cache
def _library() -> Any:
    """The HIP that CuPy is linked to, for what CuPy does not wrap."""
    return ctypes.CDLL(runtime.__file__)


class HIP(GPU):
    kind, vendor = "hip", "amd"
    version_file = "/sys/module/amdgpu/version"

    def options(self) -> tuple[str, ...]:
        return hip_options(self.properties["gcnArchName"].decode())

    def uuid_function(self) -> Any:
        return _library().hipDeviceGetUuid

    def resident_groups(self, code: Any, group: int) -> int:
        groups = ctypes.c_int()
        status = _library().hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
            ctypes.byref(groups), ctypes.c_void_p(code.ptr), group, ctypes.c_size_t(0)
        )
        runtime.check_status(status)
        return groups.value
