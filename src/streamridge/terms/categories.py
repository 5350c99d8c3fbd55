"""Labels as indicators: one for each level, or one for each bucket of a hash."""

import hashlib
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache

from streamridge.errors import InputError
from streamridge.terms.base import Level, Levels, TermFactor, ValueKind, checked_count

UNSEEN, UNREADABLE = -1, -2
"""In place of a label's number: it is valid but has no feature, or it is not valid."""

_REMEMBERED_HASHES = 1 << 15


class Indicators(TermFactor):
    """A 1 in the feature that has the label's number."""


@dataclass(frozen=True)
class Category(Indicators):
    """One feature for each level seen so far. A null is a level of its own, or with `nulls=False` makes a bad row."""

    _: KW_ONLY
    nulls: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.nulls, bool):
            raise InputError(f"Category({self.name!r}) has nulls={self.nulls!r:.100}; expected True or False")

    @property
    def reads(self) -> ValueKind:
        return "label or null" if self.nulls else "label"

    def width(self, levels: Levels) -> int:
        return len(levels[self.name])

    def feature_names(self, levels: Levels) -> list[str]:
        return [f"{self.name}={'<null>' if level is None else level}" for level in levels[self.name]]

    def identities(self, levels: Levels) -> Sequence[object]:
        return levels[self.name]


@dataclass(frozen=True)
class Hashed(Indicators):
    """One of `n` buckets, for a column that has too many levels to give each a feature.

    >>> Hashed("sku", 256).bucket("tea")
    43
    """

    n: int

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "n", checked_count(self, "n", self.n))

    @property
    def reads(self) -> ValueKind:
        return "label or null"

    def width(self, levels: Levels) -> int:
        return self.n

    def feature_names(self, levels: Levels) -> list[str]:
        return [f"{self.name}#{bucket}" for bucket in range(self.n)]

    def bucket(self, level: Level) -> int:
        """The bucket of a label's text. A null goes with the empty text."""
        return _hash(level or "") % self.n


@lru_cache(maxsize=_REMEMBERED_HASHES)
def _hash(text: str) -> int:
    """The first four bytes of MD5, which databases and every language's standard library can compute too."""
    return int.from_bytes(hashlib.md5(text.encode(errors="surrogatepass"), usedforsecurity=False).digest()[:4], "big")
