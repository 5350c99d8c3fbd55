"""The total of a window's panes, in a constant number of merges per step and with no subtraction."""

from collections.abc import Callable

from streamridge.kernels.columns import Floats
from streamridge.moments import merged


class PaneQueue:
    """A two-stack queue that flips at fixed panes, so that the order of merges never depends on past reads.

    The window is the panes before the last boundary, totalled backwards from it, plus those since, totalled forwards.
    """

    def __init__(self, panes: int) -> None:
        self._epoch = max(1, panes - 1)
        self._boundary = 0
        self._before: list[Floats | None] = []  # entry i: the i + 1 panes before the boundary
        self._since: list[Floats | None] = []  # entry i: the i + 1 panes from the boundary on

    def invalidate(self, oldest: int, newest: int) -> None:
        """Forget the totals that include any of these panes."""
        if newest >= self._boundary:
            del self._since[max(0, oldest - self._boundary) :]
        if oldest < self._boundary:
            del self._before[max(0, self._boundary - 1 - newest) :]

    def total(self, first: int, last: int, pane: Callable[[int], Floats | None]) -> Floats | None:
        """The total of panes `first` to `last`, given each one's records (None if it is empty)."""
        boundary = last - last % self._epoch
        if boundary != self._boundary:
            self._boundary, self._before, self._since = boundary, [], []
        del self._before[boundary - first :]
        older = _extend(self._before, range(boundary - 1, first - 1, -1), pane)
        return _join(older, _extend(self._since, range(boundary, last + 1), pane))


def _extend(totals: list[Floats | None], panes: range, pane: Callable[[int], Floats | None]) -> Floats | None:
    for number in panes[len(totals) :]:
        totals.append(_join(totals[-1] if totals else None, pane(number)))
    return totals[-1] if totals else None


def _join(first: Floats | None, second: Floats | None) -> Floats | None:
    return second if first is None else first if second is None else merged(first, second)
