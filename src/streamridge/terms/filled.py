"""A number that may be missing."""

from dataclasses import dataclass

from streamridge.terms.base import AS_IT_IS, Levels, Piece, Piecewise, ValueKind

MISSING = 1


@dataclass(frozen=True)
class Filled(Piecewise):
    """Two features: the value or else 0, and an indicator that it is missing.

    The indicator's coefficient stands in for the value, so no mean has to be known beforehand.
    """

    null_feature = MISSING

    @property
    def reads(self) -> ValueKind:
        return "number or null"

    @property
    def pieces(self) -> list[Piece]:
        return [AS_IT_IS]

    def width(self, levels: Levels) -> int:
        return 2

    def feature_names(self, levels: Levels) -> list[str]:
        return [self.name, f"missing({self.name})"]
