"""The rules about rows: which are new, valid and believed, and where they belong."""
