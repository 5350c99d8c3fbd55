"""The text that people and programs write in place of a missing number."""

MISSING_MARKERS = frozenset({"", "-", ".", "?", "#n/a", "\\n", "n/a", "na", "nan", "none", "null"})
"""In lower case, without the spaces around them. The `\\N` of database dumps is among them."""
