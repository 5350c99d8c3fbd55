"""All that a backtest holds between runs, and taking it through one more."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy, deepcopy
from typing import Any

import numpy as np

from streamridge.analysis.backtest.alone import Unsolved
from streamridge.analysis.backtest.examples import Examples, read_examples, widened
from streamridge.analysis.backtest.findings import Findings, widened_details
from streamridge.analysis.backtest.history import History
from streamridge.analysis.backtest.kernels.answering import Output
from streamridge.analysis.backtest.kernels.ordering import REFUSED
from streamridge.analysis.backtest.learning import take_in
from streamridge.analysis.backtest.robust import RobustTrack
from streamridge.analysis.backtest.schedule import Delay, Schedule, rows_to_keep, schedule
from streamridge.analysis.backtest.track import are_new_to, follow
from streamridge.analysis.backtest.walking import reach_of
from streamridge.analysis.backtest.warm_up import longest_warm_ups
from streamridge.errors import Refusal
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
        """One for each memory; under `robust`, where alpha sways the weights, for each candidate.

        They all have the same schema, and the same numbers for their keys.
        """
        self.alphas, self.delay, self.min_rows = alphas, delay, min_rows or 1
        memories = [state.options.memory for state in states]
        self.longest_warm_ups = longest_warm_ups(memories) if min_rows is None else [0.0] * len(states)
        self.is_robust = states[0].options.robust
        self._alphas_per_state = 1 if self.is_robust else len(alphas)
        self.candidates = len(states) * self._alphas_per_state
        self.history = History(self.candidates)
        self.downweighted = np.zeros(self.candidates, np.int64)
        self.kept: Examples | None = None
        """The rows that wait for their labels, and those that a window holds as they came."""

    @property
    def schema(self) -> Schema:
        return self.states[0].schema

    def errors(self) -> Floats:
        return self.history.mean_errors().reshape(-1, len(self.alphas))

    def copy(self) -> "Progress":
        other = copy(self)
        other.states, other.history = [state.copy() for state in self.states], deepcopy(self.history)
        other.downweighted = self.downweighted.copy()
        return other

    def __getstate__(self) -> dict[str, Any]:
        """A state holds a lock and addresses, so it travels as a model, which is pickled as its checkpoint.

        That keeps the keys' numbers, by which the kept rows know them, since a backtest never drops a key.
        """
        model_class = StreamingRidge if self.states[0].keys is None else KeyedRidge
        return vars(self) | {"states": [model_class._of(state) for state in self.states]}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        vars(self).update(pickled, states=[model._state for model in pickled["states"]])

    def state_of(self, memory: int, alpha: int) -> State:
        return self.states[(memory * len(self.alphas) + alpha) // self._alphas_per_state]

    def final_state(self, memory: int, alpha: int) -> State:
        """A copy that has learned every label, even those that were still waiting."""
        state = self.state_of(memory, alpha).copy()
        if self.kept is not None:
            waiting = np.flatnonzero(are_new_to(state, self.kept.kinds))
            if self.is_robust:
                RobustTrack(state, self.kept, np.empty((0, 0), bool)).learn(waiting)
            else:
                take_in(state, self.kept, waiting)
            state.flush()
        if state.keys is not None:
            rows = state.ledger.accounts["rows"]
            state.change(state.drop_keys, {label for label, number in state.keys.numbers.items() if rows[number] == 0})
        return state

    def run(self, delivery: Delivery, wants_details: bool, wants_statistics: bool) -> tuple[Findings, list[Refusal]]:
        """For at least one row. After an error it is in no fit state, so run a copy."""
        n, found, refused = delivery.X.length, None, list[Refusal]()
        self.history.make_room(n)
        with _progress_bar(n) as advance:
            for start, piece in self._pieces(delivery):
                old = self.schema
                examples, refusals = read_examples(piece, start, self.states)
                if old is not None and old.p != self.schema.p:
                    self._widen(old)
                    found = found and found._replace(details=widened_details(found.details, old, self.schema))
                if found is None:
                    sizes = self.candidates, self.schema.p, self.schema.k
                    found = Findings.empty(n, n if wants_details else 0, *sizes, wants_statistics)
                self._take(examples, start, Findings(*(array[start : start + examples.length] for array in found)))
                refused += refusals
                advance(examples.length)
        assert found is not None
        return found, refused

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
        if self.history.fits is not None:
            self.history.fits = widened_details(self.history.fits, old, self.schema)

    def _follow(self, examples: Examples, plan: Schedule, reach: int, out: Output) -> None:
        is_plausible = np.full(out.scored.shape, not self.is_robust)
        for index, (state, warm_up) in enumerate(zip(self.states, self.longest_warm_ups, strict=True)):
            own = out._replace(longest_warm_up=warm_up, first_candidate=index * self._alphas_per_state)
            if self.is_robust:
                track = RobustTrack(state, examples, is_plausible)
                track.follow(plan, own)
                self.downweighted[index] += track.downweighted
            else:
                follow(state, self.alphas, examples, plan, reach, own)
        out.scored[:] &= is_plausible

    def _take(self, new: Examples, start: int, found: Findings) -> None:
        """Fill the findings for a piece that starts at this row of its run."""
        history, (predictions, details, scored) = self.history, found
        samples, first_sample, shift = slice(history.first_sample, None, history.period), 0, 0
        if not len(details):  # the history wants a few all the same
            details = np.empty((len(predictions[samples]), *details.shape[1:]))
            samples, first_sample, shift = slice(None), history.first_sample, history.shift
        if (is_refused := new.kinds == REFUSED).any():
            predictions[is_refused] = details[:] = np.nan

        examples = new if self.kept is None or self.kept.length == 0 else self.kept.followed_by(new)
        first_row, reach = examples.length - new.length, max(map(reach_of, self.states))
        try:
            if not is_refused.all():
                plan = schedule(examples, first_row, start, self.delay, self.states[0].borrow > 0)
                out = Output(first_row, predictions, details, first_sample, shift, scored, 0.0, self.min_rows, 0)
                self._follow(examples, plan, reach, out)
                self.kept = rows_to_keep(examples, plan, reach)
        except Unsolved as unsolved:
            row, error = unsolved.args
            error.args = (
                f"row {start + row - first_row}: {error}. To have NaN for such rows, raise min_rows or give the "
                "template on_invalid='skip'",
            )
            raise error from None
        history.add(new, predictions, scored, details[samples, ..., : 1 + self.schema.p])
