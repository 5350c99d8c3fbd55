"""The frozen fit of slopes that all the keys share, with an intercept for each."""

from functools import cached_property
from typing import Self

from streamridge.analysis.inference.results import Results
from streamridge.formats.checkpoint import Contents, read_shared, write_shared
from streamridge.formats.provenance import Provenance
from streamridge.inputs.labels import Label
from streamridge.inputs.schema import Schema
from streamridge.kernels.columns import Floats
from streamridge.keyed_model import KeyedModel
from streamridge.options import Options
from streamridge.solving.cohorts import CohortFit, Lines


class SharedModel(KeyedModel, Results):
    """What `KeyedRidge.solve_shared` returns. It predicts like a `KeyedModel`, and is read like a `RidgeModel`.

    >>> from streamridge import KeyedRidge, StreamingRidge
    >>> keyed = KeyedRidge(StreamingRidge(alpha=0))
    >>> _ = keyed.update([[0.0], [4.0], [1.0], [5.0]], [0.0, 1.0, 1.0, 4.0], keys=["a", "b", "a", "b"])
    >>> shared = keyed.solve_shared()
    >>> shared.coef.tolist(), shared.intercept.tolist()
    ([2.0], [-0.5, -6.5])
    """

    _kind = "shared"

    def __init__(
        self, schema: Schema, options: Options, keys: list[Label], lines: Lines, cohorts: list[CohortFit]
    ) -> None:
        super().__init__(schema, options, keys, lines)
        self._cohorts = cohorts

    @cached_property
    def coef(self) -> Floats:
        """(p,) for one-dimensional y, and otherwise (k, p). Read-only."""
        coef: Floats = self._shaped(self._slopes)
        return coef

    def _what_serves(self, name: str) -> str:
        return (
            "shared slopes keep no uncertainty of the keys' intercepts. For the same fit with it, learn a "
            "StreamingRidge(alpha=0) with Category(key) among its terms; for one key's own fit, use "
            f"keyed[key].solve().{name}"
        )

    def _contents(self) -> Contents:
        return write_shared(self._schema, self._options, self.keys, self._lines, self._cohorts)

    @classmethod
    def _restore(cls, contents: Contents) -> Self:
        return cls(*read_shared(contents))._with_provenance(Provenance.read(contents.manifest))
