"""Rows are paired by position. pandas users expect pairing by index, so where the two would differ, neither is used."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from streamridge.errors import InputError


def check_row_order(arguments: Mapping[str, Any]) -> None:
    """Refuse arguments whose pandas indexes hold the same labels in another order."""
    distinct: dict[str, Any] = {}
    for what, index in _indexes(arguments):
        if distinct and any(map(index.equals, distinct.values())):
            continue
        for other, other_index in distinct.items():
            if _is_reordering(index, other_index):
                raise InputError(
                    f"the pandas indexes of {other} and {what} hold the same labels in another order; expected one "
                    "order, as rows are paired by position. Align them, as in y.loc[X.index], or if the positions "
                    "are right, drop an index with .to_numpy()"
                )
        distinct[what] = index


@lru_cache(maxsize=256)
def _has_index(kind: type) -> bool:
    return hasattr(kind, "iloc")


def _indexes(arguments: Mapping[str, Any]) -> list[tuple[str, Any]]:
    found = []
    for what, given in arguments.items():
        if _has_index(kind := type(given)):  # type: ignore[arg-type]
            found.append((what, given.index))
        elif kind is dict and any(map(_has_index, set(map(type, given.values())))):
            found += _indexes({f"{what}[{name!r}]": column for name, column in given.items()})
    return found


def _is_reordering(index: Any, other: Any) -> bool:
    if len(index) != len(other):
        return False
    if index.dtype != other.dtype or index.nlevels != other.nlevels:  # `equals` may have told only the types apart
        index, other = index.to_flat_index().astype(object), other.to_flat_index().astype(object)
    return bool(index.isin(other).all() and other.isin(index).all() and not index.equals(other))
