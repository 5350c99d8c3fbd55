"""Ridge regression at a given alpha."""

from typing import Any, Self

from sklearn import linear_model

from streamridge.plugin import Solver
from streamridge.sklearn.base import FixedAlphaEstimator


class Ridge(FixedAlphaEstimator, linear_model.Ridge):  # type: ignore[misc]
    """`sklearn.linear_model.Ridge`, fitted in one pass. `solver` may also be any streamridge solver.

    `precision` and `robust` are those of `StreamingRidge`.

    >>> ridge = Ridge(alpha=0).partial_fit([[0.0], [1.0]], [1.0, 3.0]).partial_fit([[2.0]], [5.0])
    >>> ridge.coef_
    array([2.])
    """

    _parameter_constraints = (
        linear_model.Ridge._parameter_constraints | FixedAlphaEstimator._OWN_CONSTRAINTS | {"robust": ["boolean"]}
    )
    robust = False  # for one that was pickled without it

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str | Solver = "auto",
        positive: bool = False,
        random_state: Any = None,
        precision: str = "auto",
        robust: bool = False,
    ) -> None:
        self._keep_parameters(locals())

    def _stream_settings(self) -> dict[str, Any]:
        return super()._stream_settings() | {"robust": self.robust}

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The result is that of `fit` on all the rows so far, solved when it is first needed."""
        with self._fitting(X, partial=True):
            self._learn(self._read(X, y, sample_weight))
        return self
