"""The one step that weighs rows: it writes each one's errors, and under `robust` lessens its weight."""

from streamridge.kernels.admitting.admit import NOTHING, admit_rows
from streamridge.kernels.admitting.block import ACCEPTED, Block
from streamridge.kernels.admitting.ledger import Books
from streamridge.kernels.admitting.offsets import Source
from streamridge.kernels.codegen.compiler import direct_kernel, helper, kernel
from streamridge.kernels.codegen.simd import claim, magnitude
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.stage import WEIGHTED
from streamridge.kernels.weighing.robust import weigh_robustly
from streamridge.kernels.weighing.scales import Scales


@helper
def _weigh(scales: Scales, block: Block, first: int, predictions: Floats) -> tuple[int, bool]:
    """Weigh admitted rows from `first` on, one for each row of predictions. The pool's copies follow them.

    It writes their errors if the block has room, and lessens their weights unless the scales are empty. Returns how
    many lost over half their weight, and whether a key `is_spoiled`.
    """
    for row in range(len(predictions)):
        for target in range(block.errors.shape[1]):
            label = block.values[first + row, block.first_target + target]
            block.errors[first + row, target] = magnitude(label - predictions[row, target])
    if len(scales.newest) == 0:
        return 0, False
    block.status[WEIGHTED] = True
    return weigh_robustly(scales, block, first, predictions)


@kernel
def weigh_stretches(
    scales: Scales, block: Block, first: int, predictions: Floats, bounds: Integers, found: Integers, counter: Integers
) -> None:
    """Claim stretches of rows that have no key in common, and write what weighing returns in a column of `found`."""
    while True:
        stretch = claim(counter)
        if stretch >= len(bounds) - 1:
            return
        start, stop = bounds[stretch], bounds[stretch + 1]
        downweighted, any_is_spoiled = _weigh(scales, block, first + start, predictions[start:stop])
        found[0, stretch] = downweighted
        found[1, stretch] = any_is_spoiled


@direct_kernel
def admit_and_weigh(
    books: Books,
    cohort_of: Integers,
    block: Block,
    first: int,
    source: Source,
    now: float,
    scales: Scales,
    predictions: Floats,
) -> tuple[tuple[int, int, int, int], tuple[int, bool]]:
    """Both steps for rows on a stage, in one call, which needs no journal. It closes up the predictions too."""
    length, learned = len(predictions), 0
    outcome = admit_rows(books, cohort_of, block, first, length, source, cohort_of[:0], now, True)
    if outcome[0] != NOTHING:
        return outcome, (0, False)
    for row in range(length):
        if block.verdicts[first + row] == ACCEPTED:
            for target in range(block.targets):
                predictions[learned, target] = predictions[row, target]
            learned += 1
    return outcome, _weigh(scales, block, first, predictions[:learned])
