"""Find the devices of this machine, and tell which of them can take a solve."""

from __future__ import annotations

import functools
import operator
import os
import re
import threading
from typing import Any

from ..errors import DeviceError, warn
from ..integrate import Recipe
from . import check as known_answers
from .cpu import CPU
from .device import Device

KINDS = ("cpu", "cuda", "hip", "metal", "opencl")  # "auto" prefers a GPU of an earlier kind
_INSTALL = {
    "cuda": "For an NVIDIA GPU, install daskode[cuda12] or daskode[cuda13], to match the driver.",
    "hip": "For an AMD GPU, install ROCm and daskode[rocm].",
    "metal": "On a Mac, install daskode[metal].",
    "opencl": "For an Intel GPU, install daskode[opencl] and Intel's OpenCL runtime.",
}
# Each vendor's own kind, and a variable that hides its cards from that but not from OpenCL.
_NATIVE = {"nvidia": ("cuda", ""), "amd": ("hip", "HIP_VISIBLE_DEVICES"), "apple": ("metal", "")}
_MOST_LANE_BYTES = 2**17

cpu = CPU()
_found: dict[str, tuple[list[Device], str]] = {"cpu": ([cpu], "")}
_checked: dict[tuple[Device, str], str | None] = {}
_broken: dict[str, str] = {}  # what should have worked and does not, with the reason
_reported: set[str] = set()
_lock = threading.Lock()


def _of_kind(kind: str) -> tuple[list[Device], str]:
    """The devices of a kind or, if there are none, the reason."""
    with _lock:
        if kind not in _found:
            _found[kind] = _ask_plugin(kind)
        return _found[kind]


def _ask_plugin(kind: str) -> tuple[list[Device], str]:
    from importlib.metadata import entry_points

    try:
        plugins = entry_points(group="daskode.devices", name=kind)
        found = [device for plugin in plugins for device in plugin.load()()]
        return found, f"there is no such device. {_INSTALL[kind]}"
    except ModuleNotFoundError as error:
        return [], f"{error.name} is not installed. {_INSTALL[kind]}"
    except Exception as error:  # drivers fail in every way
        details = " ".join(str(error).split())[:300]
        _broken[kind] = f"its driver is broken ({type(error).__name__}: {details})"
        return [], _broken[kind]


class Devices(list[Device]):
    """The devices that can solve. ``left_out`` has the reason for each other device or kind."""

    def __init__(self) -> None:
        self.left_out: dict[str, str] = {}

    def __repr__(self) -> str:
        lines = [device.description for device in self]
        return "\n".join(
            lines + [f"Left out: {name}: {why}" for name, why in self.left_out.items()]
        )


def devices(client: Any = None, *, check: bool = False) -> Any:
    """List the devices that can solve.

    Parameters
    ----------
    client : distributed.Client, optional
        A cluster to ask, in place of this machine.
    check : bool
        Whether to give each device its check now, and not before its first work.

    Returns
    -------
    list or dict
        This machine's devices. The list's ``left_out`` tells why any other is missing, and what to
        install. For a cluster, a description of each worker's devices by its address.
    """
    if client is not None:
        return client.run(_described, check)
    listed = Devices()
    for kind in KINDS:
        found, reason = _of_kind(kind)
        listed.left_out |= {} if found else {kind: reason}
        for device in found:
            twin = _twin(device, listed)
            for real in ["float32", "float64"][: 1 + device.float64] * (check and not twin):
                passes_check(device, real)
            if why := twin or _broken.get(str(device)):
                listed.left_out[str(device)] = why
            else:
                listed.append(device)
    return listed


async def _described(check: bool) -> list[str]:
    import asyncio

    return [*map(str, await asyncio.to_thread(devices, check=check))]  # or the worker would stall


