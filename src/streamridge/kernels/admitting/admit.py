"""The one place where a row is judged, and counted if it is to be learned.

`admit` first gives each row its verdict, which changes nothing. If it needs nothing more, it then enters them all. It
is one call, so no signal handler or interrupt can come into the middle of it.
"""

import numpy as np

from streamridge.kernels.admitting.block import (
    ACCEPTED,
    BAD_FOLD,
    BAD_KEY,
    BAD_TIME,
    BAD_VALUE,
    BAD_WEIGHT,
    BY_ROW_NUMBER,
    FAR_AHEAD,
    NEW_KEY,
    NEW_LEVEL,
    NO_LABEL,
    REPLAYED,
    SAME_MESSAGE,
    Block,
)
from streamridge.kernels.admitting.ledger import (
    LARGEST_WEIGHT,
    LATEST_TIME,
    POOL,
    Books,
    Timeline,
    count_in_order,
    count_row,
    fold_of,
    is_believed,
)
from streamridge.kernels.admitting.offsets import FORGOTTEN_BELOW, IN_USE, Source, cover, has_seen
from streamridge.kernels.codegen.compiler import direct_kernel, helper
from streamridge.kernels.codegen.simd import at, larger, load, magnitude, store
from streamridge.kernels.codegen.target import LANES
from streamridge.kernels.columns import Integers, invalid_lanes
from streamridge.kernels.stage import COUNT, GAPS, WEIGHTED, are_valid
from streamridge.kernels.summing.weights import survey

NOTHING, VALID_ROWS, CERTAIN_OFFSETS, SORTED_OFFSETS, ROOM_FOR_RANGES, ROOM_FOR_LABELS, ROOM_FOR_GAPS = range(7)
"""What `admit` needs before it can go on."""


@helper
def _refuse(block: Block, row: int, verdict: int) -> None:
    """A row keeps the first fault that is found, and a replay is not looked at."""
    if block.verdicts[row] <= NEW_LEVEL:
        block.verdicts[row] = verdict


@helper
def _judge_offsets(source: Source, block: Block, first: int, stop: int, order: Integers) -> int:
    """Neighbouring rows that share an offset are one message. If it comes again after another, it is a replay."""
    last_row, last_offset, runs = first, SAME_MESSAGE, 0
    for place in range(stop - first):
        row = first + (order[place] if len(order) else place)
        offset = block.offsets[row]
        if offset < last_offset:
            return SORTED_OFFSETS
        if offset == SAME_MESSAGE:
            continue
        if offset == last_offset:
            is_replay = row != last_row + 1 or block.verdicts[last_row] == REPLAYED
        else:
            is_replay = has_seen(source, offset)
            if is_replay and offset < source.facts[FORGOTTEN_BELOW]:
                return CERTAIN_OFFSETS
            runs += runs == 0 or offset > last_offset + 1
        if is_replay:
            block.verdicts[row] = REPLAYED
        last_row, last_offset = row, offset
    return ROOM_FOR_RANGES if source.facts[IN_USE] + runs > len(source.ranges) else NOTHING


@helper
def _cover_offsets(source: Source, block: Block, first: int, stop: int, order: Integers) -> None:
    run_start = run_stop = 0
    for place in range(stop - first):
        offset = block.offsets[first + (order[place] if len(order) else place)]
        if offset > run_stop:
            if run_start < run_stop:
                cover(source, run_start, run_stop)
            run_start = offset
        run_stop = offset + 1
    if run_start < run_stop:
        cover(source, run_start, run_stop)


@helper
def _judge_values(timeline: Timeline, block: Block, first: int, stop: int) -> bool:
    """Returns whether any row lacks a target and may still be learned."""
    values, has_gaps = block.values, False
    if are_valid(at(values, first), at(values, stop)):
        return False
    for row in range(first, stop):
        if not are_valid(at(values, row), at(values, row + 1)):
            bad_features = bad_targets = 0
            for column in range(block.first_target):
                bad_features += invalid_lanes(values[row, column])
            for column in range(block.first_target, block.first_target + block.targets):
                bad_targets += invalid_lanes(values[row, column])
            if bad_features == 0 and bad_targets < block.targets and timeline.skips_invalid:
                has_gaps = True
            else:
                _refuse(block, row, BAD_VALUE)
    return has_gaps


