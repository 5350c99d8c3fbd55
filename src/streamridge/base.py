"""What `StreamingRidge` and `KeyedRidge` have in common."""

from dataclasses import replace
from numbers import Integral
from typing import Any, Self

from streamridge.checkpoint import Contents, Storable, read_state, write_state
from streamridge.errors import InputError, MergeError
from streamridge.inputs.screening import LATEST_TIME, VALID_TIME
from streamridge.inputs.vectors import as_seconds, as_vector, shown
from streamridge.learning.merging import merge
from streamridge.learning.state import State
from streamridge.model import RidgeModel
from streamridge.options import Options


class Learner(Storable):
    """Every method is safe to call from several threads, and every change is all or nothing."""

    _state: State

    @classmethod
    def _of(cls, state: State) -> Self:
        learner = cls.__new__(cls)
        learner._state = state
        return learner

    @property
    def options(self) -> Options:
        """The constructor's arguments."""
        return self._state.options

    @property
    def n_rows(self) -> int:
        """Rows learned so far, including any that have since been forgotten."""
        return self._state.n_rows

    @property
    def n_refused(self) -> int:
        """Rows skipped as invalid so far."""
        with self._state.lock:
            return self._state.n_refused

    @property
    def positions(self) -> dict[str, int]:
        """The next offset to read from each source."""
        with self._state.lock:
            return self._state.positions.next_offsets()

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of X. Those of an array are called x0, x1 and so on."""
        return self._state.schema.columns.names if self._state.has_columns else ()

    @property
    def features(self) -> tuple[str, ...]:
        """The numeric columns, then each level seen so far as `column=level`."""
        return self._state.schema.features if self._state.has_columns else ()

    @property
    def targets(self) -> tuple[str, ...]:
        return self._state.schema.targets.names if self._state.has_columns else ()

    def blank(self) -> Self:
        """A new model with the same options and no rows."""
        return self._of(State(self.options, keyed=self._state.keys is not None))

    def merge(self, other: Self) -> Self:
        """Learn all that `other` has learned, as if its rows had come here. `other` is unchanged; returns self."""
        if not isinstance(other, Learner) or other._kind != self._kind:
            raise MergeError(f"cannot merge a {type(other).__name__}; expected another {type(self).__name__}")
        if other is self:
            raise MergeError("a model cannot be merged with itself: every row would count twice")
        self._state.atomically(merge, self._state, other._state.copy())
        return self

    def advance(self, source: str, position: int) -> None:
        """Move a source's position forward without rows: past a message that could not be decoded, say."""
        if not isinstance(source, str) or not isinstance(position, Integral) or not 0 <= position < 2**63:
            raise InputError(f"got source {shown(source)} at {shown(position)}; expected a name and an offset")
        with self._state.lock:
            self._state.positions = self._state.positions.advanced(source, int(position), int(position))

    def advance_clock(self, time: Any) -> None:
        """Let event time pass without rows, so that old ones fade or leave the window. It never moves back."""
        if not self._state.timeline.timed:
            raise InputError(f"memory={self.options.memory!r} has no clock; expected one made with a timedelta")
        seconds = as_seconds(as_vector(time, 1, "time")).item()
        if not abs(seconds) < LATEST_TIME:
            raise InputError(f"time is {shown(time)}; expected {VALID_TIME}")
        self._state.atomically(self._state.advance_clock, seconds)

    def _contents(self) -> Contents:
        with self._state.lock:
            contents, solved = write_state(self._state), self._state.solved
        if solved is None or solved.report.iterations is None:
            return contents
        # Solving again would start from this answer, and so end on other bits.
        manifest, arrays = solved._contents()
        return Contents(contents.manifest | {"parts": manifest["parts"]}, contents.arrays | arrays)

    @classmethod
    def _restore(cls, contents: Contents) -> Self:
        state = read_state(contents)
        state.solved = RidgeModel._restore(contents) if "parts" in contents.manifest else None
        return cls._of(state)

    def __reduce__(self) -> tuple[Any, ...]:
        """A checkpoint names its solver; pickle can also carry an instance that no plugin offers."""
        return *super().__reduce__(), {"solver": self.options.solver}

    def __setstate__(self, extras: dict[str, Any]) -> None:
        self._state.options = replace(self.options, **extras)
