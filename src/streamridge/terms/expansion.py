"""The features of many rows, in the form that is quickest to sum: dense, sparse or coded."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamridge.kernels.columns import ColumnBlock, Floats, Integers, OneHot
from streamridge.kernels.threads import run_tasks
from streamridge.terms.base import Number, Term, TermFactor
from streamridge.terms.categories import Indicators
from streamridge.terms.coding import Coded, Coding
from streamridge.terms.costs import is_coded
from streamridge.terms.layout import Layout, Place
from streamridge.terms.program import Program

Inputs = Mapping[TermFactor, NDArray[Any]]
"""Each factor's column: numbers with NaN for a null, seconds, or the numbers of labels as int64."""

_CACHED_CELLS = 1 << 16


class Expansion:
    """Expands the terms of one layout."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._programs: dict[tuple[Term, ...], Program] = {}

    @cached_property
    def whole(self) -> Program:
        return Program(self.layout.places)

    @cached_property
    def number_lines(self) -> Integers:
        """The input line in `whole` of each of the layout's `numbers`."""
        return np.array([self.whole.line_of[factor] for factor in self.layout.numbers], np.int64)

    def dense(self, places: Sequence[Place], inputs: Inputs, length: int, threads: int) -> list[ColumnBlock]:
        """A block for each term. Kernels read numbers and the codes of labels where they lie."""
        written = [place for place in places if not isinstance(place.term, Number | Indicators)]
        if written:
            features = _features_of(written)
            out, columns = np.empty((length, len(features)), order="F"), np.zeros(self.layout.width + 1, np.int64)
            columns[features] = np.arange(len(features))

            def store(program: Program, grid: Floats, rows: slice) -> None:
                program.run(grid, out[rows], columns)

            self._run(written, inputs, length, threads, store)

        def block_of(place: Place) -> ColumnBlock:
            if isinstance(place.term, Number):
                return inputs[place.term]
            if isinstance(place.term, Indicators):
                return OneHot(inputs[place.term], place.width)
            return out[:, columns[place.start] :][:, : place.width]

        return list(map(block_of, places))

    def sparse(self, inputs: Inputs, length: int, threads: int) -> Any:
        """Compressed rows, all with the same number of entries."""
        from scipy.sparse import csr_array

        entries = self.whole.entries
        data, indices = np.empty((length, len(entries))), np.empty((length, len(entries)), np.int32)

        def store(program: Program, grid: Floats, rows: slice) -> None:
            program.run(grid)
            data[rows] = grid[entries["line"]].T
            np.add(grid[entries["group"]].T, entries["feature"], out=indices[rows], casting="unsafe")

        self._run(self.layout.places, inputs, length, threads, store)
        pointers = np.arange(length + 1, dtype=np.int32) * len(entries)
        return csr_array((data.reshape(-1), indices.reshape(-1), pointers), shape=(length, self.layout.width))

    def coded(self, inputs: Inputs, length: int, threads: int) -> tuple[list[ColumnBlock], Coding]:
        """Narrow terms as dense blocks, and wide ones by a code in each row."""
        narrow = [place for place in self.layout.places if not is_coded(place)]
        terms = [
            Coded(place, np.ascontiguousarray(inputs[place.term]), None)
            if isinstance(place.term, Indicators)
            else Coded(place, np.empty(length, np.int64), np.empty((place.nonzeros, length)))
            for place in filter(is_coded, self.layout.places)
        ]
        written = [(place, codes, values) for place, codes, values in terms if values is not None]

        def store(program: Program, grid: Floats, rows: slice) -> None:
            program.run(grid)
            for place, codes, values in written:
                group = program.groups[place.term]
                codes[rows], values[:, rows] = grid[group], grid[group + 1 :][: len(values)]

        self._run([place for place, _, _ in written], inputs, length, threads, store)
        return self.dense(narrow, inputs, length, threads), Coding(_features_of(narrow), terms)

    def _run(
        self,
        places: Sequence[Place],
        inputs: Inputs,
        length: int,
        threads: int,
        finish: Callable[[Program, Floats, slice], None],
    ) -> None:
        """Give `finish` a grid of inputs for each stretch of rows that stays in the cache, on several threads."""
        if not places:
            return
        if (terms := tuple(place.term for place in places)) not in self._programs:
            self._programs[terms] = Program(places)
        program = self._programs[terms]
        columns = [inputs[factor] for factor in program.inputs]
        stretch = min(length, _CACHED_CELLS // program.lines + 1)
        waiting = list(range(0, length, stretch))

        def work(_: Integers) -> None:
            grid = np.empty((program.lines, stretch))
            while (start := _next_of(waiting)) is not None:
                rows = slice(start, min(start + stretch, length))
                for line, column in enumerate(columns):
                    grid[line, : rows.stop - start] = column[rows]
                finish(program, grid[:, : rows.stop - start], rows)

        run_tasks(work, len(waiting) // 4, threads)


def _next_of(waiting: list[int]) -> int | None:
    """`pop` is atomic even without the GIL, which an iterator is not."""
    try:
        return waiting.pop()
    except IndexError:
        return None


def _features_of(places: Sequence[Place]) -> Integers:
    return np.array([place.start + j for place in places for j in range(place.width)], np.int64)
