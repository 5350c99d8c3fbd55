"""Threads for kernels that release the GIL.

Numba's own `parallel=True` is not used: its OpenMP layer kills forked children, and its fallback aborts on
concurrent calls. Threads of a standard pool have neither trouble, and sleep when idle.
"""

import math
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from streamridge.kernels.columns import Integers


def _quotas(root: Path) -> Iterator[float]:
    """The CPU quotas, in cores, of this process's control groups (version 1 or 2) and of their ancestors."""
    mount = root / "sys/fs/cgroup"
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = Path(name.lstrip("/"))
        for ancestor in (group, *group.parents):
            folder = mount / ("cpu" if controllers else "") / ancestor
            with suppress(OSError, ValueError):  # no such file, or "max"
                quota, period = map(int, " ".join((folder / file).read_text() for file in files).split())
                if quota > 0:
                    yield quota / period


@cache
def available_cores(root: Path = Path("/")) -> int:
    """The cores this process may use, given its affinity, its container's quota and the usual variables."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    with suppress(OSError):
        limits += [math.ceil(quota) for quota in _quotas(root)]
    variables = (os.environ.get(name, "") for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"))
    limits += [int(value) for value in variables if value.isdecimal()]
    return max(1, min(limits))


@cache
def _executor(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads - 1, thread_name_prefix="streamridge")


NO_MORE_TASKS = 1 << 62
_submitting = threading.local()


def run_tasks(work: Callable[[Integers], object], wanted: int, threads: int) -> None:
    """Call `work(counter)` on up to `wanted` of `threads` threads, this one included, and wait for them.

    Each call claims tasks from the shared counter until none is left, so a worker that starts late costs nothing.
    `work` must keep alive all the memory it touches: after a second KeyboardInterrupt, workers finish on their own.
    """
    counter = np.zeros(1, np.int64)
    # A signal handler that came into the middle of `submit` would wait for ever for the pool's lock.
    if wanted <= 1 or threads <= 1 or getattr(_submitting, "now", False):
        work(counter)
        return
    workers: list[Future[object]] = []
    try:
        _submitting.now = True
        with suppress(RuntimeError):  # at interpreter exit, or out of threads: the caller does it all
            for _ in range(min(wanted, threads) - 1):
                workers.append(_executor(threads).submit(work, counter))
        _submitting.now = False
        work(counter)
    finally:
        _submitting.now, counter[0] = False, NO_MORE_TASKS
        for future in workers:
            if not future.cancel():
                future.result()


def _forget_threads() -> None:
    _executor.cache_clear()
    available_cores.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
