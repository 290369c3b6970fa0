"""The Metal plugin on a fake ``Metal`` module, which builds kernels with the host's C++ compiler.

This checks the source's arithmetic, the plugin's logic, and the rules of Metal that are written
down here. It cannot show that Apple's compiler takes the source.
"""

import contextlib
import ctypes
import functools
import importlib.util
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

AVAILABLE = sys.platform == "linux" and bool(shutil.which("g++"))
STDLIB = r"""
typedef unsigned uint;
namespace metal {
// Some of the specification's functions. Metal has them for half too, so integers are ambiguous.
#define UNARY(F) static float F(float x) { return __builtin_##F##f(x); } \
  template <class T> void F(T) = delete;
#define BINARY(F) static float F(float x, float y) { return __builtin_##F##f(x, y); } \
  template <class T, class U> void F(T, U) = delete;
UNARY(fabs) UNARY(sqrt) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(exp) UNARY(log)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(pow) BINARY(atan2) BINARY(copysign) BINARY(fmin) BINARY(fmax)
static float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
template <class To, class From> To as_type(From x) {
  static_assert(sizeof(To) == sizeof(From), "as_type keeps the size");
  To y;
  __builtin_memcpy(&y, &x, sizeof y);
  return y;
}
struct atomic_int { int value; };
enum memory_order { memory_order_relaxed };
static int atomic_fetch_add_explicit(volatile atomic_int* counter, int n, memory_order) {
  return __atomic_fetch_add(&counter->value, n, __ATOMIC_RELAXED);
}

enum class coord { normalized, pixel };
enum class address { clamp_to_edge };
enum class filter { linear };
struct sampler {
  coord units;
  constexpr sampler(coord units, address, filter) : units(units) {}
};
struct float2 { float x, y; float2(float x, float y) : x(x), y(y) {} };
struct float3 { float x, y, z; float3(float x, float y, float z) : x(x), y(y), z(z) {} };
struct float4 { float x, y, z, w; };
// Three sizes, fastest first, and then the texels. Weights have 8 bits, as in hardware.
static float4 sample_(const float* t, sampler s, float3 point) {
  float at[] = {point.x, point.y, point.z}, sum = 0;
  for (int corner = 0; corner < 8; corner++) {
    float weight = 1;
    int index = 0;
    for (int axis = 2; axis >= 0; axis--) {
      float x = at[axis] * (s.units == coord::pixel ? 1 : t[axis]) - 0.5f;
      x = x > 0 ? (x < t[axis] - 1 ? x : t[axis] - 1) : 0;
      float part = rint(256 * (x - (int)x)) / 256;
      int upper = corner >> axis & 1;
      weight *= upper ? part : 1 - part;
      index = index * (int)t[axis] + (int)x + upper;
    }
    if (weight) sum += weight * t[3 + index];
  }
  return {sum, 0, 0, 1};
}
template <class T> struct texture2d {
  const T* t;
  float4 sample(sampler s, float2 at) const { return sample_(t, s, {at.x, at.y, 0}); }
};
template <class T> struct texture3d {
  const T* t;
  uint get_width() const { return t[0]; }
  uint get_height() const { return t[1]; }
  uint get_depth() const { return t[2]; }
  float4 sample(sampler s, float3 at) const {
    return s.units == coord::pixel ? float4{__builtin_nanf("")} : sample_(t, s, at);  // undefined
  }
};
}
#define kernel static
#define thread
#define constant const
#define device volatile  // so that no pointer leaves this address space unnoticed
#pragma GCC poison double half vertex fragment threadgroup goto register
"""
# Threads run one after another, and flush subnormal numbers as Metal may.
DISPATCH = """
extern "C" void dispatch(void** buffers, const float** textures, uint count) {
#ifdef __SSE__
  uint modes = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(modes | 0x8040);
#endif
  for (uint i = 0; i < count; i++) NAME(ARGUMENTS);
#ifdef __SSE__
  __builtin_ia32_ldmxcsr(modes);
#endif
}
"""
FLAGS = "-std=c++14 -Wno-attributes -Werror=double-promotion -Werror=cast-qual -Werror=long-long"
FLAGS += " -Wno-builtin-declaration-mismatch -nostdinc -fsigned-char -ffp-contract=off -O1"
SLOTS = {"buffer": 31, "texture": 128}
CONSTANTS = {
    "MTLCommandBufferErrorOutOfMemory": 8,
    "MTLCommandBufferStatusError": 5,
    "MTLLanguageVersion2_3": 131075,
    "MTLMathFloatingPointFunctionsPrecise": 1,
    "MTLMathModeSafe": 0,
    "MTLPixelFormatR32Float": 55,
    "MTLResourceStorageModeShared": 0,
    "MTLTextureType2D": 2,
    "MTLTextureType3D": 7,
}
_threads = threading.local()


