"""What the checkpoint of a fitted model holds, keyed or not."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamridge.checkpoint.arrays import Arrays, read_records, require, take, take_finite, write_records
from streamridge.checkpoint.container import Contents
from streamridge.checkpoint.migration import upgraded
from streamridge.checkpoint.settings import (
    read_label,
    read_options,
    read_schema,
    write_label,
    write_options,
    write_schema,
)
from streamridge.inputs.labels import Label
from streamridge.inputs.schema import Schema
from streamridge.kernels.record import padded, shape_of
from streamridge.kernels.refine import OUTCOMES
from streamridge.moments.records import Records
from streamridge.options import Options
from streamridge.solving.cohorts import CohortFit, Lines
from streamridge.solving.fit import Fit


def _settings(schema: Schema, options: Options) -> dict[str, Any]:
    solver = options.solver if isinstance(options.solver, str) else options.solver.name  # so loading needs no plugin
    return {"options": write_options(dataclasses.replace(options, solver=solver)), "schema": write_schema(schema)}


def write_model(schema: Schema, options: Options, cohorts: list[CohortFit]) -> Contents:
    arrays: Arrays = {}
    described = []
    for number, (targets, fit) in enumerate(cohorts):
        arrays |= write_records(f"cohort{number}", Records(fit.moments.shape, fit.moments.values[None]))
        arrays |= {f"cohort{number}/coef": fit.pairs[:, :, : schema.p], f"cohort{number}/outcomes": fit.outcomes}
        iterations = None if fit.iterations is None else int(fit.iterations)
        described.append(
            {"targets": targets, "solver": fit.solver, "iterations": iterations, "nonnegative": fit.nonnegative}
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
        fit.iterations, fit.nonnegative = stored["iterations"], stored["nonnegative"]
        cohorts.append(CohortFit(targets, fit))
    return schema, options, cohorts


def write_table(schema: Schema, options: Options, keys: Sequence[Label], lines: Lines) -> Contents:
    return Contents(_settings(schema, options) | {"keys": list(map(write_label, keys))}, lines._asdict())


def read_table(contents: Contents) -> tuple[Schema, Options, list[Label], Lines]:
    manifest, arrays = contents
    schema, keys = read_schema(manifest["schema"]), list(map(read_label, manifest["keys"]))
    count, p, k = len(keys) + 1, schema.p, schema.k
    shapes = Lines((count, p), (count, k), (count, k), (count, k, p))._asdict()  # type: ignore[arg-type]
    return schema, read_options(manifest["options"]), keys, Lines(*(take(arrays, *each) for each in shapes.items()))
