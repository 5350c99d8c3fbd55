"""A key's Cholesky factor, kept up to date row by row, so that an event costs p squared.

The factor starts from the summary, and each staged row is rotated into it. With C for the rows' cross-products,

    fade * L'L = C + fade * held

in units that gave it a diagonal of 1 at the start. So the penalty that it holds fades with the rows, while the true
one stays. Each target keeps its coefficients b and its `pull`, X'y - C b. After a step by this factor only the gap
between the two penalties is left in the residual, so further steps close it without reading C.

A running bound covers the rounding. Where that passes its limit, the factor is dropped and the summary answers.
"""

from typing import Any, NamedTuple

import numpy as np

from streamridge.kernels.admitting.block import Block
from streamridge.kernels.admitting.ledger import Books, Timeline, first_pane, pane_of
from streamridge.kernels.codegen.compiler import LANES, direct_kernel, helper, kernel
from streamridge.kernels.codegen.pairs import HIGH, LOW, add, load_pair, store_pair
from streamridge.kernels.codegen.simd import (
    Number,
    at,
    decayed,
    greatest,
    larger,
    load,
    load_integer,
    load_scalar,
    splat,
    square_root,
    squared,
    store,
    store_first,
    total,
)
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.predicting.predict import SOLVED, coef_address, parts_of
from streamridge.kernels.record import Record, Shape, record_at
from streamridge.kernels.solving.answers import Answers, may_have_stopped_clock
from streamridge.kernels.solving.cholesky import dot
from streamridge.kernels.solving.equations import Objective, find_factors
from streamridge.kernels.solving.triangles import rotate_in, substitute
from streamridge.kernels.solving.verdict import GOOD_ENOUGH, INTERCEPT, LEVEL, PROMISED_ERROR
from streamridge.kernels.stage import COUNT

ANSWERED, UNANSWERED = -1, -2
DROPPED = -1
"""As the version of a factor."""

ROUNDOFF = 2.0**-52
_LARGEST_BOUND = PROMISED_ERROR / 100  # as the bounds rest on a probe, and take rounding errors to be independent
_LARGEST_CONDITION, _LONGEST_RUN = 1e9, 4096  # the errors that grow only as their roots then need no tracking
_HEAVIEST_ROW = 1e4  # beside all the others; the means would lose these digits
_PROBE_LUCK = 2.0
_MOST_STEPS = 16
_RECENT_EVENTS = 16
_CLAIMS_TO_KEEP, _MOST_CLAIMS, _LONGEST_WAIT = 6, 16, 512

TALLY = np.dtype(
    [
        ("key", np.int64),
        ("claims", np.int64),  # how much more often it was asked for lately than the other keys of its place
        ("asked_at", np.int64),  # its version then
        ("wait", np.int64),  # claims that it must make before the next try, as the last was not worth its cost
        ("version", np.int64),  # of the key's account, that the factor has reached
        ("settled_at", np.int64),  # that its coefficients have
        ("rows", np.int64),  # these three count from the start
        ("events", np.int64),
        ("steps", np.int64),
        ("recent_steps", np.float64),  # their mean over the latest events
        ("fade", np.float64),
        ("growth", np.float64),  # the largest that the diagonal has been
        ("inverse", np.float64),  # the norm of (L'L)^-1 at the start, which rows can only lower
        ("frobenius", np.float64),  # its Frobenius norm, which is what multiplies random errors
        ("terms", np.float64),  # the intercept and the features that count, or NaN if no SD is wanted
        ("shrinkage_squared", np.float64),  # the trace of the square of (L'L)^-1 held
    ]
)
Tally = Any
SCALES, HELD, PENALTY, SHRINKAGE, ROW, STEP, SPARE, VECTORS = range(8)
"""A place's vectors, and their number. PENALTY is the true one, and SHRINKAGE the diagonal of (L'L)^-1 held."""
COEF, PULL = range(2)
PULLS, MOVES, SQUARED_ERRORS, SQUARED_MISSES, SUMS = range(5)
"""A target's sums of squares: of its pulls and its steps, which rounding is a part of; of its errors; and of its misses
on new rows."""


class Kept(NamedTuple):
    """Room for the factors of some keys at one alpha. A key's place in the arrays is its number modulo their length."""

    shape: Shape
    """That of a record without `products`."""
    objective: Objective
    alpha: float
    origins: Integers
    """Where each column lies in a staged row."""
    most_rows: int
    """More rows than these between two answers are quicker summed and solved afresh."""
    start_cost: float
    """That of a fresh factor in steps, and `break_even` the events that repay it."""
    break_even: float
    cursor: Integers
    """How many of the staged rows have been seen."""
    tallies: np.ndarray
    records: Floats
    factors: Floats
    vectors: Floats
    targets: Floats
    """(places, k, 2, padded p)"""
    sums: Floats


