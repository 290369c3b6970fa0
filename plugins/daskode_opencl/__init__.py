"""OpenCL devices, through PyOpenCL."""

from __future__ import annotations

import contextlib
import os
import threading
from typing import Any

import numpy as np
import pyopencl as cl

from daskode.codegen.c import ENTRY_POINT, OPENCL
from daskode.errors import ignoring
from daskode.runtime.accelerator import Accelerator
from daskode.runtime.launches import SLICE_BYTES

_VENDORS = {0x10DE: "nvidia", 0x1002: "amd", 0x8086: "intel"}
# What shows the processes of one host different cards.
_MASKS = [f"{x}_VISIBLE_DEVICES" for x in ("CUDA", "ROCR")]
_MASKS += ["GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS"]
_NO_MEMORY = cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_RESOURCES


class OpenCL(Accelerator):
    kind, dialect, errors = "opencl", OPENCL, (cl.Error,)

    def __init__(self, index: int, device: cl.Device):
        self.index, self.device, self.name = index, device, device.name.strip()
        self.gpu = bool(device.type & cl.device_type.GPU)
        self.float64 = "cl_khr_fp64" in device.extensions
        self.vendor = (
            "apple" if device.platform.name == "Apple" else _VENDORS.get(device.vendor_id, "")
        )
        if self.gpu:  # PyOpenCL cannot tell its address, so its place in its driver's list must do
            place = device.platform.get_devices(cl.device_type.GPU).index(device)
            masks = [os.environ[name] for name in _MASKS if name in os.environ]
            self.card = " ".join([self.vendor or device.vendor, str(place), *masks])
        self.identity = f"{device.platform.version} {self.name} {device.driver_version}"
        exact = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        self.options = ["-cl-fp32-correctly-rounded-divide-sqrt"] if exact else []
        if device.image_support:
            self.largest_textures = [
                (device.image2d_max_width,),
                (device.image2d_max_height, device.image2d_max_width),
                (device.image3d_max_depth, device.image3d_max_height, device.image3d_max_width),
            ]
        self.lock = threading.Lock()
        self.opened: tuple[cl.Context, cl.CommandQueue] | None = None
        self.stages: list[tuple[cl.CommandQueue, np.ndarray]] = []

    @property
    def queue(self) -> cl.CommandQueue:
        with self.lock:
            if not self.opened:  # in Intel's runtime, a queue does not keep its context alive
                self.opened = (context := cl.Context([self.device])), cl.CommandQueue(context)
            return self.opened[1]

    def is_out_of_memory(self, error: Any) -> bool:
        return isinstance(error, cl.MemoryError) or getattr(error, "code", None) in _NO_MEMORY

    def _built(self, *code: Any) -> cl.Program:
        with ignoring(category=cl.CompilerWarning):
            program = cl.Program(self.queue.context, *code)
            return program.build(self.options, cache_dir=False)  # type: ignore[arg-type]

    def compile(self, source: str) -> bytes:
        return bytes(self._built(source).binaries[0])

    def load(self, binary: bytes) -> Any:
        return cl.Kernel(self._built([self.device], [binary]), ENTRY_POINT)

    def geometry(self, code: Any) -> tuple[int, int]:
        if not self.gpu:  # a CPU runtime keeps the arrays of a whole group on one thread's stack
            return 1, 4 * self.device.max_compute_units
        info = cl.kernel_work_group_info
        most, width = (
            code.get_work_group_info(what, self.device)
            for what in (info.WORK_GROUP_SIZE, info.PREFERRED_WORK_GROUP_SIZE_MULTIPLE)
        )
        # Intel counts single execution units, where others count whole multiprocessors.
        lanes = 8 * width if self.vendor == "intel" else 2048
        return min(max(width, 64), most), self.device.max_compute_units * lanes

    def largest_buffer(self) -> int:
        return min(self.device.max_mem_alloc_size, self.device.global_mem_size // 8)

    def allocate(self, size: int, fill: int | None = None) -> Any:
        buffer = cl.Buffer(self.queue.context, cl.mem_flags.READ_WRITE, size)
        if fill is not None:
            cl.enqueue_fill_buffer(self.queue, buffer, np.full(1, fill, np.uint8), 0, size)
        return buffer

    def upload(self, array: Any) -> Any:
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(self.queue.context, flags, hostbuf=array)

    def upload_texture(self, array: np.ndarray) -> Any:
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        texel = cl.ImageFormat(cl.channel_order.R, cl.channel_type.FLOAT)
        return cl.create_image(self.queue.context, flags, texel, array.shape[::-1], hostbuf=array)

    def download(self, buffer: Any, offset: int, into: Any) -> None:
        cl.enqueue_copy(self.queue, into, buffer, src_offset=offset)

    def copy_out(self, buffer: Any, offset: int, into: np.ndarray) -> None:
        """On a queue of its own, through memory that the driver has pinned."""
        try:
            queue, stage = self.stages.pop()
        except IndexError:
            queue = cl.CommandQueue(self.queue.context)
            pinned = cl.Buffer(queue.context, cl.mem_flags.ALLOC_HOST_PTR, SLICE_BYTES)
            mapping: Any = cl.map_flags.READ | cl.map_flags.WRITE, 0, (SLICE_BYTES,), np.uint8
            stage = cl.enqueue_map_buffer(queue, pinned, *mapping)[0]
        cl.enqueue_copy(queue, part := stage[: into.nbytes], buffer, src_offset=offset)
        into[:] = part.view(into.dtype)
        self.stages.append((queue, stage))

    def launch(self, code: Any, buffers: list[Any], lanes: int, group: int) -> None:
        queue = self.queue
        with self.lock:  # a kernel object holds its arguments
            code.set_args(*buffers, np.int64(lanes))
            cl.enqueue_nd_range_kernel(queue, code, (lanes,), (group,))


def find_devices() -> list[OpenCL]:
    try:
        platforms = cl.get_platforms()
    except cl.LogicError as error:
        if error.code != cl.status_code.PLATFORM_NOT_FOUND_KHR:
            raise
        return []
    devices = []
    # Where two drivers serve one card, the maker's own comes before Mesa's.
    for platform in sorted(platforms, key=lambda platform: "mesa" in platform.vendor.lower()):
        with contextlib.suppress(cl.Error):  # a driver for a card that this host lacks
            devices += platform.get_devices()
    return [OpenCL(index, device) for index, device in enumerate(devices)]
