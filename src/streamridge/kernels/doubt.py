"""The quick part of judging whether records are precise enough, which `learning.precision` explains."""

from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.compiler import brief_kernel
from streamridge.kernels.pairs import HIGH, LOW
from streamridge.kernels.record import EXTRA_ROWS, FACTS, NOISE, ROWS, WEIGHT
from streamridge.kernels.simd import larger, smaller, square_root

TOLERANCE = 1e-9
RIDGE, STRAIN = range(2)

# A target's noise moves the coefficients as far however small they are. Where the features explain so little of it
# that the norm of their correlations is below this, the tolerance tightens in proportion.
_WEAK_CORRELATION = 0.005
# Correlations no greater than chance may yet cancel against later rows, so only easy data is then summed plainly.
_CHANCE = 10
_CHANCE_TOLERANCE = 1e-13


@brief_kernel
def find_doubtful(
    records: Floats, which: Integers, penalty: Floats, standardize: bool, extra_roundoff: float, found: Floats
) -> int:
    """Move to the front of `which` the records whose noise neither the penalty nor their allowance covers.

    Returns how many. `found` gets each one's penalty, and its strain: noise over tolerance.
    """
    m, p, count = records.shape[2] - EXTRA_ROWS, len(penalty), 0
    for index in which:
        record, tolerance, ceiling = records[index], TOLERANCE, TOLERANCE
        for y in range(p, m):
            explained = 0.0
            for j in range(p):
                explained += record[HIGH, y, j] / larger(record[HIGH, j, j], 1e-300) * record[HIGH, y, j]
            if record[HIGH, y, y] > 0:
                correlation = square_root(explained / record[HIGH, y, y]) + 1e-20
                tolerance = smaller(tolerance, TOLERANCE * correlation / _WEAK_CORRELATION)
                if correlation * correlation * record[HIGH, FACTS, ROWS] < _CHANCE * p:
                    ceiling = _CHANCE_TOLERANCE
        by_penalty, by_allowance = True, True
        for j in range(p):
            squares = record[HIGH, j, j]
            variance = squares / larger(record[HIGH, FACTS, WEIGHT], 1e-300)
            ridge = penalty[j] * variance if standardize else penalty[j]
            noise = record[HIGH, NOISE, j] + extra_roundoff * squares
            strain = noise / smaller(tolerance, ceiling)
            found[count, RIDGE, j], found[count, STRAIN, j] = ridge, strain
            by_penalty &= noise <= tolerance * ridge
            by_allowance &= strain <= record[LOW, NOISE, j]
        if not (by_penalty or by_allowance):
            which[count] = index
            count += 1
    return count
