"""What the checkpoint of a fitted model holds, keyed or not."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamridge.analysis.inference.intervals import Spreads
from streamridge.analysis.inference.many_keys import KeyStatistics
from streamridge.analysis.inference.statistics import Statistics
from streamridge.formats.checkpoint.arrays import (
    Arrays,
    read_records,
    require,
    take,
    take_finite,
    take_indices,
    write_records,
)
from streamridge.formats.checkpoint.container import Contents
from streamridge.formats.checkpoint.migration import upgraded
from streamridge.formats.checkpoint.settings import (
    read_label,
    read_options,
    read_schema,
    write_label,
    write_options,
    write_schema,
)
from streamridge.formats.provenance import Provenance
from streamridge.inputs.labels import Label
from streamridge.inputs.schema import Schema
from streamridge.kernels.record import padded, shape_of
from streamridge.kernels.solving.verdict import OUTCOMES
from streamridge.options import Options, checked_penalties
from streamridge.solving.clusters import Clusters, Unit
from streamridge.solving.cohorts import CohortFit, Lines
from streamridge.solving.dominance import Dominance
from streamridge.solving.fit import Fit
from streamridge.solving.optimality import corner_of
from streamridge.store.records import Moments, Records


def _settings(schema: Schema, options: Options) -> dict[str, Any]:
    solver = options.solver if isinstance(options.solver, str) else options.solver.name  # so loading needs no plugin
    return {"options": write_options(dataclasses.replace(options, solver=solver)), "schema": write_schema(schema)}


def _prefixed(prefix: str, arrays: Any) -> Arrays:
    """The fields of a named tuple."""
    return {f"{prefix}/{name}": array for name, array in arrays._asdict().items()}


def with_provenance(contents: Contents, provenance: Provenance) -> Contents:
    return Contents(contents.manifest | provenance.written(), contents.arrays)


def write_model(schema: Schema, options: Options, cohorts: list[CohortFit]) -> Contents:
    arrays: Arrays = {}
    described = []
    for number, (targets, fit) in enumerate(cohorts):
        arrays |= write_records(f"cohort{number}", Records(fit.moments.shape, fit.moments.values[None]))
        arrays |= {f"cohort{number}/coef": fit.pairs[:, :, : schema.p], f"cohort{number}/outcomes": fit.outcomes}
        if fit.clusters:
            arrays[f"cohort{number}/scores"] = fit.clusters.scores
            arrays |= _prefixed(f"cohort{number}", fit.clusters.dominance)
        described.append(
            {
                "targets": targets,
                "solver": fit.solver,
                "iterations": None if fit.iterations is None else int(fit.iterations),
                "l1": list(fit.l1),
                "nonnegative": fit.corner is not None and fit.corner.nonnegative,
                "clusters": fit.clusters and {name: getattr(fit.clusters, name) for name in ("unit", "number", "rows")},
                "keys": fit.keys,
            }
        )
    return Contents(_settings(schema, options) | {"cohorts": described}, arrays)


def read_model(contents: Contents) -> tuple[Schema, Options, list[CohortFit]]:
    manifest, arrays = upgraded(contents)
    schema, options, cohorts = read_schema(manifest["schema"]), read_options(manifest["options"]), []
    objective, alphas = options.objective(schema), schema.alphas(options.alpha)
    solved = [target for stored in manifest["cohorts"] for target in stored["targets"]]
    require(0 < len(solved) == len(set(solved) & set(range(schema.k))), "its cohorts do not suit the targets")
    for number, stored in enumerate(manifest["cohorts"]):
        targets, p = stored["targets"], schema.p
        moments = read_records(f"cohort{number}", arrays, 1, shape_of(p, len(targets))).moments(0)
        require(moments.weight > 0, "a fit has no weight")
        pairs = np.zeros((len(targets), 2, padded(p)))
        pairs[:, :, :p] = take_finite(arrays, f"cohort{number}/coef", (len(targets), 2, p))
        outcomes = take_finite(arrays, f"cohort{number}/outcomes", (len(targets), OUTCOMES))
        fit = Fit(moments, objective, [alphas[target] for target in targets], pairs, outcomes, stored["solver"])
        fit.iterations, fit.keys = stored["iterations"], stored["keys"]
        require(fit.keys is None or 1 <= fit.keys <= moments.rows, "a fit has an impossible number of keys")
        l1 = checked_penalties("l1", stored["l1"])
        require(len(l1) == len(targets), "a fit's l1 does not suit its targets")
        fit.corner = corner_of(l1, stored["nonnegative"])
        if stored["clusters"] is not None:
            described = {"unit": "fold" if fit.keys is None else "key"} | stored["clusters"]  # format 2 named no unit
            fit.clusters = _read_clusters(f"cohort{number}", arrays, moments, **described)
        cohorts.append(CohortFit(targets, fit))
    return schema, options, cohorts


def _read_clusters(cohort: str, arrays: Arrays, moments: Moments, unit: Unit, number: int, rows: float) -> Clusters:
    require(2 <= number <= moments.rows and math.isfinite(rows), "a fit has an impossible number of clusters")
    require(unit in ("fold", "key"), "a fit's clusters are neither folds nor keys")
    width = 1 + moments.p
    scores = take_finite(arrays, f"{cohort}/scores", (moments.k, min(len(arrays[f"{cohort}/scores"][0]), width), width))
    if f"{cohort}/cluster_means" in arrays:
        return Clusters(unit, number, rows, scores, _dominance_from_format_2(cohort, arrays, number, width))
    count = len(arrays[f"{cohort}/owners"])
    dominance = Dominance(
        take_finite(arrays, f"{cohort}/root", (width, width)),
        take_finite(arrays, f"{cohort}/directions", (count, width)),
        take_finite(arrays, f"{cohort}/leverages", (count,)),
        take_indices(arrays, f"{cohort}/owners", count, 0, number),
    )
    return Clusters(unit, number, rows, scores, dominance)


def _dominance_from_format_2(cohort: str, arrays: Arrays, number: int, width: int) -> Dominance:
    """It kept each cluster's means and squares, but not the correlations within it."""
    means = take_finite(arrays, f"{cohort}/cluster_means", (number, width))
    squares = np.abs(take_finite(arrays, f"{cohort}/cluster_squares", (number, width - 1)))
    grams = means[:, :, None] * means[:, None]
    grams[:, np.arange(1, width), np.arange(1, width)] += squares
    return Dominance.of(grams)


