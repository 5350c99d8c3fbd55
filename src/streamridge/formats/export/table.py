"""A keyed model as a table: its keys, and their coefficients in rows that a database can hold."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamridge.formats.export.key_columns import key_columns
from streamridge.inputs.labels import Label
from streamridge.kernels.columns import Floats

MOST_COEFFICIENTS = 900
"""In one row. Oracle and MySQL take about 1,000 columns, and PostgreSQL and SQL Server about 8,000 bytes."""


def count_parts(p: int) -> int:
    """The rows that each key takes, for p features."""
    return max(1, -(-p // MOST_COEFFICIENTS))


def write_table(keys: Sequence[Label], intercepts: Floats, coefs: Floats) -> dict[str, Any]:
    p, parts = coefs.shape[1], count_parts(coefs.shape[1])
    table: dict[str, Any] = {}
    for column in key_columns(keys):
        table[column.name] = [cell for cell in column.cells for _ in range(parts)]
    if parts > 1:
        table["part"] = np.tile(np.arange(parts), len(keys))
        coefs = np.pad(coefs, [(0, 0), (0, parts * MOST_COEFFICIENTS - p)]).reshape(-1, MOST_COEFFICIENTS)
    table["intercept"] = np.repeat(intercepts, parts)
    return table | {f"coef{j}": column for j, column in enumerate(coefs.T.copy())}
