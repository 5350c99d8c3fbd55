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

from streamridge.kernels.admitting.ledger import Books, Timeline, first_pane, pane_of
from streamridge.kernels.codegen.compiler import LANES, direct_kernel, helper
from streamridge.kernels.codegen.pairs import HIGH, LOW, add, load_pair, store_pair
from streamridge.kernels.codegen.simd import at, decayed, larger, load, multiply_add, square_root, squared, store
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.predicting.predict import SOLVED, coef_address, parts_of
from streamridge.kernels.record import Record, Shape, record_at
from streamridge.kernels.solving.cholesky import dot, substitute
from streamridge.kernels.solving.equations import Objective, find_factors
from streamridge.kernels.solving.stacks import Answers, may_have_stopped_clock
from streamridge.kernels.solving.verdict import GOOD_ENOUGH, INTERCEPT, LEVEL, PROMISED_ERROR
from streamridge.kernels.stage import COUNT, KEY, POSITION, WEIGHT, Staged

ANSWERED, UNANSWERED = -1, -2
DROPPED = -1
"""As the version of a factor."""

ROUNDOFF = 2.0**-52
_LARGEST_ROUNDING = PROMISED_ERROR / 100  # the bound takes rounding errors to be independent
_LARGEST_CONDITION = 1e9  # the errors that grow only as its root then need no tracking
_HEAVIEST_ROW = 1e4  # beside all the others; the means would lose these digits
_MOST_STEPS = 16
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
        ("fade", np.float64),
        ("inverse", np.float64),  # the Frobenius norm of (L'L)^-1 at the start, which rows can only lower
        ("terms", np.float64),  # the intercept and the features that count, or NaN if no SD is wanted
        ("shrinkage", np.float64),  # the trace of (L'L)^-1 held, and `shrinkage_squared` that of its square
        ("shrinkage_squared", np.float64),
    ]
)
Tally = Any
SCALES, HELD, PENALTY, ROW, STEP, SPARE, VECTORS = range(7)
"""A place's vectors, and their number. PENALTY is the true one."""
COEF, PULL = range(2)
SLIP, SQUARED_ERRORS, SQUARED_MISSES = range(3)
"""A target's sums: of the squares that rounding has been a part of, of its errors, and of its misses on new rows."""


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


@helper
def _rotate_in(factor: Floats, p: int, z: Floats) -> None:
    """Add z z' to L'L by Givens rotations, which use z up."""
    for i in range(p - 1, -1, -1):
        if z[i] != 0:
            to_unit = 1 / square_root(squared(factor[i, i]) + squared(z[i]))
            cosine, sine = factor[i, i] * to_unit, z[i] * to_unit
            for j in range(0, i + 1, LANES):
                row, rest = load(factor, i, j), load(z, j)
                store(multiply_add(rest, sine, row * cosine), factor, i, j)
                store(multiply_add(row, -sine, rest * cosine), z, j)


@helper
def _track_shrinkage(tally: Tally, factor: Floats, vectors: Floats, p: int) -> None:
    """By Sherman and Morrison's formula, for the ROW that is about to be rotated in."""
    held, z, u, pulled = vectors[HELD], vectors[ROW], vectors[STEP], vectors[SPARE]
    for j in range(p):
        u[j] = z[j]
    substitute(factor, p, at(u))
    damping = 1 + dot(at(z), at(u), p)
    for j in range(p):
        pulled[j] = held[j] * u[j]
    loss = dot(at(u), at(pulled), p) / damping
    for j in range(p):
        u[j] = pulled[j]
    substitute(factor, p, at(u))
    tally.shrinkage -= loss
    tally.shrinkage_squared -= 2 * dot(at(u), at(pulled), p) / damping - loss * loss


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
def offset_of(record: Record, fit_intercept: bool, value: float, j: int) -> float:
    """From the point about which the fit is made."""
    return float((value - record.means[HIGH, j]) - record.means[LOW, j]) if fit_intercept else value


