"""The kernels that measure and refine the answers to one system, by the core's own factor of it."""

from streamridge.kernels.codegen.compiler import helper, kernel
from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.codegen.simd import at, claim, load, load_first, magnitude, splat, square_root, squared, total
from streamridge.kernels.codegen.target import LANES
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.record import Shape, record_at
from streamridge.kernels.solving.cholesky import dot
from streamridge.kernels.solving.flags import is_positive, where
from streamridge.kernels.solving.refine import Equations, refiner, survey
from streamridge.kernels.solving.statistics import squared_error
from streamridge.kernels.solving.triangles import substitute
from streamridge.kernels.solving.verdict import SIZE


@helper
def _substitute_if_factorised(factor: Floats, x: Floats, _: int) -> None:
    """Without a factor, the errors found are plain norms of residuals."""
    if len(factor):
        substitute(factor, x)


_refine = refiner(_substitute_if_factorised)


@kernel
def refine_targets(
    shape: Shape,
    values: Floats,
    equations: Equations,
    targets: Integers,
    steps: int,
    pairs: Floats,
    found: Floats,
    work: Floats,
    counter: Integers,
) -> None:
    """Claim targets until none is left, take up to `steps` steps of refinement on each, and fill its row of `found`."""
    record = record_at(shape, values)
    while True:
        index = claim(counter)
        if index >= len(targets):
            return
        _refine(record, record.p + 1 + targets[index], equations, steps, pairs[targets[index]], work, found[index])


@kernel
def survey_targets(
    shape: Shape, values: Floats, scales: Floats, targets: Integers, pairs: Floats, found: Floats
) -> None:
    """`survey` some targets, and find their SIZE."""
    record = record_at(shape, values)
    for index in range(len(targets)):
        b, squares = pairs[targets[index]], splat(0.0)
        survey(record, record.p + 1 + targets[index], b, found[index])
        for j in range(0, record.p, LANES):
            divisors = load_first(record.p - j, scales, j)
            squares += squared(where(is_positive(divisors), load(b, HIGH, j) / divisors, 0.0))
        found[index, SIZE] = square_root(total(squares))


@kernel
def find_squared_errors(
    shape: Shape, values: Floats, pairs: Floats, out: Floats, work: Floats, counter: Integers
) -> None:
    """Claim targets until none is left, and find each one's weighted sum of squared errors over a record's rows."""
    record = record_at(shape, values)
    while True:
        target = claim(counter)
        if target >= record.k:
            return
        out[target], _ = squared_error(record, target, pairs[target], work)


@kernel
def amplify(shape: Shape, values: Floats, equations: Equations, probes: Floats, x: Floats) -> tuple[float, float]:
    """Probe the Frobenius norms of (L' L)^-1 times the roots of the noise, and of the diagonal."""
    record = record_at(shape, values)
    noise, condition, p = 0.0, 0.0, record.p
    for probe in range(len(probes)):
        for j in range(p):
            size = record.noise[j] if probe else record.squares[HIGH, j] + equations.alpha * equations.factors[j]
            x[j] = probes[probe, j] * square_root(magnitude(size)) * equations.scales[j]
        substitute(equations.factorised, x)
        if probe:
            noise += dot(at(x), at(x), p) / (len(probes) - 1)
        else:
            condition = square_root(dot(at(x), at(x), p))
    return square_root(noise), condition
