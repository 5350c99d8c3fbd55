"""Knowing a file again, by the length and the hash of all that was learned from it.

- A file that starts with exactly that content has grown, whatever its name.
- A known name with other content is refused.
- Anything else is a new file.
"""

import os
from bisect import insort
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from streamridge.cli.errors import CommandError
from streamridge.cli.memos import recall, replace_memos
from streamridge.cli.reading.containers import is_file
from streamridge.cli.reading.conventions import Conventions
from streamridge.cli.reading.fingerprints import Fingerprint
from streamridge.cli.reading.reader import FileReader, ParsedRows, Request
from streamridge.cli.reading.source import open_table
from streamridge.cli.reading.table import Mask
from streamridge.distributed.partitioned import Stream

OPENING = 100  # lines. Their hash rules out most files without reading on
_ANY_FOLDER = "*/"  # before a name whose folder is not known


@dataclass
class LearnedFile:
    names: list[str]  # its path as it was typed, and in full. A name belongs to the latest content under it
    length: int
    digest: str
    opening: str | None = None  # the digest of the first lines, if it has so many
    is_outgrown: bool = False  # a longer file that starts with this one was learned

    @property
    def name(self) -> str:
        return self.names[0].removeprefix(_ANY_FOLDER) if self.names else "a file whose name has been used again"

    def was_named(self, path: str) -> bool:
        return any(name in self.names for name in _ways_to_name(path))


class KnownFiles:
    """The files that a state has learned, indexed so that thousands of them stay quick."""

    def __init__(self, ridge: Stream) -> None:
        self._by_digest: dict[str, LearnedFile] = {}
        self._by_name: dict[str, LearnedFile] = {}
        self._openings: set[str | None] = set()
        self._lengths = [OPENING]
        for memo in recall(ridge, "file"):
            self._add(LearnedFile(**memo | {"names": list(memo["names"])}))

    def save_in(self, ridge: Stream) -> None:
        replace_memos(ridge, "file", {digest: asdict(file) for digest, file in self._by_digest.items()})

    def next_lines(self) -> dict[str, int]:
        return {file.name: file.length + 1 for file in self._by_digest.values() if file.names}

    def has(self, fingerprint: Fingerprint) -> bool:
        return fingerprint.digest() in self._by_digest

    def learned_part(
        self, path: str, paths: Sequence[str], conventions: Conventions, *, as_new: bool
    ) -> LearnedFile | None:
        """What the file starts with, or None if it is new. `paths` are all the files of this run."""
        starts, length = self._starts_of(path, conventions)
        longest = max(starts, key=lambda file: file.length, default=None)
        if longest and not (longest.is_outgrown and length > longest.length):
            return longest
        if as_new:
            return None
        if longest:
            raise _could_count_twice(f"{path} starts like a file that was learned, but then goes on in another way")
        if namesake := self._namesake(path):
            others = (other for other in paths if other != path)
            if not any(namesake in self._starts_of(other, conventions)[0] for other in others):  # as a rotated log does
                raise _could_count_twice(f"{path} was learned before, and no longer starts with what was learned")
        return None

    def note(self, path: str, fingerprint: Fingerprint, start: LearnedFile | None) -> None:
        """Record a file that has been read to its end, and that had `start` for its learned part."""
        if start and fingerprint.digests.get(start.length, start.digest) != start.digest:
            raise CommandError(f"{path} was replaced while it was being read; run the command again")
        if start and fingerprint.length < start.length:  # its last line was learned, and now waits for its end
            return
        digest = fingerprint.digest()
        file = self._by_digest.get(digest) or LearnedFile(
            [], fingerprint.length, digest, fingerprint.digests.get(OPENING)
        )
        for name in _names(path):
            if name in self._by_name:
                self._by_name[name].names.remove(name)
            file.names.append(name)
        if start and start is not file:
            start.is_outgrown = True
            if not start.names:  # or a log that is read every minute would fill the state
                del self._by_digest[start.digest]
        self._add(file)

    def note_rows_above_footer(self, fingerprint: Fingerprint, last_row: int) -> None:
        """A later export has new rows in the place of this one's total or blank lines, and must not pass for new."""
        digest = fingerprint.digest_near_the_end(last_row) if 0 < last_row < fingerprint.length else None
        if digest and digest not in self._by_digest:
            opening = fingerprint.digests[OPENING] if last_row >= OPENING else None
            self._add(LearnedFile([], last_row, digest, opening, is_outgrown=True))

    def forget_nameless(self) -> None:
        """For where offsets know their rows, and each run brings other content under one name."""
        self._by_digest = {digest: file for digest, file in self._by_digest.items() if file.names}

    def check_apart_from(self, other: "KnownFiles", refusal: str, *, as_new: bool) -> None:
        """Without the files at hand, one that has grown cannot be told from another that only starts alike."""
        for theirs in other._by_digest.values():
            if theirs.digest in self._by_digest:
                raise CommandError(f"{refusal}: both learned {theirs.name}, whose rows would count twice")
            shares_a_name = any(name in self._by_name or in_any_folder(name) in self._by_name for name in theirs.names)
            if not as_new and (shares_a_name or (theirs.opening and theirs.opening in self._openings)):
                raise CommandError(
                    f"{refusal}: both learned a file with the name or the start of {theirs.name}, so rows "
                    "could count twice; add a file that has grown with `fit --resume`, "
                    "or give --as-new if the files share no rows"
                )

    def _add(self, file: LearnedFile) -> None:
        self._by_digest[file.digest] = file
        self._by_name |= dict.fromkeys(file.names, file)
        self._openings.add(file.opening)
        insort(self._lengths, file.length)

    def _namesake(self, path: str) -> LearnedFile | None:
        return next((self._by_name[name] for name in _ways_to_name(path) if name in self._by_name), None)

    def _starts_of(self, path: str, conventions: Conventions) -> tuple[list[LearnedFile], int]:
        """The learned files that this one starts with, and how far it was read to find them."""
        if not (self._by_digest and is_file(path)):
            return [], 0
        fingerprint = Fingerprint(self._lengths)
        with open_table(path, conventions, fingerprint) as table:
            for _ in table.unparsed:
                could_match = fingerprint.length < OPENING or fingerprint.digests[OPENING] in self._openings
                if not could_match or fingerprint.length > self._lengths[-1]:
                    break
        files = [self._by_digest[digest] for digest in fingerprint.digests.values() if digest in self._by_digest]
        return files, fingerprint.length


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


def in_any_folder(path: str) -> str:
    return _ANY_FOLDER + os.path.basename(path)


def _names(path: str) -> list[str]:
    return list(dict.fromkeys([os.path.normpath(path), os.path.realpath(path)]))


def _ways_to_name(path: str) -> list[str]:
    return [*_names(path), in_any_folder(path)]


def _could_count_twice(cause: str) -> CommandError:
    return CommandError(
        f"{cause}, so rows could count twice; give --as-new if all its rows are new, "
        "or --offset COLUMN, a rising ID or time, if only some are"
    )