@helper
def _take_row(kept: Kept, place: int, timeline: Timeline, stage: Staged, r: int) -> bool:
    """Learn a staged row. False if the factor cannot: nothing is ever subtracted, so it cannot let rows expire."""
    tally, record, vectors = kept.tallies[place], record_at(kept.shape, kept.records, place), kept.vectors[place]
    p, position, centred = record.p, stage.numbers[POSITION, r], kept.objective.fit_intercept
    now = larger(record.newest, position)
    if timeline.step != 0:
        if first_pane(timeline, now) != first_pane(timeline, record.newest):
            return False
        if pane_of(timeline, position) < first_pane(timeline, now):
            return True
    fade = decayed((record.newest - now) * timeline.rate)
    decay = decayed((position - now) * timeline.rate) if stage.numbers[WEIGHT, r] > 0 else 0.0
    weight, old = decay * stage.numbers[WEIGHT, r], fade * record.weight[HIGH]
    if not weight < _HEAVIEST_ROW * old:
        return False
    share = weight * old / (old + weight) if centred else weight
    record.newest, tally.fade, tally.rows = now, tally.fade * fade, tally.rows + 1

    row, z, scales = vectors[STEP], vectors[ROW], vectors[SCALES]
    for j in range(record.columns):
        row[j] = stage.values[r, kept.origins[j]] if j != p else 0.0
    for j in range(p):
        z[j] = offset_of(record, centred, row[j], j) * scales[j]
    for target in range(record.k):
        y, pull, sums = p + 1 + target, kept.targets[place, target, PULL], kept.sums[place, target]
        miss = offset_of(record, centred, row[y], y) - dot(at(z), at(kept.targets, place, target, COEF), p)
        for j in range(p):
            pull[j] = fade * pull[j] + share * miss * z[j]
        sums[SLIP] *= fade * fade
        sums[SQUARED_ERRORS] = fade * sums[SQUARED_ERRORS] + share * miss * miss
        sums[SQUARED_MISSES] = fade * sums[SQUARED_MISSES] + share * miss * miss
    _add_to_record(record, row, fade, decay, weight)

    root = square_root(share / tally.fade)
    for j in range(p):
        z[j] *= root
    if tally.terms >= 0:
        _track_shrinkage(tally, kept.factors[place], vectors, p)
    _rotate_in(kept.factors[place], p, z)
    return True


@helper
def _settle(kept: Kept, place: int) -> int:
    """Bring the coefficients up to date. Returns the most steps that a target took, or 0 if any is in doubt."""
    tally, record, vectors = kept.tallies[place], record_at(kept.shape, kept.records, place), kept.vectors[place]
    p, fade, inverse = record.p, tally.fade, tally.inverse / tally.fade
    scales, held, penalty, step, squares = vectors[SCALES], vectors[HELD], vectors[PENALTY], vectors[STEP], vectors[ROW]
    find_factors(record, kept.objective, penalty)
    growth, most_steps, uncentred = 0.0, 1, 0.0 if kept.objective.fit_intercept else record.weight[HIGH]
    for j in range(p):
        penalty[j] *= kept.alpha * squared(scales[j])
        squares[j] = (record.squares[HIGH, j] + uncentred * squared(record.means[HIGH, j])) * squared(scales[j])
        growth = larger(growth, squares[j] + penalty[j])
    if not inverse * growth < _LARGEST_CONDITION:
        return 0
    gain = inverse * square_root(growth)  # from a residual to an error in the units of the present squares

    for target in range(record.k):
        b, residual = kept.targets[place, target, COEF], kept.targets[place, target, PULL]
        sums, size = kept.sums[place, target], 0.0
        sums[SLIP] += dot(at(residual), at(residual), p)
        for j in range(p):
            residual[j] -= penalty[j] * b[j]
        for steps in range(1, _MOST_STEPS + 2):
            if steps > _MOST_STEPS:
                return 0
            for j in range(p):
                step[j] = residual[j] * (1 / fade)
            substitute(kept.factors[place], p, at(step))
            explained, size = 0.0, 0.0
            for j in range(p):
                by_held = fade * held[j] * step[j]
                explained += step[j] * (2 * penalty[j] * b[j] + residual[j] + by_held)
                b[j] += step[j]
                residual[j] = by_held - penalty[j] * step[j]
                size += squares[j] * b[j] * b[j]
            sums[SQUARED_ERRORS] -= explained
            sums[SLIP] += growth * growth * (1 + tally.rows) * dot(at(step), at(step), p)
            most_steps, size = larger(most_steps, steps), square_root(size)
            if gain * square_root(dot(at(residual), at(residual), p)) <= GOOD_ENOUGH * size:
                break
        if not gain * ROUNDOFF * square_root(sums[SLIP]) <= _LARGEST_ROUNDING * size:
            return 0
        for j in range(p):
            residual[j] += penalty[j] * b[j]
    return most_steps