@contextlib.contextmanager
def autorelease_pool():
    _threads.pools = getattr(_threads, "pools", 0) + 1
    try:
        yield
    finally:
        _threads.pools -= 1


def _needs_a_pool():
    assert getattr(_threads, "pools", 0), "this thread has no autorelease pool"


def error(text, code=1):
    return SimpleNamespace(localizedDescription=lambda: text, code=lambda: code)


def settings(**defaults):
    """A class whose instances have a setter for each of these properties, and for no other."""

    def init():
        made = SimpleNamespace(**defaults)
        for name in defaults:
            setter = f"set{name[0].upper()}{name[1:]}_"
            setattr(made, setter, functools.partial(setattr, made, name))
        return made

    return SimpleNamespace(alloc=lambda: SimpleNamespace(init=init))


class Function:
    """A kernel that is built. Raises ValueError with what Metal's compiler would refuse."""

    def __init__(self, source):
        pointers = re.findall(r"((?:\w+ )*\w+)[*&][ )]", source)
        if bare := [x for x in pointers if not {"device", "thread", "constant"} & {*x.split()}]:
            raise ValueError(f"a pointer to {bare[0]} has no address space")
        self.name, signature = re.search(r"kernel void (\w+)\((.*)\) {", source).groups()
        self.slots = {}
        arguments = ", ".join(map(self._argument, signature.split(", ")))
        source += DISPATCH.replace("NAME", self.name).replace("ARGUMENTS", arguments)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "metal_stdlib").write_text(STDLIB)
            command = ["g++", *FLAGS.split(), f"-I{folder}", "-shared", "-fPIC", "-x", "c++", "-"]
            command += ["-o", f"{folder}/k.so"]
            built = subprocess.run(command, input=source, text=True, capture_output=True)
            if built.returncode:
                raise ValueError(built.stderr)
            self.dispatch = ctypes.CDLL(f"{folder}/k.so").dispatch

    def _argument(self, parameter):
        if re.fullmatch(r"uint \w+ \[\[thread_position_in_grid]]", parameter):
            return "i"
        match = re.fullmatch(r"(.*) \w+ \[\[(buffer|texture)\((\d+)\)]]", parameter)
        if not match:
            raise ValueError(f"{parameter} has no attribute")
        type, kind, slot = match[1], match[2], int(match[3])
        if slot >= SLOTS[kind] or (kind, slot) in self.slots:
            raise ValueError(f"{kind} {slot} is out of bounds, or taken")
        self.slots[kind, slot] = type
        if kind == "texture":
            return f"{type}{{textures[{slot}]}}"
        return f"{'*' * type.endswith('&')}({type[:-1]}*)buffers[{slot}]"


class Buffer:
    def __init__(self, data):
        self.data = data

    def length(self):
        return self.data.nbytes

    def contents(self):
        return SimpleNamespace(as_buffer=lambda count: memoryview(self.data[:count]))


class Texture:
    def __init__(self, layout):
        self.size = layout.width, layout.height, layout.depth
        self.type = {2: "texture2d<float>", 7: "texture3d<float>"}[layout.textureType]
        assert layout.pixelFormat == 55 and (layout.depth == 1 or "3d" in self.type)

    def replaceRegion_mipmapLevel_slice_withBytes_bytesPerRow_bytesPerImage_(
        self, region, level, slice, data, row, image
    ):
        width, height, depth = self.size
        assert (region, level, slice) == (((0, 0, 0), self.size), 0, 0)
        assert bool(image) == ("3d" in self.type)
        texels = np.ndarray((depth, height, width), "float32", data, strides=(image, row, 4))
        self.data = np.r_[self.size, texels.ravel()].astype("float32")


