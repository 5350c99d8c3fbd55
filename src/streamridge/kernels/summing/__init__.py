"""From rows to a record."""
