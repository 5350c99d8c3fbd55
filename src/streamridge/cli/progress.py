"""A progress bar, on a terminal only."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import PurePath

from tqdm import tqdm

from streamridge.cli.omissions import counted

_WITH_END = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
_ENDLESS = "{desc} {elapsed}{postfix}"


@contextmanager
def progress_bar(name: str, *, wanted: bool = True) -> Iterator[Callable[[int, float | None], None]]:
    """Yields a function to call with each block's rows and the fraction read, which is unknown for a pipe."""
    hidden = not (wanted and sys.stderr.isatty())
    rows = 0
    with tqdm(desc=PurePath(name).name, total=1, bar_format=_ENDLESS, leave=False, miniters=0, disable=hidden) as bar:

        def advance(block_rows: int, fraction_read: float | None) -> None:
            nonlocal rows
            rows += block_rows
            bar.bar_format = _ENDLESS if fraction_read is None else _WITH_END
            bar.set_postfix_str(counted(rows, "row"), refresh=False)
            bar.update(min(fraction_read or 0, 1) - bar.n)

        yield advance
