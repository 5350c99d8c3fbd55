"""Scratch space for the live loop's kernels.

A brief call keeps the GIL from start to end, so all models and threads can share one space, and stay small.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from streamridge.kernels.columns import Floats, address_of, aligned_zeros
from streamridge.kernels.record import shape_of
from streamridge.kernels.solving.stacks import scratch_length
from streamridge.kernels.summing.gram import Workspace, new_workspace
from streamridge.store.bank import NARROW_COLUMNS

_WIDEST = shape_of(NARROW_COLUMNS - 2, 1)


class Scratch:
    """Room for any narrow model. Pages that are never touched cost nothing."""

    def __init__(self) -> None:
        self.workspace: Workspace = new_workspace(_WIDEST, NARROW_COLUMNS)
        self._values: Floats = aligned_zeros(scratch_length(_WIDEST))
        self.address = address_of(self._values)


shared_scratch = cache(Scratch)
_idle: list[Scratch] = []


@contextmanager
def own_scratch() -> Iterator[Scratch]:
    """For a long call, which lets go of the GIL."""
    try:
        scratch = _idle.pop()
    except IndexError:
        scratch = Scratch()
    yield scratch
    _idle.append(scratch)
