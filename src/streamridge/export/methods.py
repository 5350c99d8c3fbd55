"""The methods that fitted models export through."""

from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np

from streamridge.checkpoint.settings import write_label
from streamridge.errors import InputError
from streamridge.export.document import write_document
from streamridge.inputs.labels import Label
from streamridge.inputs.names import listed
from streamridge.inputs.schema import Schema


class Exportable:
    """For a model with one set of coefficients."""

    _schema: Schema

    def to_json(self) -> str:
        """The terms, levels and coefficients: all that a program in any language needs to predict."""
        intercept, coef = _by_target(self, self._schema)
        return write_document(self._schema, {"intercept": _with_nulls(intercept), "coef": _with_nulls(coef)})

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


class KeyedExportable:
    """For a model with coefficients for each of its `keys`. A key or a target that has no fit exports nulls."""

    _schema: Schema

    def _fits(self: Any) -> tuple[list[Label], Any, Any]:
        keys = list(self.keys)
        return keys, *_by_target(self, self._schema, len(keys))

    def to_json(self) -> str:
        """Like `RidgeModel.to_json`, with `keys`, and an `intercept` and a `coef` for each."""
        keys, intercept, coef = self._fits()
        fit = {"keys": list(map(write_label, keys)), "intercept": _with_nulls(intercept), "coef": _with_nulls(coef)}
        return write_document(self._schema, fit)

    def to_table(self, *, target: str | None = None) -> dict[str, Any]:
        """A dict of columns, with a row for each key that has a fit: `key`, `intercept`, then `coef0` and so on.

        Coefficients go by their place in `features`, since databases limit the length of a name and ignore its case.
        Keys that are tuples of one length fill the columns `key0`, `key1` and so on.
        """
        keys, intercept, coef = self._fits()
        number = _target_number(self._schema, target)
        fitted = ~np.isnan(intercept[:, number])
        slopes = {f"coef{j}": column for j, column in enumerate(coef[fitted, number].T.copy())}
        return {**_key_columns(list(compress(keys, fitted))), "intercept": intercept[fitted, number], **slopes}

    def to_sql(self, dialect: str, *, table: str = "coefficients", columns: Mapping[str, str] | None = None) -> str:
        """Like `RidgeModel.to_sql`, for rows that are joined by key to `to_table()` under the name `table`."""
        from streamridge.export.sql import Writer, column_of

        coef = [column_of(table, f"coef{j}") for j in range(self._schema.p)]
        return Writer(self._schema, dialect, columns or {}).prediction(column_of(table, "intercept"), coef)


def _with_nulls(values: Any) -> Any:
    return np.where(np.isnan(values), np.array(None), values).tolist()


def _key_columns(keys: list[Any]) -> dict[str, list[Any]]:
    lengths = {len(key) if isinstance(key, tuple) else 0 for key in keys}
    if len(lengths) == 1 and 0 not in lengths:
        return {f"key{j}": list(parts) for j, parts in enumerate(zip(*keys, strict=True))}
    return {"key": keys}


def _by_target(model: Any, schema: Schema, *leading: int) -> tuple[Any, Any]:
    """The intercept and the coefficients, with an axis of targets even if y was one-dimensional."""
    return np.reshape(model.intercept, (*leading, schema.k)), np.reshape(model.coef, (*leading, schema.k, schema.p))


def _target_number(schema: Schema, target: str | None) -> int:
    if target is None and schema.k == 1:
        return 0
    if target not in schema.targets.names:
        raise InputError(f"target is {target!r}; expected one of {listed(schema.targets.names)}")
    return schema.targets.names.index(target)
