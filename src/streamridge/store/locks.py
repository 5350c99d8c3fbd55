"""Locks that survive a fork: the child never inherits a model in the middle of another thread's update."""

import os
import threading
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

Lock = Any
"""An RLock. Its `_is_owned`, on which `threading.Condition` relies too, tells a signal handler from another thread."""

_locks: "WeakValueDictionary[int, threading.RLock]" = WeakValueDictionary()
_numbers = count()
_forking = threading.RLock()
_held: "list[threading.RLock]" = []


def new_lock() -> Lock:
    """A re-entrant lock. No thread may wait for one of these while it holds another."""
    lock = _locks[next(_numbers)] = threading.RLock()
    return lock


def _hold_all() -> None:
    for lock in [_forking, *(reference() for reference in _locks.valuerefs())]:
        if lock is not None:
            lock.acquire()
            _held.append(lock)


def _release_all() -> None:
    while _held:
        lock = _held.pop()
        lock.release()
        if lock is _forking:
            return


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_hold_all, after_in_parent=_release_all, after_in_child=_release_all)
