"""How a model was solved."""

from collections.abc import Sequence

from streamridge.kernels.solving.verdict import RESIDUAL
from streamridge.solving.fit import Fit


class Report:
    """How a model was solved. With several targets, each figure is the worst of them."""

    def __init__(self, fits: Sequence[Fit]) -> None:
        self._fits = fits

    @property
    def solver(self) -> str:
        """The solver that ran."""
        return "+".join(dict.fromkeys(fit.solver for fit in self._fits))

    @property
    def rank(self) -> int:
        """The rank of the features, after centring if there is an intercept."""
        return min(fit.rank for fit in self._fits)

    @property
    def digits(self) -> float:
        """A cautious estimate of the coefficients' correct digits, in the column-scaled norm."""
        return min(fit.digits for fit in self._fits)

    @property
    def iterations(self) -> int | None:
        """The iterations that the solver took, if it iterates."""
        return max((fit.iterations for fit in self._fits if fit.iterations is not None), default=None)

    @property
    def residual(self) -> float:
        """The relative residual of the normal equations for the solver's own answer, before refinement."""
        return max(float(fit.outcomes[:, RESIDUAL].max()) for fit in self._fits)

    def __repr__(self) -> str:
        return (
            f"Report(solver={self.solver!r}, rank={self.rank}, digits={self.digits}, "
            f"iterations={self.iterations}, residual={self.residual:.1e})"
        )