@kernel
def probe_inverse(factor: Floats, probes: Floats, x: Floats) -> tuple[float, float]:
    """Estimate the two norms of (L'L)^-1 from above. The root of its power leaves little to the luck of a probe."""
    p, power, frobenius = probes.shape[1], 1.0, 0.0
    for j in range(p):
        x[j] = probes[0, j]
    for turn in range(4):
        substitute(factor, x)
        power = square_root(dot(at(x), at(x), p))
        frobenius = power if turn == 0 else frobenius
    norm = _PROBE_LUCK * square_root(square_root(power))
    return norm, larger(frobenius, norm)


@helper
def _track_shrinkage(tally: Tally, factor: Floats, vectors: Floats, damping: float) -> None:
    """By Sherman and Morrison's formula, given what `rotate_in` left in STEP and returned."""
    u, pulled, response, width = vectors[STEP], vectors[ROW], vectors[SPARE], len(factor)
    for j in range(0, width, LANES):
        store(load(vectors, HELD, j) * load(u, j), pulled, j)
        store(load(pulled, j), response, j)
        store(load(vectors, SHRINKAGE, j) - damping * load(u, j) * load(pulled, j), vectors, SHRINKAGE, j)
    substitute(factor, response)
    loss = damping * dot(at(u), at(pulled), width)
    tally.shrinkage_squared -= 2 * damping * dot(at(response), at(pulled), width) + loss * loss


@helper
def _add_to_record(record: Record, row: Floats, fade: float, decay: float, weight: float) -> None:
    """Move the means and the squares."""
    old = fade * record.weight[HIGH]
    record.weight[HIGH] = old + weight
    record.decay_sum = record.decay_sum * fade + decay
    record.decay_squares = record.decay_squares * fade * fade + decay * decay
    portion = weight / record.weight[HIGH]
    for j in range(0, record.columns, LANES):
        means = load_pair(record.means, j)
        distance = (load(row, j) - means[0]) - means[1]
        store_pair(add(means, (distance * portion, distance * 0.0)), record.means, j)
        store(load(record.squares, HIGH, j) * fade + squared(distance) * (old * portion), record.squares, HIGH, j)


@helper
def offsets_of(record: Record, fit_intercept: bool, values: Number, j: int) -> Number:
    """From the point about which the fit is made."""
    return (values - load(record.means, HIGH, j)) - load(record.means, LOW, j) if fit_intercept else values


@helper
def _step_for_row(kept: Kept, place: int, target: int, fade: float, miss: float) -> None:
    """The step of recursive least squares. ROW and `miss` are weighted as in the factor, and STEP is ROW solved for."""
    vectors, sums, kept_fade = kept.vectors[place], kept.sums[place, target], kept.tallies[place].fade
    b, pull = kept.targets[place, target, COEF], kept.targets[place, target, PULL]
    pulls, moves, explained = splat(0.0), splat(0.0), splat(0.0)
    for j in range(0, len(b), LANES):
        step, faded = load(vectors, STEP, j) * miss, load(pull, j) * fade
        before = faded + load(vectors, ROW, j) * (kept_fade * miss)
        after = faded + load(vectors, HELD, j) * kept_fade * step
        store(load(b, j) + step, b, j)
        store(after, pull, j)
        pulls, moves, explained = pulls + squared(before), moves + squared(step), explained + step * (before + after)
    sums[PULLS] = fade * fade * sums[PULLS] + total(pulls)
    sums[MOVES] = fade * fade * sums[MOVES] + total(moves)
    sums[SQUARED_ERRORS] = fade * sums[SQUARED_ERRORS] + kept_fade * miss * miss - total(explained)
    sums[SQUARED_MISSES] = fade * sums[SQUARED_MISSES] + kept_fade * miss * miss


