"""Rows of totals and means, which a spreadsheet puts among its rows of data.

A row is left out if it is labelled as a total, it is the sum of the rows above it, and the table ends with such a row.
Where only its label or only its numbers make a total or a mean of a row, the run stops. Any other row is data.
"""

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from streamridge.cli.errors import CommandError
from streamridge.cli.reading.arrays import text_matching
from streamridge.cli.reading.conventions import Conventions
from streamridge.cli.reading.table import CellBlock, FileTable, Floats, Mask

_TOTAL = r"(?i)^\s*(grand |sub-?)?totals?\b"
_ONLY_TOTAL = rf"{_TOTAL}\W*$"  # unlike "Total fat", this raises a doubt even if the row is no sum
_ALSO_A_NAME = r"(?i)^\s*total\b"  # as of a firm, so within the table it raises none
_MEAN = r"(?i)^\s*(grand |overall )?(averages?|avg|means?)\b"

_ROUNDING = 0.005  # published rows are rounded after they were added
_CLOSER_THAN_CHANCE = 1e-4
_FEWEST_ROWS_UNLABELLED = 5  # in 1, 2, 3 the last is also the sum
_MOST_SUBTOTALS_WITHIN_ONE = 100


@dataclass(frozen=True)
class _Tally:
    """Of each column's own numbers, since a spreadsheet also counts a row that has a gap in another column."""

    counts: Floats | float = 0.0
    sums: Floats | float = 0.0
    least: Floats | float = np.inf
    greatest: Floats | float = -np.inf

    def including(self, columns: Floats) -> "_Tally":
        known = ~np.isnan(columns)
        return _Tally(
            self.counts + known.sum(axis=1),
            self.sums + columns.sum(axis=1, where=known),
            np.fmin(self.least, np.fmin.reduce(columns, axis=1, initial=np.inf)),
            np.fmax(self.greatest, np.fmax.reduce(columns, axis=1, initial=-np.inf)),
        )

    @property
    def means(self) -> Floats:
        return np.asarray(self.sums / np.maximum(self.counts, 1))


@dataclass(frozen=True)
class _Row:
    line: int
    numbers: Floats
    above: _Tally  # the rows before it that are no totals

    def is_sum_since_any(self, earlier_sums: Collection[Floats | float]) -> bool:
        """In half of its numbers, as others may be rates. A zero tells nothing."""
        telling = np.abs(self.numbers) > 0
        sums = np.array([self.above.sums - earlier for earlier in earlier_sums])
        agreeing = (np.abs(self.numbers - sums) <= _ROUNDING * np.abs(sums)) & telling
        return bool(2 * agreeing.sum(axis=1).max() >= max(telling.sum(), 1))

    def is_rounded_mean(self) -> bool:
        agreeing = np.abs(self.numbers - self.above.means) <= list(map(_last_digit, self.numbers))
        return bool(np.any(self.above.counts) and 2 * agreeing.sum() >= len(self.numbers))

    def is_sum_beyond_chance(self) -> bool:
        """Among small whole numbers a row can be the sum by chance, but then it is seldom also the greatest."""
        is_greatest = self.numbers > np.maximum(self.above.greatest, 0)
        agreeing = np.isclose(self.numbers, self.above.sums, _ROUNDING, 0) & is_greatest
        return bool(agreeing.sum() >= max(len(self.numbers) / 2, 2))

    def is_mean_beyond_chance(self) -> bool:
        """Ordinary rows lie near the means of columns that barely vary or are mostly 0, so those must agree better."""
        above, means = self.above, self.above.means
        scale = np.min([abs(means), above.greatest - means, means - above.least], axis=0)
        agreeing = abs(self.numbers - means) < _CLOSER_THAN_CHANCE * scale
        telling = (above.least != above.greatest) & ~np.isnan(self.numbers)
        has_fractions = (self.numbers[telling] % 1).any()  # small whole numbers often equal their means
        return bool(agreeing[telling].all() and telling.sum() >= 2 and has_fractions)


