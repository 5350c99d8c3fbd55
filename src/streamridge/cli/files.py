"""One pass over the files, as every command that reads them makes it."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields

from streamridge.cli.omissions import Omissions
from streamridge.cli.progress import with_progress_bar
from streamridge.cli.reading.containers import files_at
from streamridge.cli.reading.conventions import Conventions
from streamridge.cli.reading.fingerprints import Fingerprint
from streamridge.cli.reading.reader import FileReader
from streamridge.cli.reading.source import open_table


class Files:
    def __init__(self, options: argparse.Namespace, omissions: Omissions, *, shows_progress: bool = True) -> None:
        self.conventions = Conventions(**{field.name: getattr(options, field.name) for field in fields(Conventions)})
        self.paths = [file for argument in options.files for file in files_at(argument)]
        self._omissions, self._shows_progress = omissions, shows_progress

    @contextmanager
    def reading(
        self, path: str, fingerprint: Fingerprint | None = None, *, may_grow: bool = False
    ) -> Iterator[FileReader]:
        """If the file `may_grow`, a last line with no line end is left for a later run."""
        with (
            open_table(path, self.conventions, fingerprint, may_grow=may_grow) as opened,
            with_progress_bar(opened, wanted=self._shows_progress) as table,
        ):
            reader = FileReader(table, self.conventions)
            yield reader
            self._omissions.notes += [f"{table.name} has no rows"] if reader.is_empty else reader.notes

    def for_each(self, use: Callable[[FileReader], None]) -> None:
        """Call `use` with the reader of each file that has rows."""
        for path in self.paths:
            with self.reading(path) as reader:
                if not reader.is_empty:
                    use(reader)
