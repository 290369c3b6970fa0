"""Share a host's devices among its workers, and a worker's among its tasks."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
import tempfile
import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import DeviceError
from ..integrate import Recipe
from ..runtime import registry
from ..runtime.device import Device

# With two tasks on a GPU, one computes while the other prepares or copies.
_TASKS_A_DEVICE = 2


def current_worker() -> Any:
    """The Dask worker whose task this thread is running, if any."""
    # Nothing is imported, since another thread may be halfway through importing `distributed`.
    state = getattr(sys.modules.get("distributed.worker"), "thread_state", None)
    return state and getattr(state, "execution_state", {}).get("worker")


def find_client(client: Any) -> Any:
    """The client to use, or None for this machine. A task never waits on its own cluster."""
    if client is False or (
        client is None and ("distributed" not in sys.modules or current_worker())
    ):
        return None
    import distributed  # which waits for another thread's import, as that of a submodule does not

    if client is None:
        try:
            return distributed.default_client()
        except ValueError:
            return None
    if not isinstance(client, distributed.Client):
        raise TypeError(
            f"client must be a distributed.Client or False, not {type(client).__name__}"
        )
    if client.status != "running":
        raise ValueError(f"the client is {client.status}. Open one, or pass client=False")
    return client


class Pool:
    """The devices of a worker of the ``cluster`` at some address, or else of this process.

    A worker owns a device by a lock on a file, which ends with its process. It takes a further one
    only while all of its own are busy. ``preferred`` names those that it takes for "auto".
    """

    def __init__(self, cluster: str | None = None):
        self.cluster, self.preferred = cluster, "auto"
        self.owned: dict[Device, Any] = {}
        self.tasks: Counter[Device] = Counter()
        self.turns: dict[Device, Any] = defaultdict(lambda: threading.Semaphore(_TASKS_A_DEVICE))
        self.lock = threading.Lock()

    def _claim(self, device: Device) -> bool:
        if self.cluster and device not in self.owned and device is not registry.cpu:
            import filelock

            card = f"{Path.home()} {self.cluster} {device.card or device}"
            name = f"daskode-{hashlib.sha256(card.encode()).hexdigest()[:32]}.lock"
            lock = filelock.FileLock(Path(tempfile.gettempdir(), name), thread_local=False)
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                return False
            except (OSError, NotImplementedError):  # better to share a GPU than to leave it idle
                pass
            self.owned[device] = lock
        return True

    def claim_first(self) -> None:
        """Take one device now, before another worker's tasks take them all."""
        with contextlib.suppress(DeviceError):
            found = registry.named(self.preferred)
            with self.lock:
                any(map(self._claim, [*self.owned, *found]))

    def release(self) -> None:
        with self.lock:
            while self.owned:
                self.owned.popitem()[1].release()

    def candidates(self, name: str, recipe: Recipe) -> list[Device]:
        if name == "auto" and self.preferred != "auto":
            try:
                return registry.candidates(self.preferred, recipe)
            except DeviceError:
                return registry.candidates("cpu", recipe)
        found = registry.candidates(name, recipe)
        return found if self.cluster or found[0].gpu else found[:1]

    def _pick(self, name: str, recipe: Recipe) -> Device:
        found = self.candidates(name, recipe)
        with self.lock:
            by_load = sorted(
                found, key=lambda device: (self.tasks[device], device not in self.owned)
            )
            # A device that was asked for by name is shared, if others own all of its kind.
            last = registry.cpu if name == "auto" else found[os.getpid() % len(found)]
            device = next(filter(self._claim, by_load), last)
            self.tasks[device] += 1
        return device

    @contextlib.contextmanager
    def lend(self, name: str, recipe: Recipe, wait: bool = True) -> Iterator[Device]:
        """The device for one task, which has passed its check, once it is the task's turn."""
        while True:
            device = self._pick(name, recipe)
            try:
                if registry.passes_check(device, recipe.real):
                    with self.lock:
                        turn = self.turns[device]
                    with turn if wait and device is not registry.cpu else contextlib.nullcontext():
                        yield device
                    return
                if device is registry.cpu:  # the last resort. By name, the next pick raises
                    name = "cpu"
            finally:
                with self.lock:
                    self.tasks[device] -= 1

    def for_one_solve(self, name: str, recipe: Recipe) -> list[Device]:
        """All the GPUs of this machine that suit it. In a task, one of the worker's devices."""
        with self.lend(name, recipe, wait=False) as first:
            others = () if self.cluster else self.candidates(name, recipe)
        found = [device for device in others if registry.passes_check(device, recipe.real)] or [
            first
        ]
        registry.report(registry.faults() if name != "cpu" else [])
        return found


_here = Pool()
_of_workers: weakref.WeakKeyDictionary[Any, Pool] = weakref.WeakKeyDictionary()


def pool_of(worker: Any) -> Pool:
    return _of_workers.setdefault(worker, Pool(worker.scheduler.address)) if worker else _here
