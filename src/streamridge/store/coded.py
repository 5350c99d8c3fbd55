"""The summer of rows that have coded features: the dense ones as usual, and then all the rest by their codes."""

from dataclasses import replace

import numpy as np

from streamridge.inputs.batch import Batch
from streamridge.kernels.columns import Integers, address_of
from streamridge.kernels.record import Shape, shape_of
from streamridge.kernels.summing import coded as kernels
from streamridge.kernels.summing.gram import centre_all
from streamridge.kernels.threads import run_tasks
from streamridge.store.column_sums import sum_columns
from streamridge.store.placement import Placement
from streamridge.store.precision import Precisions
from streamridge.store.records import Records
from streamridge.terms.coding import Coded

_ENTRIES_PER_THREAD = 1 << 17
_WEIGHT_SCRATCH = 768


def is_dearer_to_prove(batch: Batch, placement: Placement, shape: Shape) -> bool:
    """Whether the batch is coded, and factorising its records would take longer than plain sums could save."""
    if batch.coding is None:
        return False
    dense = len(batch.coding.dense)
    return bool(placement.bounds.item(-1) * dense * (dense + 2 * shape.k) < len(placement.slots) * shape.p**3)


def sum_coded(
    batch: Batch, placement: Placement, precisions: Precisions, shape: Shape, threads: int
) -> tuple[Records, bool]:
    """Only the products of two dense columns are ever summed plainly."""
    coding, order, bounds, fading = batch.coding, placement.order, placement.bounds, placement.fading
    assert coding is not None
    narrow, dense = shape_of(len(coding.dense), shape.k), batch._replace(coding=None, places=None)
    table = dense.column_table(narrow.p, narrow.k, [batch.rows.weights, batch.rows.times])
    if fading.rate:  # decay in stretches would round differently, and both sums must have the very same weights
        weights = np.zeros(batch.rows.length)
        kernels.decay_weights(table, address_of(order), bounds, fading, np.empty(_WEIGHT_SCRATCH), weights)
        dense = dense._replace(rows=replace(batch.rows, weights=weights))
    unfaded = placement._replace(fading=fading._replace(rate=0.0))
    narrow_records, plausible = sum_columns(dense, unfaded, precisions, narrow, threads).records()

    places = np.arange(shape.p) if batch.places is None else batch.places
    dense_places = np.concatenate([places[coding.dense], np.arange(shape.p, shape.columns)])
    design = kernels.Design(_entries(coding.terms), places, dense_places, narrow, narrow_records.values)
    records = Records.empty(shape, len(placement.slots))
    threads = max(1, min(threads, bounds.item(-1) * len(design.entries) // _ENTRIES_PER_THREAD))
    tasks = _tasks(design.entries, len(records), threads)

    def work(counter: Integers) -> None:
        _ = batch  # naming it keeps its memory alive
        space = kernels.new_workspace(shape, design)
        kernels.sum_coded(
            counter, tasks, bounds, shape, records.values, table, address_of(order), fading, design, space
        )

    run_tasks(work, len(tasks), threads)
    plausible &= centre_all(shape, records.values)
    kernels.insert_dense(shape, records.values, design)
    return records, plausible


def _entries(terms: list[Coded]) -> np.ndarray:
    entries = []
    for place, codes, values in terms:
        addresses = [0] if values is None else map(address_of, values)
        entries += [
            (address_of(codes), address, place.start + offset, place.start, place.start + place.width)
            for offset, address in zip(place.offsets(), addresses, strict=True)
        ]
    return np.array(entries, kernels.ENTRY)


def _tasks(entries: np.ndarray, groups: int, threads: int) -> np.ndarray:
    """Where groups are too few to go round, threads share each by its terms. The later, dearer terms come first."""
    term_starts = np.flatnonzero(entries["first"] == entries["start"])
    shares = np.array_split(term_starts, min(len(term_starts), -(-threads // groups)))
    cuts = np.array([*(share[0] for share in shares), len(entries)])
    tasks = np.empty((len(shares), groups), kernels.TASK)
    tasks["group"], tasks["first_entry"], tasks["stop_entry"] = np.arange(groups), cuts[-2::-1, None], cuts[:0:-1, None]
    return tasks.ravel()
