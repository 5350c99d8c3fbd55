"""Answering keys from their `kept` factors, and choosing which keys should have one."""

from typing import Any

from streamridge.kernels.admitting.block import Block
from streamridge.kernels.admitting.ledger import Books
from streamridge.kernels.codegen.compiler import direct_kernel, helper
from streamridge.kernels.codegen.pairs import HIGH, LOW
from streamridge.kernels.codegen.simd import (
    at,
    greatest,
    larger,
    load,
    load_scalar,
    splat,
    square_root,
    squared,
    store,
    store_first,
    total,
)
from streamridge.kernels.codegen.target import LANES
from streamridge.kernels.columns import Integers
from streamridge.kernels.predicting.predict import SOLVED, coef_address, parts_of
from streamridge.kernels.record import record_at
from streamridge.kernels.solving.answers import Answers, may_have_stopped_clock
from streamridge.kernels.solving.cholesky import dot
from streamridge.kernels.solving.equations import find_factors
from streamridge.kernels.solving.kept import (
    COEF,
    DROPPED,
    HELD,
    MOVES,
    PENALTY,
    PULL,
    PULLS,
    ROUNDOFF,
    ROW,
    SCALES,
    SPARE,
    SQUARED_ERRORS,
    STEP,
    Kept,
    Tally,
    take_row,
)
from streamridge.kernels.solving.triangles import substitute
from streamridge.kernels.solving.verdict import GOOD_ENOUGH, INTERCEPT, LEVEL, PROMISED_ERROR
from streamridge.kernels.stage import COUNT

ANSWERED, UNANSWERED = -1, -2

_LARGEST_BOUND = PROMISED_ERROR / 100  # as the bounds rest on a probe, and take rounding errors to be independent
_LARGEST_CONDITION, _LONGEST_RUN = 1e9, 4096  # the errors that grow only as their roots then need no tracking
_MOST_STEPS = 16
_RECENT_EVENTS = 16
_CLAIMS_TO_KEEP, _MOST_CLAIMS, _LONGEST_WAIT = 6, 16, 512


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
    if kept.cursor[0] > count:  # the stage was emptied without a word to the factors
        kept.cursor[0] = 0
    for r in range(kept.cursor[0], count):
        key = stage.keys[r]
        tally = kept.tallies[key % places]
        if tally.key == key and tally.version != DROPPED:
            is_soon = books.accounts[key].version - tally.asked_at <= kept.most_rows
            if is_soon and take_row(kept, key % places, books.timeline[0], stage, r):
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
