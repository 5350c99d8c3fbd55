"""What `StreamingRidge` and `KeyedRidge` have in common."""

from collections.abc import Iterable
from dataclasses import fields, replace
from datetime import datetime
from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from streamridge.errors import InputError, MergeError, NoDataError, Remedy
from streamridge.formats.checkpoint import Archive, Contents, Storable, read_state, write_state
from streamridge.inputs.rows import read_features_into
from streamridge.inputs.screening import valid_time
from streamridge.inputs.times import as_seconds
from streamridge.inputs.vectors import as_vector, shown
from streamridge.kernels.admitting.ledger import LATEST_TIME
from streamridge.kernels.columns import Integers
from streamridge.options import STRUCTURAL, Options
from streamridge.plugin import Solver
from streamridge.predicting.predictor import Predictor
from streamridge.solving.sheet import Sheet
from streamridge.store.ledger import as_datetime
from streamridge.store.merging import merge
from streamridge.store.running_error import RunningError, running_error
from streamridge.store.state import ONLY_KEY, State
from streamridge.terms import Term

NO_ROWS_YET = "no data: no rows have been learned yet"

Ready = tuple[Predictor, Integers]
"""A predictor, and the number of one plan that is up to date."""


class Learner(Storable):
    """Any thread may call any method, and every change is all or nothing. A signal handler may read, but not change."""

    _state: State
    _sheet: Sheet | None = None
    _predictor: Predictor | None = None
    _ready: tuple[int, int, Ready | None] = -1, -1, None
    """The state's count of changes when `_ready_for` last solved, with its key and its result."""

    @classmethod
    def _of(cls, state: State) -> Self:
        learner = cls.__new__(cls)
        learner._state = state
        return learner

    def _whole(self) -> Self:
        """What to read: this model, or for a signal handler that has interrupted it, a copy from before that call."""
        return self._of(self._state.copy()) if self._state.lock._is_owned() else self

    def _copy(self) -> State:
        with self._state.lock:
            return self._state.copy()

    def _copy_with_rows(self) -> Self:
        """For work that is too long to hold the lock for."""
        copy = self._copy()
        if not copy.has_columns:
            raise NoDataError(NO_ROWS_YET, remedy=Remedy.FIRST_ROWS)
        return self._of(copy)

    def _own_sheet(self) -> Sheet:
        state, sheet = self._state, self._sheet
        if sheet is None or sheet.schema is not state.schema or sheet.options is not state.options:
            if not state.has_columns:
                raise NoDataError(NO_ROWS_YET, remedy=Remedy.FIRST_ROWS)
            self._sheet = sheet = Sheet(state, state.options, sheet.warm_start if sheet else None)
        return sheet

    def _answered(self, keys: Integers) -> tuple[Predictor, Sheet, bool]:
        """Get ready to predict, under the lock. Returns too whether all these keys are SOLVED."""
        sheet, predictor = self._own_sheet(), self._predictor
        all_solved = sheet.answer(keys)
        if predictor is None or predictor.plans is not sheet.answers.plans:
            self._predictor = predictor = Predictor(sheet.schema, sheet.answers.plans, sheet.options.threads)
        return predictor, sheet, all_solved

    def _ready_for(self, key: int) -> Ready | None:
        """Like `_answered` for one key, whose event is often predicted twice. None unless it is SOLVED."""
        changes, last_key, ready = self._ready
        if changes != self._state.changes or last_key != key:
            numbers = np.array([key]) if key else ONLY_KEY
            predictor, _, is_solved = self._answered(numbers)
            ready = (predictor, numbers) if is_solved else None
            self._ready = self._state.changes, key, ready
        return ready

    def _kept_sd(self, x: Any, number: int) -> Any:
        """Under the lock, once a key is answered: one row's SD, or None if it takes a whole model to tell."""
        sheet = self._own_sheet()
        self._state.changes += 1  # it may solve again
        row = np.empty((1, sheet.schema.p))
        has_unseen = read_features_into(sheet.schema, x, True, row)
        deviations = None if has_unseen is None or has_unseen else sheet.sd(number, row[0])
        return deviations.item() if deviations is not None and sheet.schema.flat else deviations

    def _flushed_sheet(self, alpha: ArrayLike | None = None, solver: str | Solver | None = None) -> Sheet:
        """Get ready to solve, under the lock: by the model's own sheet, or by a new one for other settings."""
        sheet = self._own_sheet()
        self._state.changes += 1  # solving may write over the plans
        sheet.flush()
        if alpha is None and solver is None:
            return sheet
        overrides: dict[str, Any] = {"alpha": alpha, "solver": solver}
        options = replace(sheet.options, **{name: value for name, value in overrides.items() if value is not None})
        return Sheet(self._state, options, sheet.warm_start)

    @property
    def options(self) -> Options:
        """The constructor's arguments."""
        return self._state.options

    @property
    def n_rows(self) -> int:
        """Rows learned so far, including any that have since been forgotten."""
        state = self._whole()._state
        with state.lock:
            return state.n_rows

    @property
    def n_refused(self) -> int:
        """Rows skipped as invalid so far."""
        state = self._whole()._state
        with state.lock:
            return state.ledger.n_refused

    @property
    def positions(self) -> dict[str, int]:
        """One past the highest offset seen from each source."""
        state = self._whole()._state
        with state.lock:
            return state.positions.next_offsets()

    @property
    def clock(self) -> datetime | None:
        """The newest event time, in UTC. None before there is one, and for a memory that is not measured in time."""
        state = self._whole()._state
        with state.lock:
            return None if (seconds := state.ledger.clock) == -np.inf else as_datetime(seconds)

    @property
    def metadata(self) -> dict[str, Any]:
        """A dict for the caller's own JSON values, saved with the model. A merge adds the other's entries to it."""
        return self._state.metadata

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of X. Those of an array are called x0, x1 and so on."""
        return self._state.schema.columns.names if self._state.has_columns else ()

    @property
    def features(self) -> tuple[str, ...]:
        """The numeric columns, then each level seen so far as `column=level`; or the features of the terms."""
        return self._state.schema.features if self._state.has_columns else ()

    @property
    def targets(self) -> tuple[str, ...]:
        return self._state.schema.targets.names if self._state.has_columns else ()

    @property
    def running_error(self) -> RunningError:
        """The test-then-train error of the rows that are remembered. It needs `track_error=True`."""
        state = self._whole()._state
        with state.lock:
            if not state.options.track_error:
                raise InputError("the running error is not tracked; create the model with track_error=True")
            if not state.has_columns:
                return RunningError(np.nan, np.nan, 0)
            state.flush()
            return running_error(state.store, state.key_numbers(), state.schema.flat)

    def blank(self) -> Self:
        """A new model with the same options and no rows."""
        return self._of(State(self.options, self._state.keys is not None, self._state.borrow))

    def merge(self, other: Self) -> Self:
        """Learn all that `other` has learned, as if its rows had come here. `other` is unchanged; returns self."""
        if not isinstance(other, Learner) or other._kind != self._kind:
            raise MergeError(f"cannot merge a {type(other).__name__}; expected another {type(self).__name__}")
        if other is self:
            raise MergeError("a model cannot be merged with itself: every row would count twice")
        self._state.change(merge, self._state, other._copy())
        return self

    def configure(self, **changes: Any) -> Self:
        """Change options mid-stream: any but `memory`, `folds`, `categorical` and `terms`. Returns self."""
        allowed = [option.name for option in fields(Options) if option.name not in STRUCTURAL]
        if refused := [name for name in changes if name not in allowed]:
            raise InputError(f"{refused[0]} cannot be configured; expected any of {', '.join(allowed)}")
        state = self._state
        state.change(lambda: state.configure(replace(state.options, **changes)))
        return self

    def add_columns(self, names: Iterable[str | Term]) -> None:
        """Add columns that were zero so far, or `Filled` terms that were missing. Those it has are passed over."""
        state, new = self._state_with_columns(), [names] if isinstance(names, str | Term) else list(names)
        with state.changing():
            state.atomically(lambda: state.reshape(state.schema.with_columns(new)))

    def add_targets(self, names: Iterable[str], *, past: Literal[0, -1] | None = None) -> None:
        """Add targets, which are fitted on the rows from now on. Those that it has are passed over.

        With `past=0` they were zero in every row so far, like a class not yet seen, and are fitted on all the rows.
        `past=-1` is the same for classes that are coded as -1 and 1.
        """
        if past is not None and not (isinstance(past, Real) and past in (0, -1)):
            raise InputError(f"past is {shown(past)}; expected 0 or -1 if the targets were that so far, or None")
        state, new = self._state_with_columns(), [names] if isinstance(names, str) else list(map(str, names))
        state.change(state.add_targets, new, past)

    def _state_with_columns(self) -> State:
        if not self._state.has_columns:
            raise NoDataError("no data: the first batch sets the columns and the targets, so put them in that")
        return self._state

    def advance(self, source: str, position: int) -> None:
        """Move a source's position forward without rows: past a message that could not be decoded, say."""
        if not isinstance(source, str) or not isinstance(position, Integral) or not 0 <= position < 2**63:
            raise InputError(f"got source {shown(source)} at {shown(position)}; expected a name and an offset")
        state = self._state
        with state.changing():
            state.atomically(state.positions.advance, source, int(position), state.journal)

    def mark_ordered(self, source: str) -> None:
        """Say that a source's offsets only rise, so that those which it skips never come and need not be remembered."""
        if not isinstance(source, str):
            raise InputError(f"source is {shown(source)}; expected a string such as 'orders/3'")
        state = self._state
        with state.changing():
            state.atomically(state.positions.mark_ordered, source, state.journal)

    def reset_source(self, name: str) -> None:
        """Forget which offsets of a source were seen, for one that starts again from 0. Its rows stay learned."""
        state = self._state
        with state.changing():
            if not len(state.positions.ranges(name)):
                raise InputError(f"no source is called {shown(name)}; expected one of those in positions")
            state.atomically(state.positions.reset, name, state.journal)

    def advance_clock(self, time: Any) -> None:
        """Let event time pass without rows, so that old ones fade or leave the window. It never moves back."""
        self._state.change(self._state.advance_clock, self._seconds(time))

    def reset_clock(self, time: Any) -> int:
        """Move the clock back from a wrong time to this one. Returns how many rows went with those that are later."""
        return self._state.change(self._state.reset_clock, self._seconds(time))

    def _seconds(self, time: Any) -> float:
        if not self._state.ledger.timed:
            raise InputError(f"memory={self.options.memory!r} has no clock; expected one made with a timedelta")
        seconds: float = as_seconds(as_vector(time, 1, "time"), self.options.time_unit).item()
        if not abs(seconds) < LATEST_TIME:
            raise InputError(f"time is {shown(time)}; expected {valid_time(self.options.time_unit)}")
        return seconds

    def _write(self, archive: Archive) -> None:
        state = self._whole()._state
        with state.lock:
            state.as_if_flushed(lambda: write_state(state, archive))

    @classmethod
    def _restore(cls, contents: Contents) -> Self:
        return cls._of(read_state(contents))

    def __reduce__(self) -> tuple[Any, ...]:
        """A checkpoint names its solver; pickle can also carry an instance that no plugin offers."""
        return *super().__reduce__(), {"solver": self.options.solver}

    def __setstate__(self, extras: dict[str, Any]) -> None:
        self._state.options = replace(self.options, **extras)
