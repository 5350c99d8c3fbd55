"""The classes that users hold."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import timedelta
from numbers import Integral
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamridge.analysis.backtest.findings import Findings, named_details
from streamridge.analysis.backtest.progress import Progress
from streamridge.analysis.backtest.schedule import Delay
from streamridge.errors import InputError, NoDataError, Refusal
from streamridge.inputs.delivery import Delivery
from streamridge.inputs.vectors import listed, shown
from streamridge.kernels.columns import Floats
from streamridge.keyed import KeyedRidge
from streamridge.memory import Decay, Window
from streamridge.options import Alpha, checked_alpha
from streamridge.store.state import State
from streamridge.stream import StreamingRidge

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Memory = Decay | Window | None
Model = TypeVar("Model", StreamingRidge, KeyedRidge)

MOST_CANDIDATES = 10_000
_BEST: Any = object()
_NOTHING_SCORED = (
    "no data: no labelled row has been predicted by every candidate from enough rows; "
    "run more rows, or give a small min_rows"
)


@dataclass(frozen=True, eq=False)
class Steps:
    """What `Backtest.run` returns. Each array has the rows on its first axis, and NaN where a row had no fit.

    With a grid, the memories and the alphas come next; and then the targets, if y has two dimensions.
    """

    predictions: Floats
    coef: Floats | None
    """With `coef=True`, those that predicted each row, with the `features` on the last axis."""
    intercept: Floats | None
    scored: NDArray[np.bool_]
    """Which labels count in `errors`. It has the shape of y."""
    features: tuple[str, ...]
    refused: tuple[Refusal, ...]
    """The invalid rows that were skipped."""
    std_errors: Floats | None = None
    """With `statistics=True`, this and the rest are those of the `RidgeModel` that predicted each row."""
    intercept_std_error: Floats | None = None
    residual_sd: Floats | None = None
    r2: Floats | None = None
    predict_sd: Floats | None = None


class Backtest(Generic[Model]):
    """Replay history: predict each row from the rows before it, and then learn it.

    >>> test = Backtest(StreamingRidge(alpha=0), min_rows=2)
    >>> test.run([[0.0], [1.0], [2.0], [3.0]], [1.0, 3.0, 5.0, 9.0]).predictions
    array([nan, nan,  5.,  7.])
    >>> test.errors
    array([[2.]])

    Args:
        template: A `StreamingRidge` or `KeyedRidge` with no rows. It is left as it is.
        delay: How late labels are: a number of the same key's rows, or a `timedelta`.
        min_rows: A row whose fit has fewer rows is predicted as NaN. By default one row is enough for a prediction,
            but `errors` leaves out the wild fits at each key's start.
        memories: Candidates for the template's memory, all scored on the same rows.
        alphas: Candidates for its alpha.
    """

    def __init__(
        self,
        template: Model,
        delay: int | timedelta = 0,
        min_rows: int | None = None,
        memories: Iterable[Memory] | None = None,
        alphas: ArrayLike | None = None,
    ) -> None:
        if not isinstance(template, StreamingRidge | KeyedRidge) or template.n_rows:
            raise InputError(
                f"the template is {shown(template)}; "
                "expected a StreamingRidge or a KeyedRidge with no rows, such as ridge.blank()"
            )
        self._template: Model = template.blank()
        options, blank = template.options, self._template._state
        self._is_grid: bool = memories is not None or alphas is not None
        self.memories: tuple[Memory, ...] = (options.memory,) if memories is None else _checked_memories(memories)
        self.alphas: tuple[Alpha, ...] = (options.alpha,)
        if alphas is not None:
            self.alphas = tuple(np.atleast_1d(checked_alpha(alphas)).tolist())
        if (candidates := len(self.memories) * len(self.alphas)) > MOST_CANDIDATES:
            raise InputError(f"the grid has {candidates:,} candidates; the limit is {MOST_CANDIDATES:,}, so use fewer")
        # Extended sums suit every alpha, and keep the results from depending on where the chunks are cut.
        settings = [replace(options, memory=memory, precision="extended") for memory in self.memories]
        if options.robust:
            settings = [replace(each, alpha=alpha) for each in settings for alpha in self.alphas]
        states = [State(each, blank.keys is not None, blank.borrow) for each in settings]
        self._progress: Progress = Progress(states, self.alphas, Delay.of(delay), _checked_min_rows(min_rows))

    def run(
        self,
        X: Any,
        y: Any,
        *,
        keys: Any = None,
        time: Any = None,
        weights: Any = None,
        coef: bool = False,
        statistics: bool = False,
    ) -> Steps:
        """Take the next rows of history, all or nothing. The arguments are those of `update`.

        Args:
            y: A null in it is a missing label: that row is predicted, and not learned.
            time: Each row's time, in order. Rows that share one do not see each other's labels.
            coef: Also return the coefficients and the intercept that predicted each row.
            statistics: Also return that fit's standard errors, residual SD and R squared, and the prediction's SD.
        """
        delivery = Delivery.read(X, y, self._progress.schema, keys=keys, time=time, weights=weights)
        self._check_arguments(delivery)
        progress, refused = self._progress, list[Refusal]()
        if delivery.X.length:
            progress = progress.copy()
            found, refused = progress.run(delivery, bool(coef or statistics), bool(statistics))
        schema = progress.schema
        features, flat = (schema.features, schema.flat) if schema else ((), delivery.flat)
        if not delivery.X.length:
            k = schema.k if schema else delivery.y.width
            found = Findings.empty(0, 0, progress.candidates, len(features), k, bool(statistics))
        grid = (len(self.memories), len(self.alphas)) if self._is_grid else ()
        self._progress = progress
        return _steps(found, grid, flat, features, refused, bool(coef))

    def _check_arguments(self, delivery: Delivery) -> None:
        progress, has_time = self._progress, "time" in delivery.vectors
        if isinstance(self._template, KeyedRidge) and "keys" not in delivery.vectors:
            raise InputError("keys= is missing; a KeyedRidge needs one for each row, such as a string or an integer")
        if isinstance(self._template, StreamingRidge) and "keys" in delivery.vectors:
            raise InputError("keys= was given, but the template has no keys; use KeyedRidge(template)")
        timed = [repr(memory) for memory in self.memories if memory is not None and memory.timed]
        if not has_time and (timed or progress.delay.needs_time):
            needs = timed[0] if timed else "a delay that is a timedelta"
            raise InputError(f"time= is missing; {needs} needs each row's time, as a datetime or since the epoch")
        if progress.kept is not None and has_time != (progress.kept.times is not None):
            came = "was given, but earlier runs had none" if has_time else "is missing, but earlier runs had it"
            raise InputError(f"time= {came}; expected it in every run or in none")

    @property
    def errors(self) -> Floats:
        """(memories, alphas): the weighted mean squared error so far, over the labels that were `scored`."""
        return self._progress.errors()

    @property
    def downweighted(self) -> NDArray[np.int64]:
        """(memories, alphas): under `robust`, the rows that lost over half their weight when their labels came."""
        return self._progress.downweighted.reshape(-1, len(self.alphas)).copy()

    def _best(self) -> tuple[int, int]:
        errors = self.errors
        if errors.size > 1 and np.isnan(errors).all():
            raise NoDataError(_NOTHING_SCORED)
        return divmod(int(errors.argmin()), len(self.alphas))

    @property
    def best_memory(self) -> Memory:
        return self.memories[self._best()[0]]

    @property
    def best_alpha(self) -> Alpha:
        return self.alphas[self._best()[1]]

    def model(self, memory: Memory = _BEST, alpha: ArrayLike | None = None) -> Model:
        """A new model that has learned every label so far, to go live with. By default it is the best candidate.

        Args:
            memory: One of the `memories`.
            alpha: Any alpha. Under `robust`, one that is no candidate gets the weights that the best one gave.
        """
        memory = self.best_memory if memory is _BEST else memory
        if memory not in self.memories:
            raise InputError(f"memory is {shown(memory)}; expected one of {listed(map(repr, self.memories))}")
        index = self.memories.index(memory)
        alpha = self.alphas[self._best_alpha_for(index)] if alpha is None else checked_alpha(alpha)
        if alpha in self.alphas:
            weighed_with = self.alphas.index(alpha)
        else:
            weighed_with = self._best_alpha_for(index) if self._progress.is_robust else 0
        learned = self._template._of(self._progress.final_state(index, weighed_with))
        return learned.configure(alpha=alpha, precision=self._template.options.precision)

    def _best_alpha_for(self, memory: int) -> int:
        if len(self.alphas) == 1:
            return 0
        self._best()
        return int(self.errors[memory].argmin())

    def plot(self, target: str | int = 0) -> "Figure":
        """Draw the errors over time, and the best candidate's coefficients for one target, by name or position.

        It needs matplotlib, which the `plot` extra installs.
        """
        from streamridge.analysis.backtest.plots import draw

        progress = self._progress
        if np.isnan(self.errors).all():
            raise NoDataError(_NOTHING_SCORED)
        names = progress.schema.targets.names
        index = names.index(target) if target in names else target
        if not isinstance(index, Integral) or not 0 <= int(index) < len(names):
            raise InputError(f"target is {shown(target)}; expected one of {listed(names)}, or its position")
        return draw(progress, *self._best(), int(index))

    def __repr__(self) -> str:
        grid = f"{len(self.memories)} x {len(self.alphas)} candidates"
        return f"<Backtest: {grid}, {self._progress.history.rows:,} rows>"


def _steps(
    found: Findings, grid: tuple[int, ...], flat: bool, features: tuple[str, ...], refused: list[Refusal], coef: bool
) -> Steps:
    cells = grid if flat else grid + found.scored.shape[1:]
    details = found.details.reshape(len(found.details), *cells, found.details.shape[-1])
    named: dict[str, Any] = named_details(details, len(features))
    return Steps(
        predictions=found.predictions.reshape(len(found.predictions), *cells),
        scored=found.scored[:, 0] if flat else found.scored,
        features=features,
        refused=tuple(refused),
        **named if coef else named | {"coef": None, "intercept": None},
    )


def _checked_min_rows(given: Any) -> int | None:
    if given is None:
        return None
    if isinstance(given, bool) or not isinstance(given, Integral) or not 1 <= int(given) < 2**53:
        raise InputError(f"min_rows is {shown(given)}; expected a whole number of rows, at least 1")
    return int(given)


def _checked_memories(given: Any) -> tuple[Memory, ...]:
    memories = tuple(given) if isinstance(given, Iterable) else ()
    if not memories or not all(isinstance(memory, Decay | Window | None) for memory in memories):
        raise InputError(f"memories is {shown(given)}; expected a list such as [Decay(100), Window(500, 50), None]")
    return memories
