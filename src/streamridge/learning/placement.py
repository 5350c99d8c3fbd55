"""Which cell of a summary each row belongs to. There is a cell for each key, pane of the window, and fold."""

from typing import NamedTuple

import numpy as np

from streamridge.inputs.batch import Rows, stable_groups
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.weights import IN_TIME_ORDER
from streamridge.learning.summarise import Groups
from streamridge.memory import Timeline

EXPIRED = -1
"""The cell of rows that are already out of the window. They are summed only to be checked."""

ONLY_CELL: Integers = np.zeros(1, np.int64)


class Placement(NamedTuple):
    groups: Groups
    cells: Integers
    """Each group's cell, none twice."""
    seen: Integers
    """Rows per key, and `clocks` each key's newest position, with these rows counted."""
    clocks: Floats

    def among(self, wanted: np.ndarray) -> "Placement":
        """The same places, for some of the rows. The placement must have been made `by_row`."""
        order, bounds, times, clock = self.groups
        assert order is not None
        kept = wanted[order]
        bounds = np.concatenate([[0], np.cumsum(kept)])[bounds]
        groups = Groups(order[kept], np.unique(bounds), times, clock)
        return self._replace(groups=groups, cells=self.cells[np.diff(bounds) > 0])


def place(rows: Rows, timeline: Timeline, folds: int, seen: Integers, clocks: Floats, by_row: bool) -> Placement:
    in_runs = not (timeline.step and timeline.timed) or rows.time_span.rising
    if in_runs and not by_row and rows.keys is None and folds == 1:
        return _place_runs(rows, timeline, seen, clocks)
    return _place_rows(rows, timeline, folds, seen, clocks)


def _place_runs(rows: Rows, timeline: Timeline, seen: Integers, clocks: Floats) -> Placement:
    """Where each cell's rows are consecutive, nothing need be done per row."""
    n, before = rows.count, seen.item(0)
    oldest, newest, origin = float(before), before + n - 1.0, float(before)
    if timeline.timed:
        oldest, newest, rising = rows.time_span
        origin = IN_TIME_ORDER if rising else 0.0
    clock = max(clocks.item(0), newest)
    bounds, cells = np.array([0, n]), ONLY_CELL
    if timeline.step:
        panes = np.arange(max(timeline.first_pane(clock), timeline.pane(oldest)), timeline.pane(newest) + 1)
        edges = panes * timeline.step
        starts = (
            np.maximum(edges - before, 0) if rows.times is None else np.searchsorted(rows.picked(rows.times), edges)
        )
        bounds = np.concatenate([[0], starts.astype(np.int64), [n]])
        cells = np.concatenate([[EXPIRED], (panes % timeline.panes).astype(np.int64)])[np.diff(bounds) > 0]
        bounds = np.unique(bounds)
    groups = Groups(rows.chosen, bounds, rows.times, (timeline.rate, origin))
    return Placement(groups, cells, seen + n, np.array([clock], np.float64))


def _place_rows(rows: Rows, timeline: Timeline, folds: int, seen: Integers, clocks: Floats) -> Placement:
    keys = np.zeros(rows.count, np.int64) if rows.keys is None else rows.picked(rows.keys)
    new_seen = seen + np.bincount(keys, minlength=len(seen))
    cells, times, new_clocks = keys, rows.times, new_seen - 1.0
    if folds > 1 or (timeline.forgets and not timeline.timed):
        numbers = _row_numbers(keys, seen)
    if times is not None:
        positions, new_clocks = rows.picked(times), clocks.copy()
        np.maximum.at(new_clocks, keys, positions)
    elif timeline.forgets:
        positions, times = numbers, np.empty(rows.length)
        times[slice(None) if rows.chosen is None else rows.chosen] = numbers
    if timeline.step:
        panes = timeline.pane(positions)
        cells = cells * timeline.panes + (panes % timeline.panes).astype(np.int64)
    if folds > 1:
        labels = (
            numbers if rows.folds is None else np.where(rows.picked(rows.folds) < 0, numbers, rows.picked(rows.folds))
        )
        cells = cells * folds + labels % folds
    if timeline.step:
        cells[panes < timeline.first_pane(new_clocks[keys])] = EXPIRED
    order, cells, bounds = stable_groups(cells)
    order = order if rows.chosen is None else rows.chosen[order]
    return Placement(Groups(order, bounds, times, (timeline.rate, 0.0)), cells, new_seen, new_clocks)


def _row_numbers(keys: Integers, seen: Integers) -> Integers:
    """How many rows of its key came before each row."""
    if len(seen) == 1:
        return np.arange(seen[0], seen[0] + len(keys))
    order, present, bounds = stable_groups(keys)
    numbers = np.empty(len(keys), np.int64)
    numbers[order] = np.arange(len(keys)) + np.repeat(seen[present] - bounds[:-1], np.diff(bounds))
    return numbers
