"""What daskode installs on a cluster, and what it asks the workers before a solve."""

from __future__ import annotations

import asyncio
import contextlib
import threading
import weakref
from dataclasses import replace
from typing import Any

import numpy as np
from distributed import SchedulerPlugin, WorkerPlugin

from ..errors import DeviceError
from ..integrate import Recipe
from ..runtime import registry
from .pool import Pool, pool_of


class DevicePlugin(WorkerPlugin):
    """The Dask worker plugin that gives each GPU of a host to one of its workers.

    `solve` registers it. Register it yourself to choose the devices, or start the workers with
    ``--preload daskode.preload``. A worker that gets no device solves on its cores.

    Parameters
    ----------
    device : str, optional
        The devices to share out for ``device="auto"``, such as "opencl". By default, all GPUs.
    """

    name = "daskode-devices"

    def __init__(self, device: str | None = None):
        self.device = device and str(device).lower()
        registry.parse(self.device or "auto")

    def setup(self, worker: Any) -> None:
        pool = pool_of(worker)
        if self.device:
            pool.preferred = self.device
            pool.release()
        # A driver takes a second to load, and the worker must not stall.
        threading.Thread(target=pool.claim_first, name="daskode", daemon=True).start()

    def teardown(self, worker: Any) -> None:
        pool = pool_of(worker)
        if self.device:
            pool.preferred = "auto"
        pool.release()


class Permits(SchedulerPlugin):
    """Lets one task write a chunk, of all that solve it, and none that is no longer wanted."""

    name, idempotent = "daskode-permits", True

    async def start(self, scheduler: Any) -> None:
        holders: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()

        def permit(key: str, chunk: str) -> bool:
            task = scheduler.tasks.get(key)
            return task is not None and holders.setdefault(chunk, task) is task

        scheduler.handlers["daskode_permit"] = permit


def _look(pool: Pool, name: str, recipe: Recipe) -> tuple[str | None, bool, list[str]]:
    try:
        with pool.lend(name, recipe, wait=False) as device:
            return None, device.gpu, registry.faults()
    except DeviceError as error:
        return str(error), False, []


async def _look_aside(name: str, recipe: Recipe, dask_worker: Any) -> Any:
    return await asyncio.to_thread(_look, pool_of(dask_worker), name, recipe)


def survey(client: Any, name: str, recipe: Recipe) -> bool:
    """Have the workers find and check their devices for a solve. Gives whether any is a GPU."""
    if name == "cpu":
        return False
    plugin: Any = DevicePlugin()
    plugin.idempotent = True  # so that it does not replace the user's
    with contextlib.suppress(OSError):  # a worker may leave just now
        client.register_plugin(plugin)
    model = recipe.model  # its data is to travel only once, with the job
    bare = replace(model, tables=replace(model.tables, values=np.zeros(1)), externals=None)
    answers = client.run(_look_aside, name, replace(recipe, model=bare), on_error="ignore")
    for address, (objection, _, faults) in answers.items():
        if objection:
            raise DeviceError(f"on the worker {address}, {objection}")
        registry.report([f"on {address.rpartition(':')[0]}, {fault}" for fault in faults])
    named_gpu = registry.parse(name)[0] in ("cuda", "hip", "metal")
    return named_gpu or any(gpu for _, gpu, _ in answers.values())
