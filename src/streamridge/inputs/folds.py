"""The `fold` of a batch: labels of any kind that a key may be, as numbers that the ledger takes modulo its folds."""

from functools import lru_cache
from typing import Any

import numpy as np

from streamridge.inputs.labels import Label, as_label, is_column, label_numbers, level_text
from streamridge.inputs.vectors import Vector
from streamridge.kernels.admitting.block import NO_LABEL
from streamridge.kernels.columns import Integers
from streamridge.terms.categories import Hashed

_LARGEST_NUMBER = 2**63 - 1
_WHOLE_HASH = Hashed("fold", 2**32)  # a bucket for each value that the hash can have


def fold_numbers(labels: list[Any] | Vector) -> list[int] | Integers:
    """Each row's number, which depends on its own label alone, or NO_LABEL.

    >>> list(map(int, fold_numbers([7, 7.0, "tea", None])))
    [7, 7, 1916398123, -1]
    """
    if type(labels) is np.ndarray and np.can_cast(labels.dtype, np.int64) and labels.min(initial=0) >= 0:
        return labels.astype(np.int64, copy=False)
    return label_numbers(labels, lambda found: list(map(_number_of, found)))


def fold_numbers_if_plain(given: Any, one_label: bool) -> int | list[int] | Integers | None:
    """Of one label, or of a list or a vector of them. None for any other form, which is for `read_keys`."""
    if one_label or type(given) in (int, str):
        return NO_LABEL if (label := as_label(given)) is None else _number_of(label)
    return fold_numbers(given) if is_column(given) else None


@lru_cache(maxsize=1 << 12)
def _number_of(label: Label) -> int:
    if isinstance(label, int) and 0 <= label <= _LARGEST_NUMBER:
        return int(label)
    return _WHOLE_HASH.bucket(_text_of(label))


def _text_of(label: Label) -> str:
    """Equal labels have equal texts. A tuple's parts are sorted, so a frame's columns may come in any order."""
    if isinstance(label, tuple):
        return ",".join(sorted(map(_text_of, label)))
    return level_text(int(label) if isinstance(label, bool) else label)
