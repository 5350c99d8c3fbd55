"""A model's keys as the columns of a table, each of one type."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from streamridge.errors import InputError
from streamridge.formats.export.kinds import Kind, kind_of_key
from streamridge.inputs.labels import Label, level_text
from streamridge.inputs.series import EXACT_INTEGERS
from streamridge.inputs.vectors import shown


class KeyColumn(NamedTuple):
    name: str
    kind: Kind
    cells: list[Any]
    needs_every_spelling: bool = False
    """Whether floats, booleans or times among its keys have become text."""


def key_columns(keys: Sequence[Any]) -> list[KeyColumn]:
    """One column, or one for each part of keys that are tuples."""
    by_length = {len(key) if isinstance(key, tuple) else 0: key for key in keys}
    if len(by_length) > 1:
        first, second, *_ = map(shown, by_length.values())
        raise InputError(f"the keys {first} and {second} do not fit the same columns of a table; use to_json")
    if not any(by_length):
        return [_column("key", keys)]
    return [_column(f"key{j}", parts) for j, parts in enumerate(zip(*keys, strict=True))]


def _column(name: str, keys: Sequence[Any]) -> KeyColumn:
    types = set(map(type, keys))
    if tuple in types:
        raise InputError("a key has a tuple among its parts, which no column of a table holds; use to_json")
    if len(types) <= 1:
        return KeyColumn(name, kind_of_key(keys[0]) if keys else "text", list(keys))
    if {*map(kind_of_key, keys)} == {"number"} and (float not in types or max(map(abs, keys)) < EXACT_INTEGERS):
        return KeyColumn(name, "number", list(map(float if float in types else int, keys)))
    return KeyColumn(name, "text", _as_text(keys), needs_every_spelling=not types <= {str, int})


def _as_text(keys: Sequence[Label]) -> list[str]:
    """Keys such as 7 and "7b" come from one column of text."""
    texts, by_text = list(map(level_text, keys)), dict[str, Label]()
    for text, key in zip(texts, keys, strict=True):
        if by_text.setdefault(text, key) != key:
            raise InputError(
                f"the keys {by_text[text]!r} and {key!r} would be the same in a column of text; learn keys of one "
                "type, or use to_json"
            )
    return texts
