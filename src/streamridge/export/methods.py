"""The methods that fitted models export through."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamridge.errors import InputError
from streamridge.export.document import write_document
from streamridge.inputs.names import listed
from streamridge.inputs.schema import Schema


class Exportable:
    """For a model with one set of coefficients."""

    _schema: Schema

    def to_json(self) -> str:
        """The terms, levels and coefficients: all that a program in any language needs to predict."""
        intercept, coef = _by_target(self, self._schema)
        return write_document(self._schema, {"intercept": intercept.tolist(), "coef": coef.tolist()})

    def to_sql(self, dialect: str, *, target: str | None = None, columns: Mapping[str, str] | None = None) -> str:
        """One SQL expression that predicts from a row of raw columns. It needs `streamridge[sql]`.

        Args:
            dialect: One of sqlglot's, such as "duckdb", "sqlite" or "postgres".
            target: Which target, if there are several.
            columns: The SQL for any column that the table does not have under its own name, such as a struct's field.
        """
        from streamridge.export.sql import Writer, constant

        intercept, coef = _by_target(self, self._schema)
        number = _target_number(self._schema, target)
        writer = Writer(self._schema, dialect, columns or {})
        return writer.prediction(constant(intercept[number]), list(map(constant, coef[number])))


def _by_target(model: Any, schema: Schema, *leading: int) -> tuple[Any, Any]:
    """The intercept and the coefficients, with an axis of targets even if y was one-dimensional."""
    return np.reshape(model.intercept, (*leading, schema.k)), np.reshape(model.coef, (*leading, schema.k, schema.p))


def _target_number(schema: Schema, target: str | None) -> int:
    if target is None and schema.k == 1:
        return 0
    if target not in schema.targets.names:
        raise InputError(f"target is {target!r}; expected one of {listed(schema.targets.names)}")
    return schema.targets.names.index(target)
