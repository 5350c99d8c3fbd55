"""The summer of rows on a device, written in the array API. `summarise` has its contract.

With Z = [features, 1, targets] - shift, it multiplies out the lower triangle of Z' W Z in float64, a band at a time:

          features
        +----+
        |    |
        +----+----+            Each band is one matrix product, which ends at the diagonal.
        |         |
        +---------+----+
        |              |
        +--------------+
        |  1, targets  |
        +--------------+

The bands stay on the device until their records are wanted. An update waits for the device once, for the columns'
squares and shifts, which show both a bad value and the noise.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamridge.inputs.batch import Batch
from streamridge.inputs.tensors import namespace_of, on_host
from streamridge.inputs.vectors import Vector, as_numbers
from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.codegen.simd import EXPONENT_BIAS
from streamridge.kernels.columns import Floats, Integers, address_of, column_table
from streamridge.kernels.record import PLAIN_ROUNDOFF, Shape, fields_of
from streamridge.kernels.summing.blocks import SAMPLE_ROWS
from streamridge.kernels.summing.gram import centre_all, measure_noise
from streamridge.kernels.summing.weights import write_weights
from streamridge.store.placement import Placement
from streamridge.store.records import Records, data_columns

_MOST_BANDS = 8  # which do 56% of the work of the whole square
_BAND_STEP = 128  # the side of a GPU's own tiles
_PLAIN_DEPTH = 256  # the most terms of a sum that PLAIN_ROUNDOFF allows for. Rounding grows with their root.
_MOST_BATCHES = 1024  # that are added up in float64, before a merge carries them on in double-double


class DeviceBlock:
    """It stands for a matrix in a batch. Rows that are asked for come to the host."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor.detach() if hasattr(tensor, "detach") else tensor  # sums must not keep a graph alive

    def __getitem__(self, rows: slice) -> Vector:
        start, stop, _ = rows.indices(self.tensor.shape[0])
        return as_numbers(on_host(self.tensor[start:stop, ...]), "the array")


def has_device_rows(batch: Batch) -> bool:
    return len(batch.dense) == 1 and isinstance(batch.dense[0], DeviceBlock)


def copied_over(batch: Batch) -> Batch:
    """The same rows, all on the host."""

    def copied(blocks: Sequence[Any]) -> list[Any]:
        return [block[:] if isinstance(block, DeviceBlock) else block for block in blocks]

    return batch._replace(dense=copied(batch.dense), targets=copied(batch.targets))


class DeviceSums(NamedTuple):
    """The sums of one group, which never change. They have the methods of `RawSums`."""

    head: Records
    """A record that is not yet centred, cut off before its products."""
    bands: list[Any]
    """Those of the features, and then that of the ones and the targets, which ends with their plain sums."""
    squares: Any
    sample: Any
    """A few rows of features and targets, whose median is the shift."""
    batches: int
    deepest: int
    """The length of the longest batch."""
    rate: float

    def noise(self, about_zero: bool, clock: float) -> Floats | None:
        noise = np.zeros(self.head.shape.span)
        is_plausible = measure_noise(self.head.shape, self.head.values, about_zero, noise)
        left_of_others = 2.0 ** min(0.0, (clock - self.head.field("newest").item()) * self.rate)
        return noise / max(left_of_others, 1e-30) if is_plausible and self.batches < _MOST_BATCHES else None

    def copy(self) -> "DeviceSums":
        return self

    def records(self) -> tuple[Records, bool]:
        shape, p = self.head.shape, self.head.shape.p
        records = Records.empty(shape, 1)
        records.values[:, : self.head.values.shape[1]] = self.head.values
        products, offset = records.field("products")[0, HIGH], records.field("offset")[0, HIGH]
        *of_features, last = map(on_host, self.bands)
        for (top, bottom), band in zip(_band_bounds(p), of_features, strict=True):
            products[top:bottom, :bottom] = np.tril(band, top)
        products[p : shape.columns, : p + 1] = last
        offset[:p], offset[p + 1 : shape.columns] = last[0, :p], last[1:, p]
        records.field("exponents")[0, data_columns(shape)] = _typical_exponents(on_host(self.sample))
        return records, centre_all(shape, records.values)


def _band_bounds(p: int) -> Iterator[tuple[int, int]]:
    height = _BAND_STEP * math.ceil(p / (_MOST_BANDS * _BAND_STEP))
    return ((top, min(top + height, p)) for top in range(0, p, height))


def _typical_exponents(sample: Floats) -> Floats:
    is_nonzero = sample != 0
    exponents = np.frexp(sample)[1] - 1 + EXPONENT_BIAS
    return np.asarray((exponents * is_nonzero).sum(axis=0) / np.maximum(is_nonzero.sum(axis=0), 1))