def _twin(device: Device, earlier: list[Device]) -> str | None:
    """Why a device is another way to reach a card, if it is."""
    for other in earlier:
        if device.card and device.card == other.card:
            return f"it is the same card as {other}"
    native, variable = _NATIVE.get(device.vendor, ("", ""))
    if device.kind == "opencl" and device.gpu and native:
        if any(other.kind == native for other in earlier):
            return f"that maker's cards are used through {native}"
        if variable and variable in os.environ:
            return f"OpenCL would not honour {variable}"
    return None


def passes_check(device: Device, real: str) -> bool:
    """Whether a device passes its check, which runs the first time that this is asked."""
    if (device, real) not in _checked:
        _checked[device, real] = known_answers.failure(device, real)
    if reason := _checked[device, real]:
        _broken[str(device)] = reason
    return not reason


def faults() -> list[str]:
    return [f"{name} is not used: {reason}" for name, reason in list(_broken.items())]


def report(messages: list[str]) -> None:
    """Warn of each once in this process."""
    for message in messages:
        if message not in _reported:
            _reported.add(message)
            warn(message)


@functools.lru_cache(maxsize=64)
def parse(name: str) -> tuple[str, int | None]:
    match = re.fullmatch(r"([a-z]+)(?::(\d+))?", name.lower())
    if not match or match[1] not in ("auto", *KINDS) or (match[1] == "auto" and match[2]):
        raise ValueError(
            f"device must be 'auto' or one of {', '.join(KINDS)}, with an optional ':index', "
            f"not {name!r}"
        )
    return match[1], int(match[2]) if match[2] else None


def objection(device: Device, recipe: Recipe) -> str | None:
    form = recipe.model.form
    if _broken and str(device) in _broken:
        return _broken[str(device)]
    if recipe.real == "float64" and not device.float64:
        return "it has no float64. Pass dtype='float32'"
    if form != "kernel" and device is not cpu and (form != "array" or device.xp is None):
        return f"a model in the form {form!r} runs on the CPU" + " or through CuPy" * (
            form == "array"
        )
    if form == "kernel" and device.gpu and recipe.lane_bytes > _MOST_LANE_BYTES:
        return "one member needs more memory than a thread of a GPU has. Use the CPU"
    for _, shape in recipe.model.tables.textures if device.largest_textures else ():
        if any(map(operator.gt, shape, largest := device.largest_textures[len(shape) - 1])):
            return f"a texture has shape {shape}, and it takes up to {largest}. Pass texture=False"
    return None


def named(name: str) -> list[Device]:
    """The devices that a name stands for. For "auto", those are the GPUs."""
    kind, index = parse(name)
    if kind == "auto":
        return [device for device in devices() if device.gpu]
    found, reason = _of_kind(kind)
    if not found:
        raise DeviceError(f"there is no {kind} device: {reason}")
    if index is None:
        distinct = {device.card or device.index: device for device in found[::-1]}
        found = [device for device in found if device in distinct.values()]
        return [device for device in found if device.gpu] or found
    if index >= len(found):
        raise DeviceError(f"there is no device {name}; found {', '.join(map(str, found))}")
    return [found[index]]


def candidates(name: str, recipe: Recipe) -> list[Device]:
    """The devices of that name that suit a solve, best first. They may have yet to be checked."""
    # A model of whole arrays may use NumPy in ways that CuPy arrays do not allow.
    found = (
        [cpu] if name == "cpu" or name == "auto" and recipe.model.form != "kernel" else named(name)
    )
    if fit := [device for device in found if not objection(device, recipe)]:
        return fit
    if name == "auto":
        return candidates("cpu", recipe)
    raise DeviceError(f"{found[0]} cannot be used: {objection(found[0], recipe)}")


def choose(name: str, recipe: Recipe) -> Device:
    """The best that passes its check."""
    if name == "cpu" and not _broken and passes_check(cpu, recipe.real):
        return cpu  # which takes any recipe
    while not passes_check(device := candidates(name, recipe)[0], recipe.real):
        pass
    return device