class Totals:
    """It must be shown a table's blocks in order, and then be told to `finish`."""

    def __init__(self, table: FileTable, label_columns: Collection[str], conventions: Conventions) -> None:
        self._table, self._label_columns, self._conventions = table, label_columns, conventions
        self._tally = _Tally()
        self._sums_at_totals: deque[Floats | float] = deque(maxlen=_MOST_SUBTOTALS_WITHIN_ONE)
        self._last_row: _Row | None = None  # of the usable rows that are no totals
        self._last_total_line = 0
        self._called_mean: list[_Row] = []  # the first two
        self._last_is_called_total = False
        self._first_used_despite_label = 0

    def among(self, block: CellBlock, numbers: list[Floats], usable: Mask) -> Mask:
        """Which rows of the block are to be left out. `numbers` are its columns."""
        is_total = np.zeros(len(block.lines), dtype=bool)
        if self._table.separator is None or self._conventions.totals == "keep":
            return is_total
        called_total = self._labelled(block, _TOTAL)
        if self._conventions.totals == "drop":
            is_total |= called_total
        if not numbers:
            return is_total
        called_mean = self._labelled(block, _MEAN) & (len(self._called_mean) < 2)
        only_total = also_a_name = called_total
        if called_total.any():
            only_total, also_a_name = self._labelled(block, _ONLY_TOTAL), self._labelled(block, _ALSO_A_NAME)

        # Rows are judged one at a time, but only those that can matter: the labelled ones, and the last of data.
        judged = called_total | (called_mean & (np.cumsum(called_mean) <= 2))
        judged[np.flatnonzero(usable & ~called_total)[-1:]] = True
        columns, tallied = np.array(numbers), 0
        for index in np.flatnonzero(judged):
            self._tally = self._tally.including(columns[:, tallied:index])
            row = _Row(block.lines[index], columns[:, index], self._tally)
            is_total[index] |= called_total[index] and row.is_sum_since_any([0.0, *self._sums_at_totals])
            tallied = index + is_total[index]
            if is_total[index]:
                self._sums_at_totals.append(row.above.sums)
                self._last_total_line = row.line
            elif usable[index]:
                if only_total[index] and not (also_a_name[index] and np.any(row.above.counts)):
                    raise self._doubt_about_label(row.line)
                if called_total[index]:
                    self._first_used_despite_label = self._first_used_despite_label or row.line
                self._last_row, self._last_is_called_total = row, only_total[index]
            if called_mean[index]:
                self._called_mean.append(row)
        self._tally = self._tally.including(columns[:, tallied:])
        return is_total

    def finish(self) -> list[str]:
        """Returns notes for the user."""
        if not (last := self._last_row):
            return []
        numbers_below = np.sum(self._tally.counts - last.above.counts) - np.count_nonzero(~np.isnan(last.numbers))
        if self._last_is_called_total and not numbers_below and self._last_total_line < last.line:
            raise self._doubt_about_label(last.line)
        if 0 < self._last_total_line < last.line and self._conventions.totals != "drop":
            raise self._doubt_about_label(self._last_total_line, "the table goes on, and ends without one")
        if len(self._called_mean) == 1 and self._called_mean[0].is_rounded_mean():  # one that comes twice is a level
            raise self._doubt_about_numbers(self._called_mean[0].line, "mean")
        if np.max(last.above.counts) >= _FEWEST_ROWS_UNLABELLED:
            if last.is_sum_beyond_chance():
                raise self._doubt_about_numbers(last.line, "sum")
            if last.is_mean_beyond_chance():
                raise self._doubt_about_numbers(last.line, "mean")
        if line := self._first_used_despite_label:
            return [f"{self._table.place(line)} is labelled like a total but is no sum, so it was used (see --totals)"]
        return []

    def _labelled(self, block: CellBlock, pattern: str) -> Mask:
        found = np.zeros(len(block.lines), dtype=bool)
        for column in self._label_columns:
            found |= text_matching(block.cells(column), pattern)
        return found

    def _doubt_about_label(self, line: int, doubt: str = "is not the sum of the rows above it") -> CommandError:
        return CommandError(
            f"{self._table.place(line)} is labelled as a total, but {doubt}; "
            "give --totals drop to leave such rows out, or --totals keep to use them"
        )

    def _doubt_about_numbers(self, line: int, figure: str) -> CommandError:
        return CommandError(
            f"{self._table.place(line)} is the {figure} of the rows above it; give --lines "
            f"{self._conventions.lines.first}-{line - 1} if it is a footer, or --totals keep to use it"
        )


def _last_digit(number: float) -> float:
    """What its last digit is worth. A spreadsheet shows about ten digits at most.

    >>> _last_digit(2.25), _last_digit(140.0)
    (0.01, 1.0)
    """
    exponent = Decimal(f"{number:.9g}").as_tuple().exponent
    return 10.0**exponent if isinstance(exponent, int) else np.nan
