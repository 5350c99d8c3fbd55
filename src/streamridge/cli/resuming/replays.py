"""Which rows of a file the state already has."""

import argparse
import math

import numpy as np

from streamridge.cli.errors import CommandError
from streamridge.cli.files import Files
from streamridge.cli.memos import recall, replace_memos
from streamridge.cli.reading.cells import POINT, quoted, readings
from streamridge.cli.reading.containers import is_file
from streamridge.cli.reading.fingerprints import Fingerprint
from streamridge.cli.reading.reader import FileReader, ParsedRows, Request
from streamridge.cli.reading.table import Floats, Mask
from streamridge.cli.reading.times import is_date, iso_seconds
from streamridge.cli.resuming.known_files import OPENING, KnownFiles, LearnedFile
from streamridge.cli.resuming.offsets import Covered, FileOffsets
from streamridge.distributed.partitioned import Stream


class Replays:
    def __init__(self, ridge: Stream, files: Files, options: argparse.Namespace) -> None:
        self._files, self._options = files, options
        self._known_files = KnownFiles(ridge)
        self._covered = _covered(ridge, options) if options.offset else None

    def start(self, path: str) -> "FilePass":
        if self._covered:
            return _ByOffsets(path, self._known_files, self._covered, self._options)
        files, as_new = self._files, self._options.as_new
        start = self._known_files.learned_part(path, files.paths, files.conventions, as_new=as_new)
        return FilePass(path, self._known_files, start)

    def save_in(self, ridge: Stream) -> None:
        if self._covered:
            self._covered.save_in(ridge)
            self._known_files.forget_nameless()
        self._known_files.save_in(ridge)


class FilePass:
    """One reading of a file, whose known rows are those of the learned file that it starts with."""

    def __init__(self, path: str, known_files: KnownFiles, start: LearnedFile | None) -> None:
        self._path, self._known_files, self._start = path, known_files, start
        self.fingerprint = Fingerprint(sorted({OPENING, start.length if start else OPENING}))
        self.known_length = start.length if start else 0
        self._last_row = 0  # the last line that the state has a row from
        self._has_left_out_rows = False

    def request(self, reader: FileReader) -> Request:
        """The columns that must be read for `known`."""
        return Request()

    def known(self, rows: ParsedRows) -> Mask:
        return rows.lines <= self.known_length

    def counted(self, rows: ParsedRows, is_counted: Mask) -> None:
        """Hear which rows the state has, now that it has been offered the new ones."""
        self._last_row = int(rows.lines[is_counted].max(initial=self._last_row))
        self._has_left_out_rows |= not is_counted.all()

    def finish(self, reader: FileReader) -> None:
        if self._start and not self._start.was_named(self._path):
            reader.notes.append(f"{self._path} was learned before as {self._start.name}; only later lines count")
        # If no new row could be used, an option may be lacking, and the next run must not take those rows for learned.
        was_read_in_vain = self._has_left_out_rows and self._last_row <= self.known_length
        if is_file(self._path) and not was_read_in_vain:
            self._known_files.note(self._path, self.fingerprint, self._start)
            self._known_files.note_rows_above_footer(self.fingerprint, self._last_row)


class _ByOffsets(FilePass):
    def __init__(self, path: str, known_files: KnownFiles, covered: Covered, options: argparse.Namespace) -> None:
        super().__init__(path, known_files, start=None)
        self._covered, self._as_new, self._has_time_format = covered, options.as_new, bool(options.time_format)

    def request(self, reader: FileReader) -> Request:
        self._offsets = FileOffsets(self._covered, reader.table)
        column, table = self._covered.column, reader.table
        self._are_numbers = table.find(column) in reader.numeric
        if cells := reader.samples.get(table.find(column)):
            where = f"{column!r} in {table.name}"
            if not (self._are_numbers or self._has_time_format or any(map(is_date, cells))):
                raise CommandError(
                    f"{where} holds text, such as {quoted(cells[0])}; give --offset a column of numbers or of times, "
                    "with --time-format if these are times"
                )
            self._covered.expect("numbers" if self._are_numbers else "times", where)
        return Request(numbers=[column]) if self._are_numbers else Request(times=[column])

    def known(self, rows: ParsedRows) -> Mask:
        return self._offsets.known(rows, self._offsets_of(rows))

    def counted(self, rows: ParsedRows, is_counted: Mask) -> None:
        offsets = self._offsets_of(rows)
        self._offsets.counted(rows, offsets, is_counted & ~np.isnan(offsets))

    def finish(self, reader: FileReader) -> None:
        self._offsets.finish(is_vouched_for=self._as_new or self._known_files.has(self.fingerprint))
        super().finish(reader)

    def _offsets_of(self, rows: ParsedRows) -> Floats:
        return (rows.numbers if self._are_numbers else rows.times)[self._covered.column]


def check_apart(ridge: Stream, other: Stream, refusal: str, *, as_new: bool) -> None:
    """Refuse to merge states that may have learned the same rows."""
    ours, theirs = KnownFiles(ridge), KnownFiles(other)
    ours.check_apart_from(theirs, refusal, as_new=as_new)
    theirs.check_apart_from(ours, refusal, as_new=as_new)
    for column in recall(ridge, "offset"):
        if not as_new and Covered(ridge, column).overlaps(Covered(other, column)):
            raise CommandError(
                f"{refusal}: their spans of {column!r} overlap, so rows could count twice; "
                "give --as-new if they share no rows"
            )


def drop_partial_offsets(ridge: Stream, other: Stream) -> None:
    """Before a merge. Offsets that cover only one state's rows would pass the other's for new."""
    both_have_offsets = recall(ridge, "offsets") and recall(other, "offsets")
    if not both_have_offsets or recall(ridge, "offset") != recall(other, "offset"):
        replace_memos(ridge, "offsets", {})
        replace_memos(other, "offsets", {})


def _covered(ridge: Stream, options: argparse.Namespace) -> Covered:
    covered = Covered(ridge, options.offset)
    if options.after is not None:
        offset = readings(options.after).get(POINT, iso_seconds(options.after))
        if not math.isfinite(offset):
            raise CommandError(f"--after is {options.after!r}; expected a number, or a time such as 2025-05-13T09:30")
        covered.expect("numbers" if readings(options.after) else "times", "--after")
        covered.add_all_up_to(offset)
    elif ridge.n_rows and not covered.spans:
        raise CommandError(
            f"{options.out} has rows that it learned without --offset {options.offset}; "
            f"give --after with the greatest {options.offset!r} among them, this once"
        )
    return covered
