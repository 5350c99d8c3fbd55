"""All that a backtest holds between runs, and taking it through one more."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from streamridge.analysis.backtest.examples import Examples, read_examples, widened
from streamridge.analysis.backtest.history import History
from streamridge.analysis.backtest.kernels.answering import Output
from streamridge.analysis.backtest.kernels.ordering import LABELLED, REFUSED, RELEASED
from streamridge.analysis.backtest.schedule import Delay, OutOfOrder, schedule
from streamridge.analysis.backtest.track import follow, learn, reach_of
from streamridge.analysis.backtest.walks import Unsolved
from streamridge.analysis.backtest.warm_up import longest_warm_ups
from streamridge.errors import InputError, Refusal
from streamridge.inputs.delivery import Delivery
from streamridge.inputs.schema import Schema
from streamridge.kernels.columns import Floats
from streamridge.keyed import KeyedRidge
from streamridge.options import Alpha
from streamridge.solving.sheet import question_for
from streamridge.store.state import State
from streamridge.stream import StreamingRidge

_PIECE_VALUES = 1 << 23
_MOST_PIECE_ROWS = 1 << 18
_MOST_WIDENING_ROWS = 1 << 15  # new levels may make a piece much wider than those before it
_CAREFUL_PIECE_ROWS = 1 << 11  # about a second's worth, for the progress bar
_ROWS_PER_KEPT_ROW = 8  # kept rows are gone over again in each piece
_SECONDS_BEFORE_BAR = 1


class Results(NamedTuple):
    """The first three are (rows, memories, alphas, targets), `coefs` with the features too. Then (rows, targets)."""

    predictions: Floats
    coefs: Floats
    intercepts: Floats
    scored: np.ndarray

    @classmethod
    def empty(cls, rows: int, sampled_rows: int, cells: tuple[int, ...], p: int) -> "Results":
        coefs, intercepts = np.empty((sampled_rows, *cells, p)), np.empty((sampled_rows, *cells))
        return cls(np.empty((rows, *cells)), coefs, intercepts, np.ones((rows, cells[-1]), bool))


@contextmanager
def _progress_bar(rows: int) -> Iterator[Callable[[int], object]]:
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda _: None
        return
    from tqdm import tqdm

    with tqdm(
        desc="backtest", total=rows, unit=" rows", unit_scale=True, leave=False, delay=_SECONDS_BEFORE_BAR
    ) as bar:
        yield bar.update


class Progress:
    def __init__(self, states: list[State], alphas: Sequence[Alpha], delay: Delay, min_rows: int | None) -> None:
        self.states = states
        """One for each memory. They all have the same schema, and the same numbers for their keys."""
        self.alphas, self.delay, self.min_rows = alphas, delay, min_rows or 1
        memories = [state.options.memory for state in states]
        self.longest_warm_ups = longest_warm_ups(memories) if min_rows is None else [0.0] * len(states)
        self.history = History(len(states), len(alphas))
        self.kept: Examples | None = None
        """The rows that wait for their labels, and those that a window holds as they came."""

    @property
    def schema(self) -> Schema:
        return self.states[0].schema

    def copy(self) -> "Progress":
        other = Progress.__new__(Progress)  # `copy.copy` would go the slow way, through `__getstate__`
        vars(other).update(vars(self), states=[state.copy() for state in self.states], history=deepcopy(self.history))
        return other

    def __getstate__(self) -> dict[str, Any]:
        """A state holds a lock and addresses, so it travels as a model, which is pickled as its checkpoint.

        That keeps the keys' numbers, by which the kept rows know them, since a backtest never drops a key.
        """
        model_class = StreamingRidge if self.states[0].keys is None else KeyedRidge
        return vars(self) | {"states": [model_class._of(state) for state in self.states]}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        vars(self).update(pickled, states=[model._state for model in pickled["states"]])

    def final_state(self, memory: int) -> State:
        """A copy that has learned every label, even those that were still waiting."""
        state = self.states[memory].copy()
        if self.kept is not None:
            kinds = (LABELLED, RELEASED) if reach_of(state) else (LABELLED,)
            learn(state, self.kept, np.flatnonzero(np.isin(self.kept.kinds, kinds)))
        if state.keys is not None:
            rows = state.ledger.accounts["rows"]
            state.change(state.drop_keys, {label for label, number in state.keys.numbers.items() if rows[number] == 0})
        return state

    def run(self, delivery: Delivery, wants_coefs: bool) -> tuple[Results, list[Refusal]]:
        """For at least one row. After an error it is in no fit state, so run a copy."""
        n, results, refused = delivery.X.length, None, list[Refusal]()
        self.history.make_room(n)
        with _progress_bar(n) as advance:
            for start, piece in self._pieces(delivery):
                old = self.schema
                examples, refusals = read_examples(piece, start, self.states)
                if old is not None:
                    self._widen(old)
                if results is None:
                    results = Results.empty(n, n if wants_coefs else 0, self._cells, self.schema.p)
                else:
                    results = results._replace(coefs=widened(results.coefs, old, self.schema))
                part = Results(*(array[start : start + examples.length] for array in results))
                self._take(examples, start, part, wants_coefs)
                refused += refusals
                advance(examples.length)
        assert results is not None
        return results, refused

    @property
    def _cells(self) -> tuple[int, int, int]:
        return len(self.states), len(self.alphas), self.schema.k

    def _pieces(self, delivery: Delivery) -> Iterator[tuple[int, Delivery]]:
        first, start = self.states[0], 0
        while start < delivery.X.length:
            schema = first.schema_for(delivery)
            rows = min(
                _MOST_WIDENING_ROWS if schema.levels else _MOST_PIECE_ROWS, _PIECE_VALUES // (schema.p + schema.k)
            )
            has_width = first.has_columns or not schema.levels
            if not has_width or question_for(schema, first.options, first.options.objective(schema), 0.0) is None:
                rows = min(rows, _CAREFUL_PIECE_ROWS)
            rows = max(rows, 0 if self.kept is None else _ROWS_PER_KEPT_ROW * self.kept.length)
            stop = min(start + rows, delivery.X.length)
            for offset, piece in delivery.slice(start, stop).pieces(None, first.schema_for):
                yield start + offset, piece
            start = stop

    def _widen(self, old: Schema) -> None:
        if self.kept is not None:
            self.kept = self.kept._replace(features=widened(self.kept.features, old, self.schema))
        if self.history.coefs is not None:
            self.history.coefs = widened(self.history.coefs, old, self.schema)

    def _take(self, new: Examples, start: int, results: Results, wants_coefs: bool) -> None:
        """Fill the results of a piece that starts at this row of its run."""
        history, first_sample, shift = self.history, 0, 0
        samples = slice(history.first_sample, None, history.period)
        if not wants_coefs:
            first_sample, shift = history.first_sample, history.shift
            sampled = Results.empty(0, len(range(new.length)[samples]), self._cells, self.schema.p)
            results = sampled._replace(predictions=results.predictions, scored=results.scored)
        if (is_refused := new.kinds == REFUSED).any():
            results.predictions[is_refused] = results.coefs[:] = results.intercepts[:] = np.nan

        examples = new if self.kept is None or self.kept.length == 0 else self.kept.followed_by(new)
        first_row, reach = examples.length - new.length, max(map(reach_of, self.states))
        borrows = self.states[0].borrow > 0
        try:
            plan = schedule(examples, first_row, self.delay, reach, borrows)
            for memory, state in enumerate(self.states if len(plan.predicted) else ()):
                answers = results.predictions, results.coefs, results.intercepts
                flags = np.empty((0, 0), bool), results.scored
                out = Output(first_row, *answers, first_sample, shift, *flags, self.longest_warm_ups[memory], memory, 0)
                follow(state, self.alphas, self.min_rows, examples, plan, reach, out)
        except OutOfOrder as late:
            among = "" if borrows or examples.keys is None else " of its key"
            refusal = Refusal(
                int(start + late.args[0] - first_row),
                f"its time is before that of an earlier row{among}, whose label it must not see; "
                "expected rows in order of time, so sort them by it",
            )
            raise InputError(f"row {refusal.row}: {refusal.reason}", [refusal]) from None
        except Unsolved as unsolved:
            row, error = unsolved.args
            error.args = (
                f"row {start + row - first_row}: {error}. To have NaN for such rows, raise min_rows or give the "
                "template on_invalid='skip'",
            )
            raise error from None
        if len(plan.predicted):
            self.kept = examples.taken(plan.kept)
        history.add(new, results.predictions, results.scored, results.coefs[samples] if wants_coefs else results.coefs)
