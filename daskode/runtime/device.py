"""What a device is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import DeviceError
from ..integrate import Recipe
from ..integrate.tally import TallyRecipe
from .batch import Arrays, Batch


class OutOfMemory(DeviceError):
    """Less work at a time may still fit."""


class Device(ABC):
    """Something that solves members.

    Attributes
    ----------
    kind, index
        Together they give the name that ``device=`` takes, such as "cuda:0".
    name
        The maker's name for it.
    vendor, card
        The maker of a GPU, in lower case, and what tells it from the others of its host, in every
        process: its UUID or its address where the API has those.
    identity, driver
        All that decides which binary a kernel becomes, and the version of what runs that.
    xp
        Its array library, if it has one, whose arrays serve as buffers.
    float64
        Whether it computes in double precision.
    gpu
        Whether ``device="auto"`` prefers it to the CPU for large work.
    largest_textures
        The largest shape of a texture of one, two and three dimensions. Without any, the device
        interpolates exactly.
    """

    kind: str
    index: int = 0
    name: str
    vendor = card = driver = ""
    identity: str
    xp: Any = None
    float64: bool = True
    gpu: bool = False
    largest_textures: Sequence[tuple[int, ...]] = ()

    @abstractmethod
    def prepare(self, recipe: Recipe) -> Any:
        """The kernel, ready to launch. This compiles it if no cache has it."""

    @abstractmethod
    def solve(self, batch: Batch) -> Arrays: ...

    def held_bytes(self) -> int:
        """The most results to hold at a time, where they are only reduced."""
        return 2**25

    def hold(self, batch: Batch) -> Arrays:
        """Solve, and give the results as buffers of the device."""
        return self.solve(batch)

    def fetch(self, buffer: Any, shape: tuple[int, int], type: str) -> np.ndarray:
        """The contents of such a buffer."""
        return buffer

    @abstractmethod
    def tally(self, recipe: TallyRecipe, inputs: dict[str, Any], sums: np.ndarray) -> None:
        """Fill ``sums`` from buffers of the device, and from arrays."""

    def __str__(self) -> str:
        return f"{self.kind}:{self.index} ({self.name})"

    @property
    def description(self) -> str:
        return str(self) if self.float64 else f"{self}, float32 only"

    def __repr__(self) -> str:
        return f"<Device {self.description}>"
