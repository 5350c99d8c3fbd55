"""From keys to their answers: total each key's slots, solve the totals side by side, and write out the plans.

A call serves one cohort of targets. Most stores have just one.
"""

from typing import NamedTuple

import numpy as np

from streamridge.kernels.admitting.ledger import MANY_EXPIRED, POOL, ROWS_PER_FEATURE, SPARE_ROWS, Account, Books
from streamridge.kernels.codegen.compiler import direct_kernel, helper
from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.codegen.simd import (
    View,
    at,
    load_integer,
    load_scalar,
    regain_gil,
    release_gil,
    store,
    vectors_at,
)
from streamridge.kernels.codegen.target import LANES, VECTOR_BYTES
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.merge import borrow_from, clear, copy, fetch, merge, rearrange
from streamridge.kernels.predicting.predict import DEFERRED, NO_DATA, SOLVED, coef_address, parts_of
from streamridge.kernels.record import Record, Shape, bundle_at, record_at
from streamridge.kernels.solving.stacks import Question, gather, solve_bundle
from streamridge.kernels.solving.verdict import LEVEL, OUTCOMES
from streamridge.kernels.storing.slots import ALL_FOLDS, Slots, total_of


class Answers(NamedTuple):
    """The arrays have an entry for each key."""

    stamps: np.ndarray
    plans: Floats
    pairs: Floats
    """(1, k, 2, padded p): a stream's coefficients to all their digits. Keys need no more than their plans."""
    outcomes: Floats
    """(keys, k, OUTCOMES)"""


class Recipe(NamedTuple):
    """How to make up a cohort's totals from the bank of complete rows and its own bank, and where its answers go."""

    shape: Shape
    origins: Integers
    """A row for each of those that it has: where its columns lie there. No rows if it is the first as it stands."""
    targets: Integers
    is_first: bool
    is_last: bool
    may_be_empty: bool
    """Whether a key that has no rows for it gets NaN for these targets."""


@helper
def may_have_stopped_clock(total: Record, account: Account) -> bool:
    has_few_rows = total.decay_sum * total.decay_sum < (SPARE_ROWS + ROWS_PER_FEATURE * total.p) * total.decay_squares
    return bool(has_few_rows and account.expired >= MANY_EXPIRED)


@helper
def _cohort_total(
    banks: tuple[Slots, Slots], books: Books, recipe: Recipe, key: int, own: Record, spare: int
) -> Record:
    """The slot itself if that will do, or else `own`. `spare` is room for two of the store's records."""
    if len(recipe.origins) == 0:
        return total_of(banks[0], books, key, ALL_FOLDS, own)
    for bank in range(len(recipe.origins)):
        total = record_at(banks[bank].shape, spare)
        part = own if bank == 0 else record_at(recipe.shape, spare + 8 * total.size)
        clear(part)
        rearrange(part, total_of(banks[bank], books, key, ALL_FOLDS, total), recipe.origins[bank])
        if bank > 0:
            merge(own, part, 0.0)
    return own


@helper
def _publish(
    bundle: Record, centred: bool, pairs: View, outcomes: View, lane: int, recipe: Recipe, answers: Answers, key: int
) -> None:
    """A key's plan is about the centre of the first cohort that has a fit."""
    p, k, plan = bundle.p, answers.outcomes.shape[1], at(answers.plans, key)
    if answers.stamps[key].state == NO_DATA:
        for j in range(p):
            store(load_scalar(at(bundle.means, HIGH, j) + 8 * lane) if centred else 0.0, plan + 8 * j)
    for place in range(bundle.k):
        target, shift = recipe.targets[place], 0.0
        for j in range(p):
            coef = load_scalar(at(pairs, place, HIGH, j) + 8 * lane)
            store(coef, coef_address(plan, p, k, target, j))
            if centred and not recipe.is_first:
                shift += coef * (load_scalar(plan + 8 * j) - load_scalar(at(bundle.means, HIGH, j) + 8 * lane))
        if key < len(answers.pairs):
            for plane in range(2):
                for j in range(p):
                    store(load_scalar(at(pairs, place, plane, j) + 8 * lane), answers.pairs, key, target, plane, j)
        for outcome in range(OUTCOMES):
            store(load_scalar(at(outcomes, place, outcome) + 8 * lane), answers.outcomes, key, target, outcome)
        store(load_scalar(at(outcomes, place, LEVEL) + 8 * lane) + shift, parts_of(plan, p, k)[1] + 8 * target)
    answers.stamps[key].state = SOLVED