@helper
def _take_row(kept: Kept, place: int, timeline: Timeline, stage: Block, r: int) -> bool:
    """Learn a staged row. False if the factor cannot: nothing is ever subtracted, so it cannot let rows expire."""
    tally, record, vectors = kept.tallies[place], record_at(kept.shape, kept.records, place), kept.vectors[place]
    p, position, centred = record.p, stage.positions[r], kept.objective.fit_intercept
    now = larger(record.newest, position)
    if timeline.step != 0:
        if first_pane(timeline, now) != first_pane(timeline, record.newest):
            return False
        if pane_of(timeline, position) < first_pane(timeline, now):
            return True
    fade = decayed((record.newest - now) * timeline.rate)
    decay = decayed((position - now) * timeline.rate) if stage.weights[r] > 0 else 0.0
    weight, old = decay * stage.weights[r], fade * record.weight[HIGH]
    if not weight < _HEAVIEST_ROW * old:
        return False
    share = weight * old / (old + weight) if centred else weight
    record.newest, tally.fade, tally.rows = now, tally.fade * fade, tally.rows + 1

    row, factor, root = vectors[SPARE], kept.factors[place], square_root(share / tally.fade)
    for j in range(record.columns):
        store(load_scalar(stage.values, r, load_integer(kept.origins, j)), row, j)
    for j in range(0, len(factor), LANES):
        store(offsets_of(record, centred, load(row, j), j) * load(vectors, SCALES, j) * root, vectors, ROW, j)
        store(load(vectors, ROW, j), vectors, STEP, j)
    damping = rotate_in(factor, vectors[STEP])
    for target in range(record.k):
        y = p + 1 + target
        offset = (row[y] - record.means[HIGH, y]) - record.means[LOW, y] if centred else row[y]
        miss = offset * root - dot(at(vectors, ROW), at(kept.targets, place, target, COEF), p)
        _step_for_row(kept, place, target, fade, miss)
    _add_to_record(record, row, fade, decay, weight)
    if tally.terms >= 0:
        _track_shrinkage(tally, factor, vectors, damping)
    return True


@helper
def _close_gap(kept: Kept, place: int, target: int) -> int:
    """Step until a target's coefficients suit the true penalty. Returns the steps, or -1 if they are in doubt.

    The error must be bounded whatever the residual's direction, and GOOD_ENOUGH if that is like the last one's.
    ROW holds the columns' squares, by which the accuracy promise measures.
    """
    tally, vectors, sums = kept.tallies[place], kept.vectors[place], kept.sums[place, target]
    b, pull, step = kept.targets[place, target, COEF], kept.targets[place, target, PULL], vectors[STEP]
    to_error, likely_inverse = square_root(tally.growth) / tally.fade, tally.inverse
    for steps in range(_MOST_STEPS):
        residuals, sizes = splat(0.0), splat(0.0)
        for j in range(0, len(b), LANES):
            residual = load(pull, j) - load(vectors, PENALTY, j) * load(b, j)
            store(residual * (1 / tally.fade), step, j)
            residuals, sizes = residuals + squared(residual), sizes + load(vectors, ROW, j) * squared(load(b, j))
        size, unsolved = square_root(total(sizes)), square_root(total(residuals))
        is_bounded = tally.inverse * unsolved * to_error <= _LARGEST_BOUND * size
        if is_bounded and likely_inverse * unsolved * to_error <= GOOD_ENOUGH * size:
            rounding = ROUNDOFF * square_root(sums[PULLS] + (1 + tally.rows) * squared(tally.growth) * sums[MOVES])
            return steps if tally.frobenius * rounding * to_error <= _LARGEST_BOUND * size else -1
        substitute(kept.factors[place], step)
        explained = splat(0.0)
        for j in range(0, len(b), LANES):
            after = load(vectors, PENALTY, j) * load(b, j) + load(vectors, HELD, j) * tally.fade * load(step, j)
            explained += load(step, j) * (load(pull, j) + after)
            store(after, pull, j)
            store(load(b, j) + load(step, j), b, j)
        sums[SQUARED_ERRORS] -= total(explained)
        moves = dot(at(step), at(step), len(b))
        sums[MOVES] += moves
        likely_inverse = square_root(moves) * tally.fade / unsolved
    return -1


@helper
def _settle(kept: Kept, place: int) -> int:
    """Bring the coefficients up to date. Returns the most steps that a target took, or -1 if any is in doubt."""
    tally, record, vectors = kept.tallies[place], record_at(kept.shape, kept.records, place), kept.vectors[place]
    find_factors(record, kept.objective, vectors[PENALTY])
    growth, uncentred = splat(tally.growth), 0.0 if kept.objective.fit_intercept else record.weight[HIGH]
    for j in range(0, record.p, LANES):
        to_units = squared(load(vectors, SCALES, j))
        penalty = load(vectors, PENALTY, j) * kept.alpha * to_units
        squares = (load(record.squares, HIGH, j) + uncentred * squared(load(record.means, HIGH, j))) * to_units
        store(penalty, vectors, PENALTY, j)
        store(squares, vectors, ROW, j)
        growth = larger(growth, squares + penalty)
    tally.growth, most_steps = greatest(growth), 0
    if tally.rows > _LONGEST_RUN or not tally.frobenius * tally.growth < _LARGEST_CONDITION * tally.fade:
        return -1
    for target in range(record.k):
        steps = _close_gap(kept, place, target)
        if steps < 0:
            return -1
        most_steps = larger(most_steps, steps)
    return most_steps