class Encoder:
    def __init__(self):
        self.bound, self.ended = {}, False

    def setComputePipelineState_(self, pipeline):
        self.pipeline = pipeline

    def setBuffer_offset_atIndex_(self, buffer, offset, slot):
        self.bound["buffer", slot] = Buffer(buffer.data[offset:])

    def setBytes_length_atIndex_(self, data, length, slot):
        self.bound["buffer", slot] = Buffer(np.frombuffer(data, np.uint8, length).copy())

    def setTexture_atIndex_(self, texture, slot):
        assert texture.type == self.pipeline.function.slots["texture", slot]
        self.bound["texture", slot] = texture

    def dispatchThreadgroups_threadsPerThreadgroup_(self, groups, group):
        assert groups[1:] == group[1:] == (1, 1)
        assert group[0] <= self.pipeline.maxTotalThreadsPerThreadgroup()
        self.count = groups[0] * group[0]

    def endEncoding(self):
        self.ended = True

    def run(self):
        assert self.ended and self.bound.keys() == self.pipeline.function.slots.keys()
        tables = {kind: (ctypes.c_void_p * count)() for kind, count in SLOTS.items()}
        for (kind, slot), resource in self.bound.items():
            tables[kind][slot] = resource.data.ctypes.data
        self.pipeline.function.dispatch(*tables.values(), self.count)


class CommandBuffer:
    def __init__(self, card):
        _needs_a_pool()
        self.card, self.state, self.failure = card, 0, None

    def computeCommandEncoder(self):
        self.encoder = Encoder()
        return self.encoder

    def commit(self):
        self.state = 2

    def waitUntilCompleted(self):
        """Nothing runs before this, so a result that is read too early is wrong."""
        assert self.state == 2
        self.failure = self.card.failures.pop(0) if self.card.failures else None
        self.state = 5 if self.failure else 4
        if not self.failure:
            self.encoder.run()

    def status(self):
        return self.state

    def error(self):
        return self.failure


class Card:
    """An MTLDevice. It has no memory for more than ``room`` bytes at once, and its next launches
    end in the errors that are put in ``failures``.
    """

    def __init__(self, name="host", *, filters=True, low_power=False):
        self.room, self.failures, self.options = 2**30, [], None
        self.name, self.registryID = lambda: name, lambda: id(self)
        self.isLowPower, self.supports32BitFloatFiltering = lambda: low_power, lambda: filters
        self.maxBufferLength, self.recommendedMaxWorkingSetSize = lambda: 2**30, lambda: 2**29

    def newCommandQueue(self):
        return SimpleNamespace(commandBuffer=lambda: CommandBuffer(self))

    def newBufferWithLength_options_(self, length, options):
        _needs_a_pool()
        assert options == 0  # the CPU sees nothing else without a copy
        return Buffer(np.full(length, 0xAB, np.uint8)) if 0 < length <= self.room else None

    def newTextureWithDescriptor_(self, layout):
        return Texture(layout)

    def newLibraryWithSource_options_error_(self, source, options, _):
        _needs_a_pool()
        self.options = options
        try:
            function = Function(source)
        except ValueError as refusal:
            return None, error(str(refusal))
        library = SimpleNamespace(newFunctionWithName_={function.name: function}.get)
        return library, error("a warning")

    def newComputePipelineStateWithFunction_error_(self, function, _):
        sizes = {"threadExecutionWidth": lambda: 2, "maxTotalThreadsPerThreadgroup": lambda: 4}
        return SimpleNamespace(function=function, **sizes), None


def plugin(*cards, macos=15):
    """A copy of ``daskode_metal`` that sees these cards. No other module sees the fake."""
    modes = {"mathMode": 2, "mathFloatingPointFunctions": 0} if macos >= 15 else {}
    metal = SimpleNamespace(
        MTLCopyAllDevices=lambda: cards,
        MTLCompileOptions=settings(languageVersion=None, fastMathEnabled=True, **modes),
        MTLTextureDescriptor=settings(textureType=2, pixelFormat=70, width=1, height=1, depth=1),
        **CONSTANTS,
    )
    objc = SimpleNamespace(autorelease_pool=autorelease_pool, error=type("error", (Exception,), {}))
    spec = importlib.util.find_spec("daskode_metal")
    module = importlib.util.module_from_spec(spec)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "Metal", metal)
        patch.setitem(sys.modules, "objc", objc)
        spec.loader.exec_module(module)
    return module


def make(card=None, macos=15):
    (device,) = plugin(card or Card(), macos=macos).find_devices()
    device.lanes, device.gpu = 8, False  # too slow for "auto" to prefer
    return device
