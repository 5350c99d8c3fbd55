"""Which rows of a file the state already has."""

import argparse

from streamridge.cli.errors import CommandError
from streamridge.cli.files import Files
from streamridge.cli.memos import recall, replace_memos
from streamridge.cli.resuming.known_files import FilePass, KnownFiles
from streamridge.cli.resuming.offsets import Covered, OffsetsPass, covered_offsets
from streamridge.distributed.partitioned import Stream


class Replays:
    def __init__(self, ridge: Stream, files: Files, options: argparse.Namespace) -> None:
        self._files, self._options = files, options
        self._known_files = KnownFiles(ridge)
        self._covered = covered_offsets(ridge, options) if options.offset else None

    def start(self, path: str) -> FilePass:
        if self._covered:
            return OffsetsPass(path, self._known_files, self._covered, self._options)
        files, as_new = self._files, self._options.as_new
        start = self._known_files.learned_part(path, files.paths, files.conventions, as_new=as_new)
        return FilePass(path, self._known_files, start)

    def save_in(self, ridge: Stream) -> None:
        if self._covered:
            self._covered.save_in(ridge)
            self._known_files.forget_nameless()
        self._known_files.save_in(ridge)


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
