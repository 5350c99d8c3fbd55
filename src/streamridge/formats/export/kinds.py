"""The kinds of value that a database keeps apart, and which of them a label is."""

from contextlib import suppress
from datetime import datetime
from typing import Literal

from streamridge.inputs.labels import Label, as_label, level_text
from streamridge.inputs.levels import level_as_time

Kind = Literal["text", "number", "boolean", "time"]


def kind_of_level(level: str) -> Kind:
    """Of the value that has this text. A model does not know whether it was given the value or the text.

    >>> [kind_of_level(level) for level in ("1.5", "1.50", "True", "2025-05-13", "2025-05-13T09:30:00")]
    ['number', 'text', 'boolean', 'time', 'time']
    """
    with suppress(ValueError):
        if level_text(as_label(float(level))) == level:
            return "number"
    if level_as_time(level):
        return "time"
    return "boolean" if level in ("True", "False") else "text"


def kind_of_key(key: Label) -> Kind:
    """As keys, True and 1 are the same."""
    if isinstance(key, datetime):
        return "time"
    return "number" if isinstance(key, int | float) else "text"
