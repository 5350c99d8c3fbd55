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
from streamridge.kernels.admitting.ledger import Timeline, first_pane, pane_of
from streamridge.kernels.codegen.compiler import helper, kernel
from streamridge.kernels.codegen.pairs import HIGH, LOW, add, load_pair, store_pair
from streamridge.kernels.codegen.simd import (
    Number,
    at,
    decayed,
    larger,
    load,
    load_integer,
    load_scalar,
    splat,
    square_root,
    squared,
    store,
    total,
)
from streamridge.kernels.codegen.target import LANES
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.record import Record, Shape, record_at
from streamridge.kernels.solving.cholesky import dot
from streamridge.kernels.solving.equations import Objective
from streamridge.kernels.solving.triangles import rotate_in, substitute

DROPPED = -1
"""As the version of a factor."""

ROUNDOFF = 2.0**-52
_HEAVIEST_ROW = 1e4  # beside all the others; the means would lose these digits
_PROBE_LUCK = 2.0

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
def take_row(kept: Kept, place: int, timeline: Timeline, stage: Block, r: int) -> bool:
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