@helper
def _publish(kept: Kept, place: int, answers: Answers, key: int) -> None:
    record, plan = record_at(kept.shape, kept.records, place), at(answers.plans, key)
    p, k, coef, centring = record.p, record.k, kept.vectors[place, SPARE], 1.0 if kept.objective.fit_intercept else 0.0
    for j in range(0, p, LANES):
        store_first(p - j, load(record.means, HIGH, j) * centring, plan + 8 * j)
    for target in range(k):
        for j in range(0, p, LANES):
            store(load(kept.targets, place, target, COEF, j) * load(kept.vectors, place, SCALES, j), coef, j)
        first = coef_address(plan, p, k, target, 0)
        stride = coef_address(plan, p, k, target, 1) - first
        for j in range(p):
            store(load_scalar(coef, j), first + stride * j)
        below_high_parts = record.means[LOW, p + 1 + target] - dot(at(coef), at(record.means, LOW), p)
        level = (record.means[HIGH, p + 1 + target] + below_high_parts) * centring
        store(level, parts_of(plan, p, k)[1] + 8 * target)
        answers.outcomes[key, target, LEVEL] = level
        answers.outcomes[key, target, INTERCEPT] = level - dot(at(coef), plan, p)


@helper
def _drop(kept: Kept, tally: Tally) -> None:
    """A factor that did not repay its cost makes the next wait twice as long."""
    if tally.version != DROPPED:
        tally.wait = 0 if tally.events >= kept.break_even else min(2 * tally.wait + 1, _LONGEST_WAIT)
        tally.version, tally.claims = DROPPED, tally.claims - tally.wait


@helper
def _claim(kept: Kept, tally: Tally, key: int, version: int, stamps: Any) -> None:
    """Note that a key is asked for. Of those that share a place, the one that is asked for most comes to hold it."""
    if tally.key == key:
        is_soon = version - tally.asked_at <= kept.most_rows
        if is_soon and tally.claims < _MOST_CLAIMS:
            tally.claims += 1
        elif not is_soon and tally.claims > 0:
            tally.claims -= 1
        tally.asked_at = version
    elif tally.claims > 0:
        tally.claims -= 1
    else:
        if tally.events > 0:
            stamps[tally.key].version = -1  # nothing would show any more that its answer came from here
        tally.key, tally.asked_at, tally.version, tally.events = key, version, DROPPED, 0


@direct_kernel
def carry(kept: Kept, books: Books, stage: Block, answers: Answers, keys: Integers) -> int:
    """Give the factors the newly staged rows, and answer those of these keys that they can.

    Returns ANSWERED if all the keys are then SOLVED. Or else it returns one that should have a factor, or UNANSWERED.
    Each row raises its key's version by one, so a factor that has missed any other change never reaches that version.
    """
    if len(answers.stamps) < len(books.accounts):
        return UNANSWERED
    count, places = stage.status[COUNT], len(kept.tallies)
    for r in range(kept.cursor[0] if kept.cursor[0] <= count else 0, count):
        key = stage.keys[r]
        tally = kept.tallies[key % places]
        if tally.key == key and tally.version != DROPPED:
            is_soon = books.accounts[key].version - tally.asked_at <= kept.most_rows
            if is_soon and _take_row(kept, key % places, books.timeline[0], stage, r):
                tally.version += 1
            else:
                _drop(kept, tally)
    kept.cursor[0] = count

    # An update that filled the stage would empty it unseen, and so end every factor. The sheet gets there first.
    outcome = ANSWERED if count + 2 * kept.most_rows < len(stage.values) else UNANSWERED
    for key in keys:
        place, account, stamp = key % places, books.accounts[key], answers.stamps[key]
        tally = kept.tallies[place]
        if stamp.version != account.version and len(keys) <= kept.most_rows:
            _claim(kept, tally, key, account.version, answers.stamps)
        if stamp.version != account.version and tally.key == key:
            steps, record = -1, record_at(kept.shape, kept.records, place)
            if tally.version == account.version and not may_have_stopped_clock(record, account):
                steps = _settle(kept, place)
            if steps >= 0:
                _publish(kept, place, answers, key)
                stamp.version = tally.asked_at = tally.settled_at = account.version
                stamp.state = SOLVED
                tally.events, tally.steps = tally.events + 1, tally.steps + steps
                tally.recent_steps += (steps - tally.recent_steps) / _RECENT_EVENTS
            elif tally.claims >= _CLAIMS_TO_KEEP:
                outcome = key
            # As its penalty fades it needs more steps, until an event costs more than their mean with the start.
            if steps < 0 or tally.recent_steps * tally.events > tally.steps + kept.start_cost:
                _drop(kept, tally)
                if outcome == key and tally.claims < _CLAIMS_TO_KEEP:
                    outcome = UNANSWERED
        if outcome == ANSWERED and (stamp.version != account.version or stamp.state != SOLVED):
            outcome = UNANSWERED
    return outcome
