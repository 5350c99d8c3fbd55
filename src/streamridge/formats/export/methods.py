"""The methods that fitted models export through."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamridge.errors import InputError, Remedy
from streamridge.formats.checkpoint.settings import write_label
from streamridge.formats.export.document import write_document
from streamridge.formats.export.key_columns import key_columns
from streamridge.formats.export.table import write_table
from streamridge.formats.provenance import Provenance
from streamridge.inputs.labels import Label
from streamridge.inputs.schema import Schema
from streamridge.inputs.vectors import listed
from streamridge.solving.cohorts import Lines


class Exportable:
    """For a model with one set of coefficients."""

    _schema: Schema
    _provenance: Provenance
    _lines: Lines

    def to_json(self) -> str:
        """The terms, levels and coefficients: all that a program in any language needs to predict."""
        fit = {"intercept": _with_nulls(self._lines.intercepts[0]), "coef": _with_nulls(self._lines.coefs[0])}
        return write_document(self._schema, self._provenance, fit)

    def to_sql(self, dialect: str, *, target: str | None = None, columns: Mapping[str, str] | None = None) -> str:
        """One SQL expression that predicts from a row of raw columns. It needs `streamridge[sql]`.

        Args:
            dialect: One of sqlglot's, such as "duckdb", "sqlite" or "postgres".
            target: Which target, if there are several.
            columns: The SQL for any column that the table does not have under its own name, such as a struct's field.
        """
        from streamridge.formats.export.sql import Writer
        from streamridge.formats.export.syntax import NULL, Syntax

        number = _target_number(self._schema, target)
        intercept, coef = self._lines.intercepts[0, number], self._lines.coefs[0, number]
        syntax = Syntax(dialect, self._schema.columns.names, columns or {})
        if np.isnan(intercept):  # a target that has no fit
            return syntax.number(NULL)
        return Writer(self._schema, syntax, is_used=coef != 0).fixed_prediction(intercept, coef)


class KeyedExportable:
    """For a model with coefficients for each of its `keys`. A key or a target that has no fit exports nulls."""

    keys: tuple[Label, ...]
    _schema: Schema
    _provenance: Provenance
    _lines: Lines
    """Those of the keys, and last that of any other key."""

    def to_json(self) -> str:
        """Like `RidgeModel.to_json`, with `keys`, an `intercept` and a `coef` for each, and the fit of `other_keys`."""
        intercepts = self._lines.intercepts
        coefs = np.where(np.isnan(intercepts)[:, :, None], np.nan, self._lines.coefs)
        *intercept, other_intercept = _with_nulls(intercepts)
        *coef, other_coef = _with_nulls(coefs)
        fit = {"keys": list(map(write_label, self.keys)), "intercept": intercept, "coef": coef}
        return write_document(
            self._schema, self._provenance, fit | {"other_keys": {"intercept": other_intercept, "coef": other_coef}}
        )

    def to_table(self, *, target: str | None = None) -> dict[str, Any]:
        """The dict of columns that `to_sql` reads, with a row for each key: `key`, `intercept`, `coef0` and so on.

        Coefficients go by their place in `features`, since databases limit the length of a name and ignore its case.
        Keys that are tuples fill the columns `key0`, `key1` and so on. Past 900 features, a key takes a row for each
        900, numbered in the column `part`.
        """
        number = _target_number(self._schema, target)
        return write_table(self.keys, self._lines.intercepts[:-1, number], self._lines.coefs[:-1, number])

    def to_sql(
        self,
        dialect: str,
        *,
        keys: str | Sequence[str] | None = None,
        rows: str = "events",
        table: str = "coefficients",
        target: str | None = None,
        columns: Mapping[str, str] | None = None,
    ) -> str:
        """A query that gives each row with its `prediction`. Other arguments are as in `RidgeModel.to_sql`.

        Args:
            keys: The rows' column that holds the key, or one for each part of it. It is needed unless the keys
                were learned from a frame of several columns.
            rows: The SQL name of the table to predict.
            table: The SQL name of the table that holds `to_table(target=target)`.
        """
        from streamridge.formats.export.keyed_sql import ROWS, keyed_query
        from streamridge.formats.export.sql import Writer
        from streamridge.formats.export.syntax import Syntax

        number, parts = _target_number(self._schema, target), key_columns(self.keys)
        if not (keys := keys or self._schema.key_columns):
            raise InputError("the model does not know which column holds the key", remedy=Remedy.KEY_COLUMN)
        names = [keys] if isinstance(keys, str) else list(keys)
        if len(names) != len(parts):
            raise InputError(f"keys names {listed(names)}; expected {len(parts)}: a column for each part of the key")
        intercepts, coefs = self._lines.intercepts[:, number], self._lines.coefs[:, number]
        syntax = Syntax(dialect, [*self._schema.columns.names, *names], columns or {}, alias=ROWS)
        writer = Writer(self._schema, syntax, is_used=np.count_nonzero(coefs[~np.isnan(intercepts)], axis=0) > 0)
        return keyed_query(writer, list(zip(names, parts, strict=True)), (intercepts[-1], coefs[-1]), rows, table)


def _with_nulls(values: Any) -> Any:
    return np.where(np.isnan(values), np.array(None), values).tolist()


def _target_number(schema: Schema, target: str | None) -> int:
    if target is None and schema.k == 1:
        return 0
    if target not in schema.targets.names:
        raise InputError(f"target is {target!r}; expected one of {listed(schema.targets.names)}")
    return schema.targets.names.index(target)
