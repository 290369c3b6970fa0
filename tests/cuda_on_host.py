"""A device that builds the CUDA source with the host's C++ compiler, and runs it thread by thread.

This checks the source's arithmetic and the launch logic where there is no GPU.
"""

import ctypes
import importlib.util
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from daskode.runtime.accelerator import Accelerator

AVAILABLE = bool(shutil.which("g++") and importlib.util.find_spec("cupy"))
PRELUDE = """
#include <math.h>
#include <string.h>
#define __global__
#define __device__ static
#define __noinline__
#define __launch_bounds__(n)
extern "C" { int thread; }
struct { int x; } blockIdx, blockDim;
struct { int& x = thread; } threadIdx;
static int atomicAdd(int* counter, int n) { return (*counter += n) - n; }
template <class To, class From> To as(From x) { To y; memcpy(&y, &x, sizeof y); return y; }
#define __int_as_float as<float, int>
#define __float_as_int as<int, float>
#define __longlong_as_double as<double, long long>
#define __double_as_longlong as<long long, double>
"""


class CUDAOnHost(Accelerator):
    kind, name, identity, group = "cuda", "host", "g++", 4

    def __init__(self, largest_buffer=2**26):
        from daskode_cuda import DIALECT

        self.dialect, self.largest = DIALECT, largest_buffer

    def compile(self, source):
        with tempfile.TemporaryDirectory() as folder:
            flags = "-O1 -shared -fPIC -Werror=double-promotion -x c++ - -o".split()
            subprocess.run(
                ["g++", *flags, f"{folder}/k.so"], input=(PRELUDE + source).encode(), check=True
            )
            return Path(folder, "k.so").read_bytes()

    def load(self, binary):
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(binary)
            return ctypes.CDLL(file.name)

    def resident_lanes(self, code):
        return 8

    def largest_buffer(self):
        return self.largest

    def allocate(self, size, *, zeroed=False):
        return np.full(size, 0 if zeroed else 0xAB, np.uint8)

    def upload(self, array):
        return array.copy()

    def download(self, buffer, offset, into):
        into[:] = buffer[offset : offset + into.nbytes].view(into.dtype)

    def launch(self, code, buffers, lanes):
        for thread in range(lanes):
            ctypes.c_int.in_dll(code, "thread").value = thread
            code.solve(*[ctypes.c_void_p(x.ctypes.data) for x in buffers], ctypes.c_int64(lanes))