@helper
def _count_of(wanted: int, values: np.ndarray) -> int:
    """Unlike a loop from some first row, whose index might be negative, this one compiles to vector instructions."""
    count = 0
    for place in range(len(values)):
        count += values[place] == wanted
    return count


@helper
def _are_all_accepted(verdicts: np.ndarray) -> bool:
    """ACCEPTED is 0. Staying in bytes takes eight times as many rows to a vector as counting would."""
    others = np.int8(0)
    for place in range(len(verdicts)):
        others = np.int8(others | verdicts[place])
    return others == ACCEPTED


@helper
def _judge_labels(block: Block, labels: Integers, first: int, stop: int, verdict: int) -> None:
    if _count_of(NO_LABEL, labels[first:stop]):
        for row in range(first, stop):
            if labels[row] == NO_LABEL:
                _refuse(block, row, verdict)


@helper
def _judge_weights(block: Block, first: int, stop: int) -> bool:
    """Returns whether any is not 1."""
    lowest, highest, _ = survey(at(block.weights, first), stop - first)
    if not 0 <= lowest <= highest <= LARGEST_WEIGHT:
        for row in range(first, stop):
            if not 0 <= block.weights[row] <= LARGEST_WEIGHT:
                _refuse(block, row, BAD_WEIGHT)
    return not lowest == highest == 1


@helper
def _time_verdict(timeline: Timeline, time: float, clock: float, wall_clock: float) -> int:
    if not magnitude(time) < LATEST_TIME:
        return BAD_TIME
    return ACCEPTED if is_believed(timeline, time, clock, wall_clock) else FAR_AHEAD


@helper
def _judge_times(timeline: Timeline, block: Block, first: int, stop: int, wall_clock: float) -> None:
    """Each is judged after those before it, and last of all, since a row that is invalid must not vouch for a time."""
    clock = timeline.clock
    for row in range(first, stop):
        verdict = _time_verdict(timeline, block.positions[row], clock, wall_clock)
        if verdict != ACCEPTED:
            _refuse(block, row, verdict)
        elif block.verdicts[row] <= NEW_LEVEL:
            clock = larger(clock, block.positions[row])


@helper
def _tally(block: Block, first: int, stop: int) -> tuple[int, int, bool]:
    """How many rows are to be learned, how many are replays, and whether any of the first has a new level or key."""
    if _are_all_accepted(block.verdicts[first:stop]):
        return stop - first, 0, _count_of(NEW_KEY, block.keys[first:stop]) > 0
    learned, replayed, has_new_label = 0, 0, False
    for row in range(first, stop):
        verdict = block.verdicts[row]
        replayed += verdict == REPLAYED
        if verdict <= NEW_LEVEL:
            learned += 1
            has_new_label |= verdict == NEW_LEVEL or (len(block.keys) > 0 and block.keys[row] == NEW_KEY)
    return learned, replayed, has_new_label


@helper
def _suit_cohorts(block: Block, first: int, stop: int, cohort_of: Integers) -> bool:
    """Whether each accepted row that lacks a target has, of each cohort, all the targets or none."""
    for row in range(first, stop):
        lacking = strays = 0
        for target in range(block.targets):
            leader = cohort_of[target]
            is_lacking = invalid_lanes(block.values[row, block.first_target + target])
            lacking += is_lacking
            strays += is_lacking != (leader < 0 or invalid_lanes(block.values[row, block.first_target + leader]))
        if lacking and strays and block.verdicts[row] == ACCEPTED:
            return False
    return True


@helper
def _count_rows(books: Books, block: Block, first: int, stop: int) -> int:
    """Enter each accepted row in its key's account, and in the pool's. Returns how many had expired."""
    timeline, expired = books.timeline[0], 0
    for row in range(first, stop):
        if block.verdicts[row] == ACCEPTED:
            account = books.accounts[block.keys[row] if len(block.keys) else 0]
            if len(block.folds):
                label = block.folds[row]
                timeline.folds_given |= label != BY_ROW_NUMBER
                block.folds[row] = fold_of(timeline, account.rows if label == BY_ROW_NUMBER else label)
            time = block.positions[row] if timeline.timed else 0.0
            position, is_expired = count_row(timeline, account, time)
            expired += is_expired
            if len(block.positions) and not timeline.timed:
                block.positions[row] = position
            if timeline.lends:
                block.pool_positions[row] = count_row(timeline, books.accounts[POOL], time)[0]
    return expired


