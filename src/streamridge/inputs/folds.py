"""The `fold` of a batch: labels of any kind that a key may be, as numbers that the ledger takes modulo its folds."""

from typing import Any

import numpy as np

from streamridge.inputs.labels import Label, as_label, as_labels, level_text
from streamridge.inputs.vectors import Vector
from streamridge.kernels.columns import Integers
from streamridge.terms.categories import Hashed

_LARGEST_NUMBER = 2**63 - 1
_WHOLE_HASH = Hashed("fold", 2**32)  # a bucket for each value that the hash can have


def fold_numbers(labels: Vector) -> Integers:
    """Each row's number, which depends on its own label alone, or -1 where it has no usable label.

    >>> fold_numbers(np.array([7, 7.0, "tea", None], object)).tolist()
    [7, 7, 1916398123, -1]
    """
    are_integers = type(labels) is np.ndarray and labels.dtype.kind in "biu"
    if are_integers and labels.min() >= 0 and int(labels.max()) <= _LARGEST_NUMBER:
        return np.ascontiguousarray(labels, np.int64)
    codes, distinct = as_labels(labels)
    return np.array([*map(_number_of, distinct), -1], np.int64)[codes]


def fold_number(given: Any) -> int:
    """Like `fold_numbers`, for one row."""
    return -1 if (label := as_label(given)) is None else _number_of(label)


def _number_of(label: Label) -> int:
    if isinstance(label, int) and 0 <= label <= _LARGEST_NUMBER:
        return label
    return _WHOLE_HASH.bucket(_text_of(label))


def _text_of(label: Label) -> str:
    """Equal labels have equal texts. A tuple's parts are sorted, so a frame's columns may come in any order."""
    if isinstance(label, tuple):
        return ",".join(sorted(map(_text_of, label)))
    return level_text(int(label) if isinstance(label, bool) else label)
