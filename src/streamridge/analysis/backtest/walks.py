"""The two ways to answer the rows of a schedule: in lanes, which is quickest, and through a bank, which does all."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streamridge.analysis.backtest.examples import Examples
from streamridge.analysis.backtest.kernels.answering import ROWS_PER_FEATURE, SPARE_ROWS, Asked, Feed, Output
from streamridge.analysis.backtest.kernels.lanes import OWN_BUNDLES, PLAN_LENGTH, STRETCH, accumulate, walk
from streamridge.analysis.backtest.kernels.replay import FIRST_TOTAL, NEXT_PREDICTED, Replay, answer_rows, take_totals
from streamridge.analysis.backtest.schedule import Schedule
from streamridge.errors import SolverError
from streamridge.inputs.schema import Schema
from streamridge.kernels.codegen.compiler import LANES
from streamridge.kernels.columns import Floats, Integers, address_of, aligned_zeros
from streamridge.kernels.record import record_size
from streamridge.kernels.solving.equations import SMALLEST_SQUARES, Objective
from streamridge.kernels.solving.stacks import scratch_length
from streamridge.kernels.storing.slots import ALL_FOLDS
from streamridge.kernels.summing.weights import Fading
from streamridge.kernels.threads import run_tasks
from streamridge.options import Options
from streamridge.solving.cohorts import Lines, fit_cohorts
from streamridge.store.bank import Bank
from streamridge.store.ledger import Ledger
from streamridge.store.placement import Placement
from streamridge.store.records import Cohort, Moments, Records
from streamridge.store.summarise import summarise

# Cuts never depend on the number of threads, so neither does any bit of a result.
_STRETCHES = 128
_SHORTEST_STRETCH = 64
_WORK_PER_THREAD = 1 << 17


class Unsolved(Exception):
    """Its arguments are a row, and why the fit for it failed."""


class Walk(NamedTuple):
    """One memory's pass over a schedule, for some targets that are learned from the same rows."""

    schema: Schema
    objective: Objective
    candidates: Sequence[Options]
    """One for each alpha."""
    asked: Asked | None
    """None unless the problems can be solved side by side."""
    min_rows: int
    borrow: float
    targets: list[int]
    examples: Examples
    schedule: Schedule
    firsts: Integers
    """Each group's first place in `learned` whose row the bank lacks."""
    ledger: Ledger
    bank: Bank
    """With the ledger, the walk's own copy of what was learned before."""
    out: Output

    def _feed(self, predicted: Integers, known: Integers) -> Feed:
        features, targets, weights, times, keys, _ = self.examples
        values = address_of(features), features.strides[0], address_of(targets), targets.strides[0]
        return Feed(
            *values, address_of(weights), address_of(times), address_of(keys), self.schedule.learned, predicted, known
        )

    def _threads_for(self, rows: int) -> int:
        return rows * len(self.candidates) * (self.schema.p + 4) ** 2 // _WORK_PER_THREAD

    def in_lanes(self) -> Records:
        """Answer all the rows. Without a window, it returns each key's record at the end."""
        stretches, groups = self._stretches()
        is_first = np.diff(groups, prepend=-1) > 0
        records, followers = Records.empty(self.bank.shape, len(stretches) + 1), np.flatnonzero(~is_first)
        if not self.ledger.step:
            records.values[:-1][is_first] = self.bank.totals(self.schedule.keys, ALL_FOLDS).values
            for group in np.unique(groups[followers]).tolist():  # each starts from the stretches before it
                first, stop = np.searchsorted(groups, [group, group + 1])
                records.values[first + 1 : stop] = self._summed(stretches[first : stop - 1]).values
            accumulate(records.shape, records.values, followers, self.ledger.rate)
        self._walk_stretches(stretches, records)

        if self.out.unanswered.any():
            rows = self.schedule.predicted - self.out.first_row
            self.through_bank(np.flatnonzero(self.out.unanswered[rows].any(axis=1)))
        return records[np.flatnonzero(np.append(is_first[1:], True))]

    def _stretches(self) -> tuple[Any, Integers]:
        """A STRETCH for each key, or several for one that would leave lanes idle; and the group of each."""
        plan, ledger = self.schedule, self.ledger
        window, lengths = int(ledger.horizon) if ledger.step else 0, plan.learned_bounds[1:] - plan.first_new
        usual = max(_SHORTEST_STRETCH, 4 * window, -(-int(lengths.sum()) // _STRETCHES))
        counts = np.where(lengths > 4 * usual, -(-lengths // usual), 1)
        groups = np.repeat(np.arange(len(counts)), counts)
        ranks = np.arange(len(groups)) - (np.cumsum(counts) - counts)[groups]
        starts, stops = (plan.first_new[groups] + lengths[groups] * r // counts[groups] for r in (ranks, ranks + 1))

        stretches = np.zeros(len(groups), STRETCH)
        lowest, highest = plan.predicted_bounds[groups], plan.predicted_bounds[groups + 1]
        stretches["first_predicted"] = np.clip(np.searchsorted(plan.known, starts), lowest, highest)
        stretches["stop_predicted"] = np.append(stretches["first_predicted"][1:], len(plan.predicted))
        stretches["origin"] = origins = (ledger.accounts["rows"][plan.keys] - self.firsts)[groups]
        stretches["stop_learned"], stretches["record"] = stops, np.arange(len(groups))
        if window:  # it first learns again the rows that are still in its window
            starts = np.maximum(starts - window, self.firsts[groups])
        stretches["first_learned"] = starts
        stretches["start"] = starts - (origins + starts) % max(1, int(ledger.step))
        stretches["clock"], before = -np.inf, starts[ranks > 0] - 1
        times = self.examples.times if ledger.timed else None
        stretches["clock"][ranks > 0] = origins[ranks > 0] + before if times is None else times[plan.learned[before]]
        return stretches, groups

    def _summed(self, stretches: Any) -> Records:
        """A record of each of some stretches of one key, which follow each other."""
        start, stop = stretches["start"][0], stretches["stop_learned"][-1]
        rows, bounds = self.schedule.learned[start:stop], np.append(stretches["start"], stop) - start
        fading = Fading(self.ledger.rate, float(stretches["origin"][0] + start), True)
        batch, placement = self.examples.batch(rows, self.ledger.timed), Placement(rows, bounds, bounds[:-1], fading)
        return summarise(batch, placement, True, self.bank.shape, self.objective.threads)[0]

    def _walk_stretches(self, stretches: Any, records: Records) -> None:
        """The last record is for idle lanes."""
        assert self.asked is not None
        shape, asked, plan, ledger = records.shape, self.asked, self.schedule, self.ledger
        lengths, idle = stretches["stop_learned"] - stretches["start"], np.zeros(-len(stretches) % LANES, STRETCH)
        idle["record"] = len(records) - 1
        longest_first = np.concatenate([stretches[np.argsort(-lengths, kind="stable")], idle])
        feed, timeline = self._feed(plan.predicted, plan.known), ledger.books.timeline

        def work(counter: Integers) -> None:
            bundles = aligned_zeros(OWN_BUNDLES + ledger.panes, LANES * record_size(shape))
            desk, plans = aligned_zeros(scratch_length(shape)), aligned_zeros(PLAN_LENGTH)
            arguments = (asked, self.min_rows, feed, self.out, bundles, address_of(desk), address_of(plans), counter)
            walk(shape, timeline, longest_first, records.values, *arguments)

        wanted = min(len(longest_first) // LANES, self._threads_for(int(lengths.sum())))
        run_tasks(work, wanted, self.objective.threads)

    def through_bank(self, places: Integers) -> None:
        """Answer the rows at some places of the schedule's `predicted`."""
        plan, shape, asked, out = self.schedule, self.bank.shape, self.asked, self.out
        since = self.firsts[np.searchsorted(plan.predicted_bounds, places, "right") - 1]
        feed = self._feed(plan.predicted[places], plan.known[places])
        cuts = np.union1d(np.searchsorted(since, since[:: len(places) // _STRETCHES + 1]), len(places)).tolist()
        tasks = iter(list(pairwise(cuts)))

        def work(_: Integers) -> None:
            records = Records.empty(shape, FIRST_TOTAL + (LANES if asked else 1))
            bundle, desk = aligned_zeros(2, scratch_length(shape) if asked else 1)
            books = self.ledger.books._replace(timeline=self.ledger.books.timeline.copy())  # it is written at each row
            for start, stop in tasks:
                replay = Replay(self.bank.slots, books, self.borrow, since, stop, np.array([start, 0]), records.values)
                while True:
                    if asked:
                        count = answer_rows(replay, feed, asked, self.min_rows, out, *map(address_of, (bundle, desk)))
                    else:
                        count = take_totals(replay, feed)
                    if count == 0:
                        break
                    rows = feed.predicted[: replay.cursor[NEXT_PREDICTED]][-count:]
                    for index, row in enumerate(rows.tolist()):
                        self._answer_carefully(row, records.moments(FIRST_TOTAL + index))

        # The careful path is mostly Python, which threads would only take turns at.
        is_careful = asked is None or len(places) < len(plan.predicted)
        run_tasks(work, 1 if is_careful else min(len(cuts) - 1, self._threads_for(len(places))), self.objective.threads)

    def _answer_carefully(self, row: int, moments: Moments) -> None:
        out, x = self.out, self.examples.features[row]
        place = row - out.first_row
        varying = np.count_nonzero(moments.squares[: moments.p] >= SMALLEST_SQUARES)
        if moments.rows < min(SPARE_ROWS + ROWS_PER_FEATURE * int(varying), out.longest_warm_up):
            out.scored[place, self.targets] = False
        for alpha in np.flatnonzero(out.unanswered[place] | (self.asked is None)).tolist():
            lines = self._fit(row, moments, self.candidates[alpha])
            cell = (out.memory, alpha, self.targets)
            predictions: Floats = lines.levels[0] + lines.coefs[0] @ (x - lines.centres[0])
            out.predictions[place][cell] = predictions[self.targets]
            sample, is_between = divmod(place - out.first_sample, 1 << out.sample_shift)
            if not is_between:
                out.coefs[sample][cell] = lines.coefs[0, self.targets]
                out.intercepts[sample][cell] = lines.intercepts[0, self.targets]

    def _fit(self, row: int, moments: Moments, options: Options) -> Lines:
        if moments.rows >= self.min_rows and moments.weight > 0:
            try:
                fits = fit_cohorts([Cohort(self.targets, [moments])], self.schema, self.objective, options)
                return Lines.of_cohorts(fits, self.schema.k)
            except SolverError as error:
                if options.on_invalid == "raise":
                    raise Unsolved(row, error) from None
        return Lines.absent(1, self.schema.k, self.schema.p)
