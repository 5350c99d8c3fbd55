"""Cutting a schedule into stretches, and setting threads to walk them."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from streamridge.analysis.backtest.examples import Examples
from streamridge.analysis.backtest.kernels.answering import Asked, Feed, Output, desk_length
from streamridge.analysis.backtest.kernels.lanes import AGENDA_LENGTH, STRETCH
from streamridge.analysis.backtest.kernels.robust import Weighing, blank_agenda, walk_robustly
from streamridge.analysis.backtest.kernels.walk import SPARE_RECORDS, Walker, walk
from streamridge.analysis.backtest.schedule import Schedule
from streamridge.kernels.admitting.ledger import POOL
from streamridge.kernels.codegen.target import LANES
from streamridge.kernels.columns import Floats, Integers, address_of, aligned_zeros
from streamridge.kernels.merge import merge_all
from streamridge.kernels.record import record_size, shape_of
from streamridge.kernels.solving.ties import MOST_TIES
from streamridge.kernels.storing.slots import ALL_FOLDS, QUEUE, Slots
from streamridge.kernels.summing.precision import EXTENDED
from streamridge.kernels.summing.weights import Fading
from streamridge.kernels.threads import run_tasks
from streamridge.memory import Window
from streamridge.solving.system import System
from streamridge.store.bank import Bank
from streamridge.store.ledger import Ledger
from streamridge.store.placement import Placement
from streamridge.store.records import Records
from streamridge.store.state import State
from streamridge.store.summarise import summarise

# Cuts never depend on the number of threads, so neither does any bit of a result.
_STRETCHES = 128
_SHORTEST_STRETCH = 64
_WORK_PER_THREAD = 1 << 17
_LONGEST_SHORT_STEP = 32


def reach_of(state: State) -> int:
    """How many of each key's learned rows are to be kept as they came."""
    memory, ledger = state.options.memory, state.ledger
    has_short_steps = isinstance(memory, Window) and not memory.timed and ledger.step <= _LONGEST_SHORT_STEP
    return int(ledger.horizon) if has_short_steps and not state.borrow and not state.options.robust else 0


