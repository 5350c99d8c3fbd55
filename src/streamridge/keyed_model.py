"""The frozen fits of all the keys: a table of coefficients, without the summaries that they came from."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal

import numpy as np

from streamridge.analysis.inference.contrasts import INTERCEPT_NAME, Contrast
from streamridge.analysis.inference.intervals import Forecast, Interval, Leverage
from streamridge.analysis.inference.many_keys import KeyStatistics
from streamridge.analysis.inference.results import Results
from streamridge.analysis.inference.table import frame_of_tests
from streamridge.coefficients import Coefficients, FrozenLines, WithoutStatistics
from streamridge.errors import NoDataError
from streamridge.formats.checkpoint import Archive, Contents, Storable, read_table, write_table
from streamridge.formats.checkpoint.models import read_statistics, with_provenance, with_statistics
from streamridge.formats.export import KeyedExportable
from streamridge.formats.export.key_columns import key_columns
from streamridge.formats.provenance import Provenance
from streamridge.inputs.forms import one_row, read_features
from streamridge.inputs.keys import key_numbers
from streamridge.inputs.labels import Label, as_label
from streamridge.inputs.schema import Schema
from streamridge.inputs.tensors import beside
from streamridge.inputs.vectors import shown
from streamridge.kernels.columns import Floats
from streamridge.options import Options
from streamridge.plugin import read_only
from streamridge.predicting.keys import KeyedRows
from streamridge.predicting.predictor import only_prediction
from streamridge.solving.cohorts import Lines

_ONLY_DIFFERENCES = (
    "Without a penalty only the differences between a category's levels are determined, not the levels or the "
    "intercept. The summary of a key's own model shows each level against a reference."
)
_UNDETERMINED = (
    "A term has none if it is constant or collinear within the key, or the key has too few rows. "
    "The summary of a key's own model gives its reason."
)


class KeyedModel(FrozenLines, WithoutStatistics, KeyedExportable, Storable):
    """What `KeyedRidge.solve` returns. Under `on_invalid="skip"`, a key or target that has no fit is NaN.

    >>> from streamridge import KeyedRidge, StreamingRidge
    >>> keyed = KeyedRidge(StreamingRidge(alpha=0))
    >>> _ = keyed.update([[0.0], [0.0], [1.0], [1.0]], [0.0, 5.0, 1.0, 3.0], keys=["a", "b", "a", "b"])
    >>> table = keyed.solve()
    >>> table.keys, table.coef.tolist(), table["b"].intercept
    (('a', 'b'), [[1.0], [-2.0]], 5.0)
    """

    _kind = "table"

    def __init__(self, schema: Schema, options: Options, keys: list[Label], lines: Lines) -> None:
        """The lines are those of the keys, and last that of any other key."""
        super().__init__(schema, options, lines)
        self.keys = tuple(keys)

    @cached_property
    def _numbers(self) -> dict[Label, int]:
        return {key: number for number, key in enumerate(self.keys)}

    def _by_key(self, figures: Floats) -> Floats:
        """Read-only, without the entry of any other key, and without the axis of targets if y was one-dimensional."""
        return read_only(figures[:-1, 0] if self._schema.flat else figures[:-1])

    @cached_property
    def coef(self) -> Floats:
        """A row for each of `keys`: (keys, p) for one-dimensional y, and otherwise (keys, k, p). Read-only."""
        return read_only(np.ascontiguousarray(self._by_key(self._lines.coefs)))

    @property
    def intercept(self) -> Floats:
        """(keys,) for one-dimensional y, and otherwise (keys, k)."""
        return self._by_key(self._lines.intercepts)

    @cached_property
    def _lacks_fit(self) -> np.ndarray:
        return np.asarray(np.isnan(self._lines.levels).all(axis=1))

    def _rows(self, X: Any, keys: Any) -> KeyedRows:
        return KeyedRows.read(X, keys, self._schema, self._numbers, len(self.keys), self._is_tolerant)

    def _predict(self, rows: KeyedRows) -> Floats:
        """(rows, targets)."""
        lacks_fit, why = self._lacks_fit[rows.numbers], lambda _: NoDataError("no data: it had no rows")
        return rows.predicted(self._predictor, lacks_fit, why, self._is_tolerant)

    def predict(self, X: Any, *, keys: Any) -> Any:
        """Like `KeyedRidge.predict`."""
        out = self._predict(self._rows(X, keys))
        return beside(X, out[:, 0] if self._schema.flat else out)

    def predict_one(self, x: Any, *, key: Any, return_sd: bool = False) -> Any:
        if return_sd:
            return self.predict_one(x, key=key), self._sd_of_one(x, keys=[key])
        number: Any = key_numbers(self._numbers, key, True, len(self.keys))
        if number < 0 or self._lacks_fit.item(number):  # for the words, or the NaN
            return only_prediction(self.predict(one_row(x, "x"), keys=[key]))
        return self._predictor.one(x, np.array([number]), self._is_tolerant)

    def _what_serves(self, name: str) -> str:
        shared = f"; for slopes that all the keys share, keyed.solve_shared().{name}" if name in vars(Results) else ""
        if name in vars(KeyedStatisticsModel):
            return f"it keeps only coefficients. For each key's, use keyed.solve(statistics=True).{name}{shared}"
        return f"for one key's own rows, use keyed[key].solve().{name}{shared}"

    def __getitem__(self, key: Label) -> Coefficients:
        if key not in self:
            raise KeyError(f"no rows have had the key {shown(key)}")
        number = self._numbers[as_label(key)]  # type: ignore[index]
        lines = Lines(*(array[number : number + 1] for array in self._lines))
        return Coefficients(self._schema, self._options, lines)._with_provenance(self._provenance)

    def __contains__(self, key: object) -> bool:
        return as_label(key) in self._numbers

    def __iter__(self) -> Iterator[Label]:
        return iter(self.keys)

    def __len__(self) -> int:
        return len(self.keys)

    def _contents(self) -> Contents:
        return write_table(self._schema, self._options, self.keys, self._lines)

    def _write(self, archive: Archive) -> None:
        archive.finish(with_provenance(self._contents(), self._provenance))

    @classmethod
    def _restore(cls, contents: Contents) -> Any:
        parts = read_table(contents)
        found = read_statistics(contents, parts[0])
        table = KeyedModel(*parts) if found is None else KeyedStatisticsModel(*parts, found)
        return table._with_provenance(Provenance.read(contents.manifest))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self):,} keys, {self._schema.p} features, {self._schema.k} targets>"


class KeyedStatisticsModel(KeyedModel):
    """What `KeyedRidge.solve(statistics=True)` returns. Each figure is a `RidgeModel`'s, with a row for each key."""

    def __init__(self, schema: Schema, options: Options, keys: list[Label], lines: Lines, found: KeyStatistics) -> None:
        super().__init__(schema, options, keys, lines)
        self._found, self._leverages = found, list(map(Leverage, found.spreads))

    @property
    def r2(self) -> Floats:
        return self._by_key(self._found.statistics.r2)

    @property
    def effective_df(self) -> Floats:
        return self._by_key(self._found.statistics.effective_df)

    @property
    def residual_sd(self) -> Floats:
        return self._by_key(self._found.statistics.residual_sd)

    @property
    def std_errors(self) -> Floats:
        """Shaped like `coef`."""
        return self._by_key(self._found.statistics.std_errors[..., 1:])

    @property
    def intercept_std_error(self) -> Floats:
        return self._by_key(self._found.statistics.std_errors[..., 0])

    @property
    def note(self) -> str | None:
        """Why some keys that have a fit lack standard errors. None if none does."""
        errors = self._found.statistics.std_errors[:-1, :, 0 if self._options.fit_intercept else 1 :]
        lacking = (np.isnan(errors).any(axis=2) & ~np.isnan(self._lines.levels[:-1])).any(axis=1)
        if not lacking.any():
            return None
        is_unpenalised = 0 in np.outer(self.alpha, self._schema.penalty_factors(self._options.penalty_factor))
        usual = _ONLY_DIFFERENCES if self._schema.levels and is_unpenalised else _UNDETERMINED
        example = shown(self.keys[lacking.argmax()])
        return f"Standard errors are missing for {lacking.sum():,} of {len(self):,} keys, such as {example}. {usual}"

    def __repr__(self) -> str:
        return "\n".join(filter(None, [super().__repr__(), self.note]))

    def to_frame(self, backend: Literal["pandas", "polars", "pyarrow"] = "pandas", level: float = 0.95) -> Any:
        """A row for each key, target and term, with the key and then the columns of `RidgeModel.to_frame`."""
        listed, statistics = slice(0 if self._options.fit_intercept else 1, None), self._found.statistics
        terms = (INTERCEPT_NAME, *self.features)[listed]
        estimates = np.concatenate([self._lines.intercepts[..., None], self._lines.coefs], axis=2)[:-1, :, listed]
        figures = Contrast.of(estimates, statistics.std_errors[:-1, :, listed], statistics.test_df[:-1, :, None], level)
        rows_per_key = range(len(self.targets) * len(terms))
        labels = {each.name: [cell for cell in each.cells for _ in rows_per_key] for each in key_columns(self.keys)}
        labels["target"] = [target for target in self.targets for _ in terms] * len(self)
        labels["term"] = list(terms) * len(self.targets) * len(self)
        return frame_of_tests(labels, figures, backend)

    def _forecast(self, X: Any, keys: Any) -> Forecast:
        rows = self._rows(X, keys)
        means = self._predict(rows)
        return Forecast(read_features(rows.X), means, rows.numbers, self._schema, self._leverages, self._options)

    def predict_sd(self, X: Any, *, keys: Any) -> Any:
        """Like `RidgeModel.predict_sd`, each row by its key's fit."""
        return self._forecast(X, keys).sd()

    def predict_interval(self, X: Any, level: float = 0.95, *, keys: Any, weights: Any = None) -> Interval:
        """Like `RidgeModel.predict_interval`, each row by its key's fit."""
        return self._forecast(X, keys).interval(self._found.statistics, level, weights)

    def _contents(self) -> Contents:
        return with_statistics(super()._contents(), self._found)