def _weigh(batch: Batch, placement: Placement, head: Records, earlier: Records | None) -> tuple[Floats | None, float]:
    """The rows' weights unless all are 1, and what decay leaves of the earlier rows. Both are counted in `head`."""
    length, fading, rows = placement.bounds.item(-1), placement.fading, batch.rows
    table, weights = column_table([rows.weights, rows.times], 2), np.empty(2 * length + 32)
    before = -np.inf if earlier is None else earlier.field("newest").item()
    now, *counts = write_weights(table, address_of(placement.order), length, fading, before, weights)
    left = 2.0 ** ((before - now) * fading.rate) if fading.rate else 1.0
    head.field("newest")[0] = now
    for name, count, share in zip(("rows", "decay_sum", "decay_squares"), counts, (1, left, left**2), strict=True):
        head.field(name)[0] = count if earlier is None else count + share * earlier.field(name).item()
    return None if rows.weights is None and not fading.rate else weights[:length], left


def _sampled_rows(weights: Floats | None, length: int) -> Integers:
    """The last that carry weight, repeated if there are too few."""
    candidates = np.arange(length) if weights is None or not weights.any() else np.flatnonzero(weights)
    return np.resize(candidates[::-1][:SAMPLE_ROWS], SAMPLE_ROWS)


def lie_together(tensor: Any, block: object) -> bool:
    """Whether a block lies on this tensor's device, in the same library."""
    if not isinstance(block, DeviceBlock):
        return False
    return namespace_of(tensor) is namespace_of(block.tensor) and bool(tensor.device == block.tensor.device)


def sum_on_device(batch: Batch, placement: Placement, shape: Shape, earlier: DeviceSums | None = None) -> DeviceSums:
    """Plain sums of one group."""
    (block,), p, length = batch.dense, shape.p, placement.bounds.item(-1)
    assert isinstance(block, DeviceBlock)
    xp, device = namespace_of(block.tensor), block.tensor.device

    def sent(values: np.ndarray) -> Any:
        return xp.asarray(values, device=device)

    def chosen(tensor: Any) -> Any:
        floats = tensor if xp.isdtype(tensor.dtype, "real floating") else xp.astype(tensor, xp.float64)
        return floats if placement.order is None else xp.take(floats, sent(placement.order), axis=0)

    targets: Any = batch.targets[0]
    if not lie_together(block.tensor, targets):
        targets = DeviceBlock(sent(np.column_stack([each[:] for each in batch.targets]).astype(np.float64)))
    X, Y = chosen(block.tensor), chosen(targets.tensor)

    head = Records(shape, np.zeros((1, fields_of(shape)["products"].start)))
    weights, left = _weigh(batch, placement, head, None if earlier is None else earlier.head)
    if earlier is None:
        rows = sent(_sampled_rows(weights, length))
        sample = xp.concat([xp.astype(xp.take(part, rows, axis=0), xp.float64) for part in (X, Y)], axis=1)
    else:
        sample = earlier.sample
    shift = xp.sort(sample[:3, :], axis=0)[1, :]  # as in `choose_shift`

    features = X - shift[:p]  # in float64, as the shift is
    others = xp.concat([xp.ones((length, 1), dtype=xp.float64, device=device), Y - shift[p:]], axis=1)
    weighted_features, weighted_others = features, others
    if weights is not None:
        column = sent(weights[:, None])
        weighted_features, weighted_others = features * column, others * column
    bands = [weighted_features[:, top:bottom].T @ features[:, :bottom] for top, bottom in _band_bounds(p)]
    diagonals = [xp.linalg.diagonal(band, offset=band.shape[1] - band.shape[0]) for band in bands]
    squares = xp.concat([*diagonals, xp.sum(weighted_others * others, axis=0)])
    bands.append(xp.concat([weighted_others.T @ features, xp.sum(weighted_others, axis=0)[:, None]], axis=1))

    batches, deepest = 1, length
    if earlier is not None:
        for number, band in enumerate(earlier.bands):
            bands[number] += band if left == 1 else band * left
        squares += earlier.squares * left
        batches, deepest = earlier.batches + 1, max(earlier.deepest, length)
    _note_columns(head, on_host(xp.concat([squares, shift])), terms=deepest + batches)
    return DeviceSums(head, bands, squares, sample, batches, deepest, placement.fading.rate)


def _note_columns(head: Records, squares_and_shifts: Floats, terms: int) -> None:
    shape, columns = head.shape, data_columns(head.shape)
    squares, shifts = np.split(squares_and_shifts, [shape.columns])
    head.field("weight")[0, HIGH] = squares[shape.p]
    head.field("means")[0, HIGH, columns], head.field("squares")[0, HIGH, columns] = shifts, squares[columns]
    head.field("noise")[0, columns] = squares[columns] * (PLAIN_ROUNDOFF * math.sqrt(max(1, terms / _PLAIN_DEPTH)))