@helper
def _publish_nothing(recipe: Recipe, answers: Answers, key: int) -> None:
    p, k, plan = recipe.shape.p, answers.outcomes.shape[1], at(answers.plans, key)
    for place in range(recipe.shape.k):
        target = recipe.targets[place]
        for j in range(p):
            store(np.nan, coef_address(plan, p, k, target, j))
        for outcome in range(OUTCOMES):
            store(np.nan, answers.outcomes, key, target, outcome)
        store(np.nan, parts_of(plan, p, k)[1] + 8 * target)


@direct_kernel
def solve_keys(
    banks: tuple[Slots, Slots],
    books: Books,
    question: Question,
    recipe: Recipe,
    answers: Answers,
    keys: Integers,
    scratch: int,
    long: bool,
) -> int:
    """Answer a cohort for those of these keys that are stale, and count those not SOLVED. A `long` call frees the GIL.

    A key starts with NO_DATA. It is SOLVED once some cohort is, unless another has to be DEFERRED.
    """
    saved, shape = release_gil(long), recipe.shape
    record_bytes = 8 * record_at(shape, 0).size
    centred, spare = bundle_at(shape, scratch), bundle_at(shape, scratch + LANES * record_bytes)
    totals, pool = scratch + 2 * LANES * record_bytes, record_at(shape, scratch + 3 * LANES * record_bytes)
    addresses = pool.address + record_bytes
    waiting_keys, accepted = addresses + VECTOR_BYTES, addresses + 2 * VECTOR_BYTES
    outcomes = vectors_at(addresses + 3 * VECTOR_BYTES, OUTCOMES)
    pairs = vectors_at(at(outcomes, shape.k), 2, shape.p)
    work = at(pairs, shape.k)

    waiting = 0
    for index in range(len(keys)):
        key = keys[index]
        account, stamp = books.accounts[key], answers.stamps[key]
        version = account.version + (books.accounts[POOL].version if question.borrow > 0 else 0)
        if index + LANES < len(keys) and books.timeline[0].panes * books.timeline[0].folds == 1:
            fetch(record_at(banks[0].shape, banks[0].records, keys[index + LANES]))
        if stamp.version != version:
            if recipe.is_first:
                stamp.state = NO_DATA
            if recipe.is_last:
                stamp.version = version
            own = record_at(shape, totals + waiting * record_bytes)
            total = _cohort_total(banks, books, recipe, key, own, work)
            clock_may_be_stopped = may_have_stopped_clock(total, account)
            if question.borrow > 0:
                copy(own, total)
                copy(pool, _cohort_total(banks, books, recipe, POOL, pool, work))
                clock_may_be_stopped |= may_have_stopped_clock(pool, books.accounts[POOL])
                borrow_from(own, pool, question.borrow)
                total = own
            if recipe.may_be_empty and not total.weight[HIGH] > 0:
                if shape.k < answers.outcomes.shape[1]:
                    _publish_nothing(recipe, answers, key)
            elif clock_may_be_stopped or not total.weight[HIGH] > 0:
                stamp.state = DEFERRED
            else:
                for lane in range(waiting, LANES):  # idle lanes repeat the last problem
                    store(total.address, addresses + 8 * lane)
                store(key, waiting_keys + 8 * waiting)
                waiting += 1
        if waiting == LANES or (waiting > 0 and index == len(keys) - 1):
            gather(centred, addresses)
            store(solve_bundle(centred, spare, question, pairs, outcomes, work), accepted)
            for lane in range(waiting):
                key = load_integer(waiting_keys + 8 * lane)
                if load_scalar(accepted + 8 * lane) > 0 and answers.stamps[key].state != DEFERRED:
                    _publish(centred, question.objective.fit_intercept, pairs, outcomes, lane, recipe, answers, key)
                else:
                    answers.stamps[key].state = DEFERRED
            waiting = 0

    unsolved = 0
    for key in keys:
        unsolved += answers.stamps[key].state != SOLVED
    regain_gil(saved)
    return unsolved