def _copy_of(state: State, keys: Integers, targets: list[int]) -> tuple[Ledger, Bank]:
    """What some keys have learned of some targets, with all the folds together."""
    p, ledger = state.schema.p, Ledger(state.options.memory, 1, len(state.ledger.accounts))
    ledger.accounts[:] = state.ledger.accounts
    bank = Bank(shape_of(p, len(targets)), ledger)
    for holding in () if reach_of(state) else state.store.holdings(np.append(POOL, keys) if state.borrow else keys):
        if targets[0] in holding.targets:
            records = holding.records
            if len(holding.targets) > len(targets):
                records = records.rearranged(np.arange(p), [holding.targets.index(targets[0])])
            merge_all(bank.shape, bank.slots.records, holding.slots // state.ledger.folds, records.values, ledger.rate)
    return ledger, bank


def feed_of(examples: Examples, released: Integers, predicted: Integers, known: Integers) -> Feed:
    features, targets = examples.features, examples.targets
    values = address_of(features), features.strides[0], address_of(targets), targets.strides[0]
    vectors = address_of(examples.weights), address_of(examples.times), address_of(examples.keys)
    return Feed(*values, *vectors, released, predicted, known)


def for_one_thread(weighing: Weighing) -> Weighing:
    books = weighing.books._replace(timeline=weighing.books.timeline.copy())
    own = deepcopy((weighing.block, weighing.predictions))
    return weighing._replace(books=books, block=own[0], agenda=blank_agenda(), predictions=own[1])


class Walk(NamedTuple):
    """One memory's pass over a schedule, for some targets that are learned from the same rows."""

    examples: Examples
    plan: Schedule
    ledger: Ledger
    bank: Bank
    """With the ledger, the walk's own copy of what was learned before."""
    asked: Asked
    out: Output

    @classmethod
    def of(
        cls, state: State, examples: Examples, plan: Schedule, targets: list[int], asked: Asked, out: Output
    ) -> "Walk":
        walk = cls(examples, plan, *_copy_of(state, plan.keys, targets), asked, out)
        return walk._with_nulls() if 0 in asked.alphas and not state.schema.is_plain else walk

    def _with_nulls(self) -> "Walk":
        """One that can solve fits that are collinear as all its rows are, such as a category's at alpha 0."""
        if len(self.plan.released) == 0:
            return self
        question, undecayed = self.asked.question, self._replace(ledger=Ledger(None, 1, 1))
        system = System(undecayed._summed(self.plan.released_bounds[[0, -1]], 0).moments(0), question.objective)
        system.ties(0.0)
        nulls = np.ascontiguousarray(system.nulls[:MOST_TIES])
        return self._replace(asked=self.asked._replace(question=question._replace(nulls=nulls)))

    def one_by_one(self) -> None:
        plan = self.plan
        shares = np.linspace(0, len(plan.predicted), _STRETCHES + 1)
        groups = np.unique(np.searchsorted(plan.predicted_bounds, shares))
        tasks = np.zeros(len(groups) - 1, STRETCH)
        tasks["first_predicted"] = plan.predicted_bounds[groups[:-1]]
        tasks["stop_predicted"] = plan.predicted_bounds[groups[1:]]
        tasks["first_learned"] = plan.released_bounds[groups[:-1]]
        self._run(tasks[:, None], None)

    def robustly(self, weighing: Weighing) -> tuple[Integers, Integers]:
        """Returns how far each group got, in `predicted` and in `released`."""
        plan = self.plan
        order = np.argsort(-np.diff(plan.released_bounds), kind="stable")  # the longest first
        tasks = np.zeros(len(order), STRETCH)
        tasks["first_predicted"], tasks["stop_predicted"] = plan.predicted_bounds[[order, order + 1]]
        tasks["first_learned"], tasks["stop_learned"] = plan.released_bounds[[order, order + 1]]

        def work(counter: Integers) -> None:
            walk_robustly(
                counter, tasks, self._walker(None), for_one_thread(weighing), self.asked, self._feed(), self.out
            )

        self._share_out(work, -(-len(tasks) // LANES))
        by_group = tasks[np.argsort(order)]
        return by_group["first_predicted"], by_group["first_learned"]

    def ends(self) -> Records | None:
        """After `robustly`, each key's record, where that is all that it has learned."""
        return None if self.ledger.step or self.asked.question.borrow else self.bank.totals(self.plan.keys, ALL_FOLDS)

    def in_lanes(self) -> Records:
        """Without a window, it returns each key's record at the end."""
        stretches, groups = self._stretches()
        is_first = np.diff(groups, prepend=-1) > 0
        records = Records.empty(self.bank.shape, len(stretches) + 1)  # the last is for idle lanes
        if not self.ledger.step:
            records.values[:-1][is_first] = self.bank.totals(self.plan.keys, ALL_FOLDS).values
            for group in np.unique(groups[~is_first]).tolist():  # each stretch starts from the sum of those before it
                first, stop = np.searchsorted(groups, [group, group + 1])
                own = records.values[first:stop]
                own[1:] = self._summed(stretches["start"][first:stop], stretches["origin"][first]).values
                merge_all(records.shape, own, np.arange(1, len(own)), own[:-1], self.ledger.rate)

        idle = np.zeros(-len(stretches) % LANES, STRETCH)
        idle["record"] = len(stretches)
        longest_first = np.argsort(stretches["start"] - stretches["stop_learned"], kind="stable")
        self._run(np.concatenate([stretches[longest_first], idle]).reshape(-1, LANES), records.values)
        return records[np.flatnonzero(np.append(is_first[1:], True))]

    def _stretches(self) -> tuple[Any, Integers]:
        """A STRETCH for each key, or several for one that would leave lanes idle; and the group of each."""
        plan, ledger, firsts = self.plan, self.ledger, self.plan.released_bounds[:-1]
        window, lengths = int(ledger.horizon) if ledger.step else 0, np.diff(plan.released_bounds)
        usual = max(_SHORTEST_STRETCH, 4 * window, -(-int(lengths.sum()) // _STRETCHES))
        counts = np.where(lengths > 4 * usual, -(-lengths // usual), 1)
        groups = np.repeat(np.arange(len(counts)), counts)
        ranks = np.arange(len(groups)) - (np.cumsum(counts) - counts)[groups]
        starts, stops = (firsts[groups] + lengths[groups] * r // counts[groups] for r in (ranks, ranks + 1))

        stretches = np.zeros(len(groups), STRETCH)
        lowest, highest = plan.predicted_bounds[groups], plan.predicted_bounds[groups + 1]
        stretches["first_predicted"] = np.clip(np.searchsorted(plan.known, starts), lowest, highest)
        stretches["stop_predicted"] = np.append(stretches["first_predicted"][1:], len(plan.predicted))
        stretches["origin"] = origins = (ledger.accounts["rows"][plan.keys] - firsts)[groups]
        stretches["stop_learned"], stretches["record"] = stops, np.arange(len(groups))
        # It first learns again the rows that are still in its window.
        stretches["first_learned"] = starts = np.maximum(starts - window, firsts[groups])
        stretches["start"] = starts - (origins + starts) % max(1, int(ledger.step))
        stretches["clock"], before = -np.inf, starts[ranks > 0] - 1
        times = self.examples.times if ledger.timed else None
        stretches["clock"][ranks > 0] = origins[ranks > 0] + before if times is None else times[plan.released[before]]
        return stretches, groups

    def _summed(self, bounds: Integers, origin: int) -> Records:
        """A record of the rows between each two places in `released`. `origin` is as in a STRETCH."""
        rows, starts = self.plan.released[bounds[0] : bounds[-1]], bounds - bounds[0]
        placement = Placement(rows, starts, starts[:-1], Fading(self.ledger.rate, float(origin + bounds[0]), True))
        batch = self.examples.batch(rows, self.ledger.timed)
        return summarise(batch, placement, EXTENDED, self.bank.shape, self.asked.question.objective.threads)[0]

    def _run(self, tasks: Any, lane_records: Floats | None) -> None:
        def work(counter: Integers) -> None:
            walk(counter, tasks, self._walker(lane_records), self.asked, self._feed(), self.out)

        self._share_out(work, len(tasks))

    def _feed(self) -> Feed:
        return feed_of(self.examples, self.plan.released, self.plan.predicted, self.plan.known)

    def _walker(self, lane_records: Floats | None) -> Walker:
        shape, books = self.bank.shape, self.ledger.books._replace(timeline=self.ledger.books.timeline.copy())
        if lane_records is None:
            records, panes = Records.empty(shape, SPARE_RECORDS).values, 0
        else:
            records, panes = lane_records, self.ledger.panes
            books = books._replace(accounts=books.accounts[:1].copy())
        slots, totals = aligned_zeros(2, panes + 1, record_size(shape), LANES)
        bundles = Slots(shape, slots, totals, np.zeros(1, QUEUE))
        scratch = aligned_zeros(AGENDA_LENGTH), aligned_zeros(desk_length(shape))
        return Walker(self.bank.slots, bundles, books, records, *scratch)

    def _share_out(self, work: Callable[[Integers], None], tasks: int) -> None:
        wanted = len(self.plan.predicted) * len(self.asked.alphas) * (self.bank.shape.p + 4) ** 2 // _WORK_PER_THREAD
        run_tasks(work, min(tasks, wanted), self.asked.question.objective.threads)
