"""A progress bar, on a terminal only."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import PurePath

from tqdm import tqdm

from streamridge.cli.omissions import counted
from streamridge.cli.reading.reader import ParsedRows

_WITH_END = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
_ENDLESS = "{desc} {elapsed}{postfix}"


@contextmanager
def progress_bar(name: str, *, wanted: bool = True) -> Iterator[Callable[[ParsedRows], None]]:
    """Yields a function to call with each block. The end of a pipe is unknown."""
    hidden = not (wanted and sys.stderr.isatty())
    rows = 0
    with tqdm(desc=PurePath(name).name, total=1, bar_format=_ENDLESS, leave=False, miniters=0, disable=hidden) as bar:

        def advance(block: ParsedRows) -> None:
            nonlocal rows
            rows += len(block.lines)
            bar.bar_format = _ENDLESS if block.fraction_read is None else _WITH_END
            bar.set_postfix_str(counted(rows, "row"), refresh=False)
            bar.update(min(block.fraction_read or 0, 1) - bar.n)

        yield advance
