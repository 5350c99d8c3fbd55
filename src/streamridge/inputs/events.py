"""What the compiled reader needs to read a schema's rows from plain objects."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamridge.inputs.converters import Converter
from streamridge.inputs.dicts import record_reader
from streamridge.inputs.names import Names
from streamridge.inputs.vectors import NUMBER
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.reading.objects import Reader, read_into
from streamridge.terms.base import TermFactor
from streamridge.terms.program import Program


def number_reader(columns: Names) -> Reader:
    """For rows whose columns are all numbers."""
    if not columns.given:
        return Reader((NUMBER,) * len(columns.names))
    return record_reader((NUMBER._replace(name=name) for name in columns.names), columns.vectors(), by_position=True)


class TermReader:
    """Reads records, and expands their terms."""

    def __init__(
        self, columns: Names, program: Program, converters: Mapping[TermFactor, Converter], of_terms: bool
    ) -> None:
        fields = tuple(converters[factor].field._replace(name=factor.name) for factor in program.inputs)
        self._program = program
        self._reader = (
            record_reader(fields, columns.vectors(of_terms)) if columns.given else Reader(fields, None, False)
        )

    def write(self, given: Any, one_row: bool, out: Floats, columns: Integers | None = None) -> bool | None:
        """Like `Program.run`, from a record or a list of them. None if that is not what is given."""
        program = self._program
        grid = np.empty(program.lines if one_row else (program.lines, len(out)))
        return program.run(grid, out, columns) if read_into(self._reader, given, grid) else None
