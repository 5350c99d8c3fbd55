"""What the checkpoint of a fitted model holds."""

import dataclasses

import numpy as np

from streamridge.checkpoint.arrays import Arrays, read_records, take, write_records
from streamridge.checkpoint.container import Contents
from streamridge.checkpoint.settings import read_options, read_schema, write_options, write_schema
from streamridge.inputs.schema import Schema
from streamridge.kernels.record import padded
from streamridge.kernels.refine import FINDINGS, INTERCEPT, LEVEL, RESIDUAL, SQUARED_ERROR
from streamridge.moments import Moments
from streamridge.options import Options
from streamridge.solving.fit import Fit, Part
from streamridge.solving.system import Objective, System

_STORED_FINDINGS = [RESIDUAL, SQUARED_ERROR, LEVEL, INTERCEPT]


def write_model(schema: Schema, options: Options, parts: list[Part]) -> Contents:
    arrays: Arrays = {}
    described = []
    for number, (targets, fit) in enumerate(parts):
        arrays |= write_records(f"part{number}", fit.system.centred.record[None])
        arrays[f"part{number}/coef"] = fit.pairs[:, :, : schema.p]
        arrays[f"part{number}/findings"] = fit.found[:, _STORED_FINDINGS]
        iterations = None if fit.iterations is None else int(fit.iterations)
        described.append(
            {
                "targets": targets,
                "alpha": fit.alpha,
                "solver": fit.solver,
                "iterations": iterations,
                "nonnegative": fit.nonnegative,
            }
        )
    named = dataclasses.replace(options, solver=parts[0].fit.solver)  # so that loading needs no plugin
    return Contents({"options": write_options(named), "schema": write_schema(schema), "parts": described}, arrays)


def read_model(contents: Contents) -> tuple[Schema, Options, list[Part]]:
    manifest, arrays = contents
    schema, options, parts = read_schema(manifest["schema"]), read_options(manifest["options"]), []
    objective = Objective(options.fit_intercept, options.standardize, schema.penalty_factors(options.penalty_factor))
    for number, stored in enumerate(manifest["parts"]):
        p, k = schema.p, len(stored["targets"])
        system = System(Moments(read_records(f"part{number}", arrays, 1, p + k)[0], p), objective)
        alpha = [float(stored["alpha"][target]) for target in range(k)]
        fit = Fit(system, alpha, np.zeros((k, 2, padded(p))), stored["solver"])
        fit.pairs[:, :, :p] = take(arrays, f"part{number}/coef", (k, 2, p))
        fit.found = np.full((k, FINDINGS), np.nan)
        fit.found[:, _STORED_FINDINGS] = take(arrays, f"part{number}/findings", (k, len(_STORED_FINDINGS)))
        fit.iterations, fit.nonnegative = stored["iterations"], stored["nonnegative"]
        parts.append(Part(stored["targets"], fit))
    if sorted(target for part in parts for target in part.targets) != list(range(schema.k)):
        raise ValueError("its parts do not cover the targets")
    return schema, options, parts
