"""The JSON form of a fitted model."""

import json
from collections.abc import Mapping
from typing import Any

from streamridge.formats.provenance import Provenance
from streamridge.inputs.schema import Schema
from streamridge.terms import Cross, Spline, Term, write_term

FORMAT, VERSION = "streamridge-export", 1


def write_document(schema: Schema, provenance: Provenance, fit: Mapping[str, Any]) -> str:
    document = {
        "format": FORMAT,
        "version": VERSION,
        "terms": list(map(_described, schema.all_terms)),
        "levels": schema.levels,
        "time_unit": schema.time_unit,
        "features": schema.features,
        "targets": schema.targets.names,
        "clock": provenance.clock and provenance.clock.isoformat(),
        "rows_learned": provenance.n_rows,
    }
    return json.dumps({**document, **fit}, allow_nan=False)


def _described(term: Term) -> dict[str, Any]:
    """With a spline's polynomials, so that a reader needs no theory of splines."""
    if isinstance(term, Cross):
        return write_term(term) | {"terms": list(map(_described, term.terms))}
    return write_term(term) | ({"cubics": term.cubics} if isinstance(term, Spline) else {})