def write_shared(
    schema: Schema, options: Options, keys: Sequence[Label], lines: Lines, cohorts: list[CohortFit]
) -> Contents:
    """A model of the slopes, and a table without them."""
    model, table = write_model(schema, options, cohorts), write_table(schema, options, keys, lines)
    del table.arrays["coefs"]
    return Contents(model.manifest | table.manifest, model.arrays | table.arrays)


def read_shared(contents: Contents) -> tuple[Schema, Options, list[Label], Lines, list[CohortFit]]:
    schema, _, cohorts = read_model(contents)
    slopes = Lines.of_cohorts(cohorts, schema.k).coefs
    coefs = np.broadcast_to(slopes, (len(contents.manifest["keys"]) + 1, schema.k, schema.p))
    return *read_table(Contents(contents.manifest, contents.arrays | {"coefs": coefs})), cohorts


def write_table(schema: Schema, options: Options, keys: Sequence[Label], lines: Lines) -> Contents:
    return Contents(_settings(schema, options) | {"keys": list(map(write_label, keys))}, lines._asdict())


def read_table(contents: Contents) -> tuple[Schema, Options, list[Label], Lines]:
    manifest, arrays = contents
    schema, keys = read_schema(manifest["schema"]), list(map(read_label, manifest["keys"]))
    count, p, k = len(keys) + 1, schema.p, schema.k
    shapes = Lines((count, p), (count, k), (count, k), (count, k, p))._asdict()  # type: ignore[arg-type]
    return schema, read_options(manifest["options"]), keys, Lines(*(take(arrays, *each) for each in shapes.items()))


def with_statistics(table: Contents, found: KeyStatistics) -> Contents:
    arrays = table.arrays | _prefixed("statistics", found.statistics)
    for number, spreads in enumerate(found.spreads):
        arrays |= _prefixed(f"spreads{number}", spreads)
    return Contents(table.manifest | {"spreads": len(found.spreads)}, arrays)


def read_statistics(contents: Contents, schema: Schema) -> KeyStatistics | None:
    """None for a table without them."""
    manifest, arrays = contents
    if "spreads" not in manifest:
        return None
    count, p, k = len(manifest["keys"]) + 1, schema.p, schema.k
    statistics = Statistics(
        *(take(arrays, f"statistics/{name}", shape) for name, shape in Statistics.shapes(count, k, p))
    )
    groups = []
    for prefix in (f"spreads{number}" for number in range(manifest["spreads"])):
        targets = take_indices(arrays, f"{prefix}/targets", len(arrays[f"{prefix}/targets"]), 0, k)
        shapes = {
            "units": (count, len(targets)),
            "centres": (count, p),
            "forms": (count, 1 + p, 1 + p),
            "open_forms": (count, len(arrays[f"{prefix}/open_forms"][0]), 1 + p),
        }
        groups.append(Spreads(targets, *(take(arrays, f"{prefix}/{name}", shape) for name, shape in shapes.items())))
    return KeyStatistics(statistics, groups)