@helper
def _count_run(books: Books, block: Block, first: int, stop: int, newest: float) -> None:
    """Like `_count_rows`, for accepted rows of one key and fold that come in order."""
    timeline, positions, folds = books.timeline[0], block.positions[first:stop], block.folds[first:stop]
    count_in_order(timeline, books.accounts[0], stop - first, newest)
    for place in range(len(folds)):
        folds[place] = 0
    if not timeline.timed:
        for place in range(len(positions)):
            positions[place] = newest - (len(positions) - 1 - place)


@helper
def _move_row(block: Block, source: int, target: int) -> None:
    for column in range(0, block.values.shape[1], LANES):
        store(load(block.values, source, column), block.values, target, column)
    block.weights[target], block.positions[target] = block.weights[source], block.positions[source]
    block.keys[target], block.folds[target] = block.keys[source], block.folds[source]
    block.pool_positions[target] = block.pool_positions[source]


@helper
def _keep_on_stage(timeline: Timeline, block: Block, first: int, stop: int, accepted: int) -> None:
    """Close up the accepted rows. The pool gets a copy of each in its fold, or it would lend held-out rows back."""
    kept = first + accepted
    if kept < stop:
        place = first
        for row in range(first, stop):
            if block.verdicts[row] == ACCEPTED:
                _move_row(block, row, place)
                place += 1
    block.status[COUNT] = kept
    if timeline.lends:
        for row in range(first, kept):
            copy = block.status[COUNT]
            _move_row(block, row, copy)
            block.keys[copy], block.positions[copy] = POOL, block.pool_positions[row]
            block.status[COUNT] += 1


@helper
def admit_rows(
    books: Books,
    cohort_of: Integers,
    block: Block,
    first: int,
    length: int,
    source: Source,
    order: Integers,
    now: float,
    enters: bool,
) -> tuple[int, int, int, int]:
    """Judge `length` rows from `first` on. If it `enters` them, it covers their offsets, counts them and stages them.

    `source` has no facts if the rows have no offsets, and `order` sorts those, or is empty. `now` is the wall clock.
    Returns what it needs, and how many rows are learned, replayed and expired. Unless it needs NOTHING it has changed
    nothing but verdicts, and may be called again.
    """
    timeline, stop, has_offsets = books.timeline[0], first + length, len(source.facts) > 0
    need = _judge_offsets(source, block, first, stop, order) if has_offsets else NOTHING
    if need != NOTHING:
        return need, 0, 0, 0
    has_gaps = len(block.values) > 0 and _judge_values(timeline, block, first, stop)
    _judge_labels(block, block.keys, first, stop, BAD_KEY)
    _judge_labels(block, block.folds, first, stop, BAD_FOLD)
    is_weighted = len(block.weights) > 0 and _judge_weights(block, first, stop)

    # Rows of one key and fold that come in order are judged by their extremes, and counted as one.
    is_run = len(books.accounts) == 1 and timeline.folds == 1
    newest = float(books.accounts[0].rows + length - 1)
    if timeline.timed:
        oldest, newest, is_rising = survey(at(block.positions, first), length)
        is_run = is_run and is_rising and oldest >= books.accounts[0].clock
        extremes = _time_verdict(timeline, oldest, now, now) | _time_verdict(timeline, newest, now, now)
        if extremes != ACCEPTED:
            _judge_times(timeline, block, first, stop, now)

    learned, replayed, has_new_label = _tally(block, first, stop)
    refused = length - learned - replayed
    if refused > 0 and not timeline.skips_invalid:
        need = VALID_ROWS
    elif has_new_label:
        need = ROOM_FOR_LABELS
    elif has_gaps and len(block.status) and not _suit_cohorts(block, first, stop, cohort_of):
        need = ROOM_FOR_GAPS
    if need != NOTHING or not enters:
        return need, learned, replayed, 0

    if has_offsets:
        _cover_offsets(source, block, first, stop, order)
    timeline.refused += refused
    expired = 0
    if is_run and learned == length:
        _count_run(books, block, first, stop, newest)
    else:
        expired = _count_rows(books, block, first, stop)
    if len(block.status):
        _keep_on_stage(timeline, block, first, stop, learned)
        block.status[WEIGHTED] |= is_weighted and learned > 0
        block.status[GAPS] |= has_gaps
    return NOTHING, learned, replayed, expired


admit = direct_kernel(admit_rows)
