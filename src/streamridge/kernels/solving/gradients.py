"""How the rows of each of many records pull on the same coefficients."""

from streamridge.kernels.codegen.compiler import kernel
from streamridge.kernels.codegen.pairs import HIGH, LOW
from streamridge.kernels.columns import Floats
from streamridge.kernels.record import Shape, record_at
from streamridge.kernels.solving.refine import gradient


@kernel
def write_gradients(shape: Shape, records: Floats, pairs: Floats, work: Floats, out: Floats) -> None:
    """out[target, record] = X'y - X'X b, about the record's own means. `work` is a padded row of pairs."""
    for index in range(len(records)):
        record = record_at(shape, records, index)
        for target in range(record.k):
            gradient(record, record.p + 1 + target, pairs[target], work)
            for j in range(record.p):
                out[target, index, j] = work[HIGH, j] + work[LOW, j]
