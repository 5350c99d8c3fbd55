"""Scratch space for the live loop's kernels. It belongs to a thread, so that models stay small.

A signal handler runs on the thread that it interrupts, but only while that runs Python. So a thread's scratch space is
good for one call of a kernel that runs no Python, and holds nothing from one call to the next. Space that is needed
for longer is popped from a list of idle ones, which makes it the caller's alone until it is put back.
"""

import threading

from streamridge.kernels.columns import Floats, address_of, aligned_zeros
from streamridge.kernels.record import shape_of
from streamridge.kernels.solving.stacks import scratch_length
from streamridge.kernels.summing.gram import Workspace, new_workspace
from streamridge.store.bank import NARROW_COLUMNS

_WIDEST = shape_of(NARROW_COLUMNS - 2, 1)
_of_thread = threading.local()


class Scratch:
    """Room for any narrow model. Pages that are never touched cost nothing."""

    def __init__(self) -> None:
        self.workspace: Workspace = new_workspace(_WIDEST, NARROW_COLUMNS)
        self._values: Floats = aligned_zeros(scratch_length(_WIDEST))
        self.address = address_of(self._values)


def thread_scratch() -> Scratch:
    """Ask for it at each call: it goes when its thread does."""
    try:
        scratch: Scratch = _of_thread.scratch
    except AttributeError:
        scratch = vars(_of_thread).setdefault("scratch", Scratch())  # a signal handler may have made one meanwhile
    return scratch
