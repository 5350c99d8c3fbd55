"""A track under `robust`: each label is weighed as it becomes known, by the fit of that moment, as in a live loop."""

from copy import deepcopy
from itertools import count

import numpy as np

from streamridge.analysis.backtest.alone import LiveLoop, tolerant_sheet
from streamridge.analysis.backtest.examples import Examples
from streamridge.analysis.backtest.kernels.answering import Asked, Output
from streamridge.analysis.backtest.kernels.ordering import UNLABELLED
from streamridge.analysis.backtest.kernels.robust import (
    FIRST,
    NEXT_ROW,
    NO_ROW,
    STOP,
    Weighing,
    blank_agenda,
    weigh_agenda,
)
from streamridge.analysis.backtest.learning import has_gaps, take_in
from streamridge.analysis.backtest.schedule import Schedule
from streamridge.analysis.backtest.track import are_new_to, catch_up
from streamridge.analysis.backtest.walking import Walk, feed_of
from streamridge.kernels.admitting.ledger import POOL
from streamridge.kernels.codegen.target import LANES
from streamridge.kernels.columns import Integers
from streamridge.kernels.record import shape_of
from streamridge.solving.sheet import question_for
from streamridge.store.admission import NO_INTEGERS
from streamridge.store.stage import Stage
from streamridge.store.state import State
from streamridge.store.weighing import give_up_spoiled_rows

_SINGULAR_START = 2  # rows beyond the number of features, after which a key's fits can be solved side by side
_NO_OUTPUT = Output(0, np.empty((0, 0, 0)), np.empty((0, 0, 0, 0)), 0, 0, np.empty((0, 0), bool), 0.0, 1, 0)


class RobustTrack:
    """One candidate's state, and the rows that it is to weigh and learn."""

    def __init__(self, state: State, examples: Examples, is_plausible: np.ndarray) -> None:
        (p, k), is_unlabelled = (state.schema.p, state.schema.k), examples.kinds == UNLABELLED
        weights = np.empty((state.staging.stage.copies, examples.length))
        weights[:] = np.where(is_unlabelled, 0.0, 1.0 if examples.weights is None else examples.weights)
        if is_unlabelled.any():
            examples = examples._replace(targets=np.where(is_unlabelled[:, None], 0.0, examples.targets))
        self._state, self._examples = state, examples._replace(weights=weights[0], pool_weights=weights[-1])
        books = deepcopy(state.ledger.books)
        scales, counts = state.scales._replace(places=np.arange(p + 1 + k)), np.zeros(len(books.accounts), np.int64)
        scratch = Stage(shape_of(p, k), len(weights) * LANES).block, blank_agenda(), np.empty((LANES, k))
        self._weighing = Weighing(scales, examples.kinds, weights, counts, is_plausible, books, *scratch)
        self._sheet = tolerant_sheet(state, state.options.alpha)

    @property
    def downweighted(self) -> int:
        return int(self._weighing.downweighted.sum())

    def follow(self, plan: Schedule, out: Output) -> None:
        """Answer a schedule's rows, and learn those that it releases.

        Where the walk halts, some rows go one at a time: more each time, so that it is not started too often in vain.
        """
        state, examples = self._state, self._examples
        plan = plan.releasing(are_new_to(state, examples.kinds))
        question = question_for(state.schema, state.options, state.objective, state.borrow)
        if question is None or state.store.partial or has_gaps(examples, plan.released):
            self._follow_alone(plan, out)
            return
        asked = Asked(question, question.alphas[None], 0, np.zeros((len(out.predictions), 1), bool))
        for halts in count(1):
            walk = Walk.of(state, examples, plan, list(range(state.schema.k)), asked, out)
            walked, plan = plan.split(*walk.robustly(self._weighing))
            catch_up(state, examples, walked, walk.ends())
            stops = plan.released_bounds[:-1] + halts * (state.schema.p + _SINGULAR_START)
            alone, plan = plan.split(np.searchsorted(plan.known, stops, "right"), stops)
            self._follow_alone(alone, out)
            if len(plan.released) == len(plan.predicted) == 0:
                return

    def _follow_alone(self, plan: Schedule, out: Output) -> None:
        loop, learned = LiveLoop(self._state, self._sheet, self._examples, out, out.first_candidate), 0
        feed = feed_of(self._examples, plan.released, plan.predicted, plan.known)
        for place, (row, known) in enumerate(zip(plan.predicted.tolist(), plan.known.tolist(), strict=True)):
            if self.learn(plan.released[learned:known]):
                loop.count_rows_again()
            loop.answer_row(row)
            self._weighing.agenda[[FIRST, STOP, NEXT_ROW], 0] = place, place + 1, NO_ROW
            weigh_agenda(self._weighing, feed, out)
            learned = known
        self.learn(plan.released[learned:])
        self._sheet.flush()

    def learn(self, rows: Integers) -> bool:
        """Weigh and learn rows one at a time. Returns whether any key gave up its first rows."""
        state, examples, weighing, any_gave_up = self._state, self._examples, self._weighing, False
        feed = feed_of(examples, rows, NO_INTEGERS, NO_INTEGERS)
        for row in rows.tolist():
            key = examples.key_of(row)
            keys = np.append(key, POOL) if state.borrow else key
            if not state.scales.is_spoiled[keys].any():  # or else the walk has weighed this row, and halted at it
                self._sheet.answer(key)
                weighing.predictions[0] = examples.predicted(row, self._sheet.lines(key))
                weighing.agenda[[FIRST, STOP, NEXT_ROW], 0] = 0, 0, row
                weigh_agenda(weighing, feed, _NO_OUTPUT)
            if len(spoiled := keys[state.scales.is_spoiled[keys] != 0]):
                self._sheet.flush()
                state.atomically(give_up_spoiled_rows, state, state.staging.stage.block, 0, spoiled)
                any_gave_up = True
            take_in(state, examples, np.array([row]))
        return any_gave_up
