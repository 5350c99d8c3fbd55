"""Stopping at a last row that is a spreadsheet's footer: the sum or the mean of the rows above it."""

from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from streamridge.cli.errors import CommandError
from streamridge.cli.reading.conventions import Conventions
from streamridge.cli.reading.table import Block, FileTable, Floats, Mask
from streamridge.cli.reading.totals import ROUNDING, labelled

_MEAN_LABEL = r"(?i)^\s*(grand |overall )?(averages?|avg|means?)\b"
_FEWEST_ROWS_UNLABELLED = 5  # in 1, 2, 3 the last is also the sum
_CLOSER_THAN_CHANCE = 1e-4


@dataclass(frozen=True)
class _ColumnTally:
    """Of each column's own numbers, since a spreadsheet also counts a row that has a gap in another column."""

    counts: Floats | float = 0.0
    sums: Floats | float = 0.0
    least: Floats | float = np.inf
    greatest: Floats | float = -np.inf

    def including(self, columns: Floats) -> "_ColumnTally":
        known = ~np.isnan(columns)
        return _ColumnTally(
            self.counts + known.sum(axis=1),
            self.sums + columns.sum(axis=1, where=known),
            np.fmin(self.least, np.fmin.reduce(columns, axis=1, initial=np.inf)),
            np.fmax(self.greatest, np.fmax.reduce(columns, axis=1, initial=-np.inf)),
        )

    @property
    def means(self) -> Floats:
        return np.asarray(self.sums / np.maximum(self.counts, 1))


class LastRow:
    """Judges the last usable row, and a row labelled as a mean, which others such as Max may follow.

    It must be shown a table's blocks in order, and then be told to `finish`.
    """

    def __init__(self, table: FileTable, label_columns: Collection[str], conventions: Conventions) -> None:
        self._table, self._label_columns, self._first_line = table, label_columns, conventions.lines.first
        self._is_wanted = table.separator is not None and conventions.totals != "keep"
        self._line = 0
        self._row = np.zeros(0)
        self._above = self._all = _ColumnTally()
        self._lines_labelled_mean: list[int] = []  # the first two
        self._first_is_mean = False

    def see(self, block: Block, numbers: list[Floats], is_total: Mask, usable: Mask) -> None:
        if not (self._is_wanted and numbers):
            return
        columns, last = np.array(numbers), 0
        columns[:, is_total] = np.nan
        if len(self._lines_labelled_mean) < 2:
            rows = np.flatnonzero(labelled(block, self._label_columns, _MEAN_LABEL))[:2]
            if len(rows) and not self._lines_labelled_mean:
                self._first_is_mean = _is_rounded_mean(columns[:, rows[0]], self._all.including(columns[:, : rows[0]]))
            self._lines_labelled_mean += block.lines[rows].tolist()
        if usable.any():
            last = np.flatnonzero(usable)[-1]
            self._above = self._all = self._all.including(columns[:, :last])
            self._row, self._line = columns[:, last], block.lines[last]
        self._all = self._all.including(columns[:, last:])

    def finish(self) -> None:
        line, needs_no_label = self._line, np.max(self._above.counts) >= _FEWEST_ROWS_UNLABELLED
        if self._first_is_mean and len(self._lines_labelled_mean) == 1:  # a label that comes twice is a level
            line, kind = self._lines_labelled_mean[0], "mean"
        elif needs_no_label and self._is_sum():
            kind = "sum"
        elif needs_no_label and self._is_exact_mean():
            kind = "mean"
        else:
            return
        raise CommandError(
            f"{self._table.place(line)} is the {kind} of the rows above it; give --lines "
            f"{self._first_line}-{line - 1} if it is a footer, or --totals keep to use it"
        )

    def _is_sum(self) -> bool:
        """Among small whole numbers a row can be the sum by chance, but then it is seldom also the greatest."""
        is_greatest = self._row > np.maximum(self._above.greatest, 0)
        agreeing = np.isclose(self._row, self._above.sums, ROUNDING, 0) & is_greatest
        return bool(agreeing.sum() >= max(len(self._row) / 2, 2))

    def _is_exact_mean(self) -> bool:
        """Ordinary rows lie near the means of columns that barely vary or are mostly 0, so those must agree better."""
        above, means = self._above, self._above.means
        scale = np.min([abs(means), above.greatest - means, means - above.least], axis=0)
        agreeing = abs(self._row - means) < _CLOSER_THAN_CHANCE * scale
        tells_nothing = (above.least == above.greatest) | np.isnan(self._row)
        telling = self._row[~tells_nothing]
        has_fractions = (telling % 1).any()  # small whole numbers often equal their means
        return bool((agreeing | tells_nothing).all() and len(telling) >= 2 and has_fractions)


def _is_rounded_mean(row: Floats, above: _ColumnTally) -> bool:
    agreeing = abs(row - above.means) <= list(map(_last_digit, row))
    return bool(np.any(above.counts) and 2 * agreeing.sum() >= len(row))


def _last_digit(number: float) -> float:
    """What its last digit is worth. A spreadsheet shows about ten digits at most.

    >>> _last_digit(2.25), _last_digit(140.0)
    (0.01, 1.0)
    """
    exponent = Decimal(f"{number:.9g}").as_tuple().exponent
    return 10.0**exponent if isinstance(exponent, int) else np.nan
