"""All that a stream holds, and the steps that change it. Each step is to be run through `atomically`."""

from collections.abc import Callable
from dataclasses import replace
from itertools import filterfalse
from typing import Any, TypeVar

import numpy as np

from streamridge.inputs.batch import Batch
from streamridge.inputs.labels import Label
from streamridge.inputs.schema import Schema
from streamridge.inputs.screening import Suspect
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.pool import available_cores
from streamridge.learning.jumps import longest_believed
from streamridge.learning.locks import new_lock
from streamridge.learning.positions import Positions
from streamridge.learning.precision import Policy
from streamridge.learning.stage import SparseStage, Stage
from streamridge.learning.summary import Journal, Summary
from streamridge.memory import Timeline
from streamridge.options import Options
from streamridge.solving.system import Objective

Result = TypeVar("Result")


class State:
    """Attributes are replaced, never changed, apart from the stage and the summary's journalled banks.

    `schema`, `summary`, `stage`, `objective` and `policy` exist once `has_columns`.
    """

    schema: Schema
    summary: Summary
    stage: Stage
    objective: Objective
    policy: Policy

    def __init__(self, options: Options, keyed: bool = False) -> None:
        self.lock = new_lock()
        self.options, self.timeline = options, Timeline(options.memory)
        self.keys: dict[Label, int] | None = {} if keyed else None
        self.has_columns = False
        self.held: Batch | None = None
        """A row whose time is not yet believed."""
        self.clock = -np.inf
        self.first_row: Batch | None = None
        """The only row learned, while the clock rests on nothing else."""
        self.positions = Positions()
        self.n_refused = 0
        self.error_sums: Floats | None = None
        self.last_coef: Floats | None = None
        self.open_stage: Stage | None = None
        """The stage, while plain rows may go straight onto it."""
        self.solved: Any = None
        """What was last solved, until something changes."""
        self.journal: Journal = []

    def atomically(self, step: Callable[..., Result], *arguments: Any) -> Result:
        """Run a step under the lock, and undo all of it if anything is raised, even KeyboardInterrupt."""
        with self.lock:
            before = self.__dict__.copy()
            journal: Journal = []
            staged = (self.stage.count, self.stage.vectors) if self.has_columns else None
            try:
                try:
                    self.journal = journal
                    result = step(*arguments)
                    self.journal = []
                    self.open_stage = self.stage if self._takes_plain_rows() else None
                    return result
                except Exception:
                    self._undo(before, journal, staged)
                    raise
            except BaseException:  # an interrupt may also come while an error is being undone
                self._undo(before, journal, staged)
                raise

    def _undo(self, before: dict[str, Any], journal: Journal, staged: tuple[int, dict[str, Any]] | None) -> None:
        for bank, cells, records in reversed(journal):
            bank[cells] = records
        self.__dict__.update(before)
        if staged is not None:
            self.stage.count, self.stage.vectors = staged

    def _takes_plain_rows(self) -> bool:
        special = self.timeline.timed or self.options.track_error or self.keys is not None
        return (
            self.has_columns
            and self.schema.is_plain
            and not special
            and type(self.stage) is Stage
            and not self.stage.vectors
        )

    @property
    def n_rows(self) -> int:
        with self.lock:
            return int(self.summary.seen.sum()) + self.stage.count if self.has_columns else 0

    def configure(self, options: Options) -> None:
        """Take new options that leave the summary's shape as it is."""
        if self.has_columns:
            self.flush()
            self.summary = self.summary.copy_of(np.arange(len(self.summary.seen)))  # which drops the allowances
        self.options, self.solved = options, None
        if self.has_columns:
            self._derive_settings()

    def _derive_settings(self) -> None:
        options, schema = self.options, self.schema
        factors, threads = schema.penalty_factors(options.penalty_factor), options.threads or available_cores()
        self.objective = Objective(options.fit_intercept, options.standardize, factors, threads)
        penalty = min(schema.alphas(options.alpha)) * factors / self.summary.cells_per_key
        self.policy = Policy(options.precision, penalty, options.standardize, options.fit_intercept, threads)

    def reshape(self, schema: Schema) -> None:
        """Take a first schema, or one with other names or with more features."""
        if not self.has_columns:
            self.summary = self._empty_summary(schema)
        elif schema is self.schema:
            return
        else:
            self.flush()
            old = self.schema.adopting(schema.columns.names, schema.targets.names)
            self.rearrange(schema.origins_in(old))
        if schema.terms and set(schema.terms) != set(self.options.terms):
            self.options = replace(self.options, terms=schema.terms, categorical=())
        self.schema, self.has_columns, self.solved, self.last_coef = schema, True, None, None
        self._derive_settings()
        self.stage = self.new_stage(sparse=False)

    def _empty_summary(self, schema: Schema) -> Summary:
        summary = Summary.empty(self.timeline, self.options.folds or 1, schema.p, schema.k, int(self.keys is None))
        summary.clocks[:] = self.clock
        return summary

    def rearrange(self, origins: Integers) -> None:
        p, self.first_row = len(origins) - self.summary.k, None
        if self.held is not None:
            row = np.hstack([*self.held.dense, *self.held.targets, [[1.0, 0.0]]])[:, origins]  # type: ignore[list-item]
            self.held = self.held._replace(dense=[row[:, :p]], targets=[row[:, p:]])
        if self.error_sums is not None:
            self.error_sums = self.error_sums[:, origins[p:] - self.summary.p]
        self.summary = self.summary.rearranged(origins)

    def _stage_limit(self) -> int:
        m = self.schema.p + self.schema.k
        return Stage.limit_for(m, 0 if self.keys is None else 16 * m * m * (1 << len(self.summary.seen).bit_length()))

    def new_stage(self, sparse: bool) -> Stage:
        schema = self.schema
        if sparse:
            return SparseStage(schema.p, schema.k)
        return Stage(schema.p, schema.k, self._stage_limit(), schema.numeric if schema.columns.given else ())

    def flush(self) -> None:
        """Summarise the staged rows. Nothing may be put on the same stage later in the same atomic step."""
        if self.has_columns and self.stage.count:
            self._summarise(self.stage.batch(), screened=True)
            self.stage.clear()

    def _summarise(self, batch: Batch, screened: bool) -> None:
        summary = self.summary if self.keys is None else self.summary.with_keys(len(self.keys))
        self.summary = summary.learned(batch, self.policy, self.journal, screened)

    def learn(self, batch: Batch, screened: bool, may_stage: bool) -> None:
        """Add rows that have been admitted."""
        self.solved = None
        sparse = batch.sparse is not None
        outgrown = self.keys is not None and not sparse and self.stage.limit != self._stage_limit()
        if may_stage and (sparse != isinstance(self.stage, SparseStage) or outgrown):
            self.flush()
            self.stage = self.new_stage(sparse)
        if not (may_stage and self.stage.suits(batch)):
            self.flush()
            self._summarise(batch, screened)
        elif not self.stage.take(batch) and not screened:
            raise Suspect
        elif self.stage.is_full:
            self.flush()

    def confirms_held(self, time: float) -> bool:
        return self.held is not None and time >= self.held.rows.time_span.highest - longest_believed(self.timeline)

    def settle_held(self, newest: float) -> bool:
        """Learn the held row if a row at this time confirms it, or else drop it as refused. True if it was learned."""
        confirmed, held, self.held = self.confirms_held(newest), self.held, None
        if held is None or not confirmed:
            self.n_refused += held is not None
            return False
        self.learn(held, screened=True, may_stage=False)
        self.clock, self.first_row = max(self.clock, held.rows.time_span.highest), None
        return True

    def doubt_first_row(self, newest: float) -> None:
        """Take back a lone first row and hold it, if other rows are far older: it would stop the clock for good."""
        if self.first_row is not None and -np.inf < newest < self.clock - longest_believed(self.timeline):
            self.settle_held(newest)
            self.held, self.first_row, self.clock, self.solved = self.first_row, None, -np.inf, None
            self.summary, self.stage = self._empty_summary(self.schema), self.new_stage(sparse=False)

    def advance_clock(self, time: float) -> None:
        if self.confirms_held(time):
            self.settle_held(time)
        self.flush()
        self.clock, self.first_row, self.solved = max(self.clock, time), None, None
        if self.has_columns:
            self.summary = self.summary.changed(clocks=np.maximum(self.summary.clocks, time))

    def number_keys(self, keys: list[Label]) -> list[int]:
        """The numbers of these keys, new ones included."""
        assert self.keys is not None
        if new := dict.fromkeys(filterfalse(self.keys.__contains__, keys)):
            self.keys = self.keys | {key: len(self.keys) + i for i, key in enumerate(new)}
            if self.has_columns:
                self.summary.with_keys(len(self.keys))  # too many are refused now, not once their rows are staged
        return list(map(self.keys.__getitem__, keys))

    def copy(self) -> "State":
        """An independent copy with nothing staged. This state stays as it is, to the bit."""
        with self.lock:
            copy = State(self.options)
            copy.__dict__ = self.__dict__ | {"lock": copy.lock, "open_stage": None, "solved": None, "journal": []}
            if self.has_columns:
                copy.summary = self.summary.copy_of(np.arange(len(self.summary.seen)))
                copy.stage = copy.new_stage(sparse=False)
                if self.stage.count:
                    copy._summarise(self.stage.batch(), screened=True)
            return copy