@helper
def _publish(kept: Kept, place: int, answers: Answers, key: int) -> None:
    record, plan = record_at(kept.shape, kept.records, place), at(answers.plans, key)
    p, k, coef, centring = record.p, record.k, kept.vectors[place, STEP], 1.0 if kept.objective.fit_intercept else 0.0
    for j in range(p):
        store(record.means[HIGH, j] * centring, plan + 8 * j)
    for target in range(k):
        for j in range(p):
            coef[j] = kept.targets[place, target, COEF, j] * kept.vectors[place, SCALES, j]
            store(coef[j], coef_address(plan, p, k, target, j))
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
def carry(kept: Kept, books: Books, stage: Staged, answers: Answers, keys: Integers) -> int:
    """Give the factors the newly staged rows, and answer those of these keys that they can.

    Returns ANSWERED if all the keys are then SOLVED. Or else it returns one that should have a factor, or UNANSWERED.
    Each row raises its key's version by one, so a factor that has missed any other change never reaches that version.
    """
    count, places = stage.status[COUNT], len(kept.tallies)
    for r in range(kept.cursor[0] if kept.cursor[0] <= count else 0, count):
        key = stage.labels[KEY, r]
        tally = kept.tallies[key % places]
        if tally.key == key and tally.version != DROPPED:
            is_soon = books.accounts[key].version - tally.asked_at <= kept.most_rows
            if is_soon and _take_row(kept, key % places, books.timeline[0], stage, r):
                tally.version += 1
            else:
                _drop(kept, tally)
    kept.cursor[0] = count

    outcome = ANSWERED
    for key in keys:
        place, account, stamp = key % places, books.accounts[key], answers.stamps[key]
        tally = kept.tallies[place]
        if stamp.version != account.version and len(keys) <= kept.most_rows:
            _claim(kept, tally, key, account.version, answers.stamps)
        if stamp.version != account.version and tally.key == key:
            steps, record = 0, record_at(kept.shape, kept.records, place)
            if tally.version == account.version and not may_have_stopped_clock(record, account):
                steps = _settle(kept, place)
            if steps > 0:
                _publish(kept, place, answers, key)
                stamp.version = tally.asked_at = tally.settled_at = account.version
                stamp.state = SOLVED
                tally.events, tally.steps = tally.events + 1, tally.steps + steps
            elif tally.claims >= _CLAIMS_TO_KEEP:
                outcome = key
            # As its penalty fades it needs more steps, until an event costs more than their mean with the start.
            if steps == 0 or (steps - 1) * tally.events > tally.steps + kept.start_cost:
                _drop(kept, tally)
                if outcome == key and tally.claims < _CLAIMS_TO_KEEP:
                    outcome = UNANSWERED
        if outcome == ANSWERED and (stamp.version != account.version or stamp.state != SOLVED):
            outcome = UNANSWERED
    return outcome
