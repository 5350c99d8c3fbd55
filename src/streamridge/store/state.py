"""All that a stream holds, and how it changes all at once.

A change is either one call of a kernel, or a step that `State.atomically` runs and that notes in the journal whatever
it overwrites. So an error or an interrupt can undo it, and a signal handler can be shown the state from before it.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from streamridge.errors import BusyError
from streamridge.inputs.delivery import Delivery
from streamridge.inputs.labels import Label
from streamridge.inputs.schema import Schema
from streamridge.kernels.admitting.ledger import POOL
from streamridge.kernels.columns import Integers
from streamridge.kernels.solving.equations import Objective
from streamridge.kernels.summing.precision import PRECISIONS, Policy
from streamridge.options import Options
from streamridge.store.journal import Journal
from streamridge.store.keys import FIRST_KEY, Keys
from streamridge.store.ledger import Ledger
from streamridge.store.locks import Lock, new_lock
from streamridge.store.positions import Positions
from streamridge.store.resetting import give_up_later_rows
from streamridge.store.scales import NO_SCALES, clear_scales, move_scales_back, refitted, start_from_summaries
from streamridge.store.staging import Staging
from streamridge.store.store import Store

Result = TypeVar("Result")

ONLY_KEY: Integers = np.zeros(1, np.int64)
"""A stream is a store with one key."""


class State:
    """Whoever reads or changes it holds its lock. The attributes declared here are None until it `has_columns`."""

    schema: Schema
    store: Store
    staging: Staging
    objective: Objective

    def __init__(self, options: Options, keyed: bool = False, borrow: float = 0.0) -> None:
        self.lock = new_lock()
        self.options, self.borrow = options, borrow
        self.keys = Keys() if keyed else None
        self.ledger = Ledger(options.memory, options.folds or 1, FIRST_KEY if keyed else 1)
        self.positions = Positions()
        self.scales = NO_SCALES
        """They have room for every key while the model is `robust` and has columns."""
        self.metadata: dict[str, Any] = {}
        vars(self).update(schema=None, store=None, staging=None, objective=None)
        self.journal = Journal()
        self.weighs = False
        """Whether rows are predicted before they are learned."""
        self.changes = 0
        """It rises, under the lock, just before anything may change, and so tells cheaply that nothing has."""
        self.atomically(self._set_rules)

    @property
    def has_columns(self) -> bool:
        return self.schema is not None

    @property
    def n_rows(self) -> int:
        return self.ledger.n_rows - (0 if self.keys is None else int(self.ledger.accounts["rows"][POOL]))

    def schema_for(self, piece: Delivery) -> Schema:
        """The schema to read a piece by: the state's own, or the one that the piece gives it."""
        X, y, options = piece.X, piece.y, self.options
        schema = self.schema or Schema.of(X, y, piece.flat, options.declared, options.on_invalid == "skip")
        schema = schema.keyed_by(piece.key_columns)
        if schema.columns.given and schema.targets.given:
            return schema
        targets = [piece.target_name] if piece.target_name else y.names_to_adopt()
        return schema.adopting(None if schema.columns.given else X.names_to_adopt(), targets)

    def key_numbers(self) -> Integers:
        """Of every key that has an account, the pool among them."""
        return ONLY_KEY if self.keys is None else np.append(POOL, self.keys.used_numbers())

    def changing(self) -> Lock:
        """The lock, for a change. A thread that holds it already has been interrupted by a signal handler."""
        if self.lock._is_owned():
            raise BusyError(
                "the model was changed from inside one of its own calls, as by a signal handler; "
                "a handler may save, solve and predict, and should leave changes to the main loop"
            )
        return self.lock

    def change(self, step: Callable[..., Result], *arguments: Any) -> Result:
        """Take the lock, and run a step `atomically` with nothing staged."""
        with self.changing():
            self.flush()
            return self.atomically(step, *arguments)

    def atomically(self, step: Callable[..., Result], *arguments: Any) -> Result:
        """Run a step, and undo all of it if anything is raised, even KeyboardInterrupt."""
        self.changes += 1
        try:
            try:
                result = step(*arguments)
                self.journal = Journal()
                return result
            except Exception:
                self._undo()
                raise
        except BaseException:  # an interrupt may also come while an error is being undone
            self._undo()
            raise

    def _undo(self) -> None:
        self.journal.undo()
        self.journal = Journal()

    def copy(self) -> "State":
        """An independent copy, without any change that is under way and with nothing staged."""
        shared = {id(part): part for part in (self.options, self.schema)}
        copy = deepcopy(self, shared | {id(self.lock): new_lock()})
        copy._undo()
        copy.flush()
        return copy

    def flush(self) -> None:
        """Move all staged rows into the store, as a change of its own."""
        if self.staging is not None and not self.staging.flush_in_place():
            self.atomically(lambda: self.staging.flush(self.journal))

    def as_if_flushed(self, read: Callable[[], None]) -> None:
        """Read with nothing staged, and then put it all back, so that the reading changes no later bit."""
        try:
            try:
                if self.has_columns:
                    self.staging.flush(self.journal)
                read()
            finally:
                self._undo()
        finally:  # an interrupt may also come while it is being undone
            self._undo()

    # The rest are steps, for `atomically`.

    def configure(self, options: Options) -> None:
        """Take new options that leave the store's shape as it is. Nothing may be staged."""
        self.journal.set(self, options=options)
        self._set_rules()
        if self.has_columns:
            for bank in self.store.banks:
                bank.revoke_allowances()
            self._adopt(replace(self.schema, time_unit=options.time_unit), new_stage=True)
            if options.robust:
                start_from_summaries(self.scales, self.store, self.key_numbers(), self.journal)

    def _set_rules(self) -> None:
        options = self.options
        self.journal.set(self, weighs=options.track_error or options.robust)
        self.ledger.set_rules(options.max_skew, options.on_invalid == "skip", self.borrow > 0, self.journal)

    def reshape(self, schema: Schema, past: float = 0) -> None:
        """Take a first schema, or one with other names, with more features that were 0, or targets that were `past`."""
        if schema is self.schema:
            return
        if not self.has_columns:
            self.journal.set(self, store=Store(self.ledger, schema.p, schema.k, self.borrow))
            self._adopt(replace(schema, time_unit=self.options.time_unit), new_stage=True)
            return
        origins = schema.origins_in(self.schema.adopting(schema.columns.names, schema.targets.names))
        features, targets = origins[: schema.p], origins[schema.p :] - self.schema.p
        moves = not np.array_equal(origins, np.arange(self.schema.p + self.schema.k))
        rearranges = moves and not self.store.take_spare_columns(features, targets, self.journal)
        if rearranges:
            self.staging.flush(self.journal)
            self.store.rearrange(features, targets, past, self.journal)
        self._adopt(schema, new_stage=rearranges, origins=(features, targets))

    def add_targets(self, names: list[str], past: float | None) -> None:
        """Targets that every row so far has lacked, or else had at this value. Nothing may be staged."""
        schema = self.schema.with_targets(names)
        if past is not None:
            self.reshape(schema, past)
        elif schema is not self.schema:
            self.store.add_missing_targets(schema.k - self.schema.k, self.journal)
            targets = np.where(np.arange(schema.k) < self.schema.k, np.arange(schema.k), -1)
            self._adopt(schema, new_stage=True, origins=(np.arange(schema.p), targets))

    def _adopt(self, schema: Schema, new_stage: bool, origins: tuple[Integers, Integers] | None = None) -> None:
        """Take a schema that suits the store, with all that follows from it and the options.

        `origins` are the old numbers of its features and its targets, if they have changed.
        """
        options, store = self.options, self.store
        if schema.terms and set(schema.terms) != set(options.terms):
            options = replace(options, terms=schema.terms, categorical=())
        objective = options.objective(schema)
        penalty = np.zeros(store.complete.shape.p)
        share = min(schema.alphas(options.alpha)) / self.ledger.slots_per_key
        penalty[store.features] = share * objective.factors
        policy = Policy(PRECISIONS[options.precision], penalty, options.standardize, options.fit_intercept)
        self.journal.set(self, schema=schema, options=options, objective=objective)
        self.journal.set(self, scales=refitted(self.scales, schema, store, origins) if options.robust else NO_SCALES)
        if options.track_error:
            store.track_errors(self.journal)
        if new_stage:
            self.journal.set(
                self, staging=Staging(store, self.keys is not None, policy, objective.threads, options.track_error)
            )
        else:
            self.journal.set(self.staging, policy=policy, threads=objective.threads)
        self.ledger.touch(ONLY_KEY, self.journal)

    def add_keys(self, labels: list[Label]) -> None:
        assert self.keys is not None
        if self.keys.add(labels, self.journal):
            self.store.make_room(len(self.keys.numbers), len(self.keys.labels), self.journal)
            if self.options.robust and len(self.scales.newest) < len(self.ledger.accounts):
                self.journal.set(self, scales=refitted(self.scales, self.schema, self.store))

    def drop_keys(self, labels: set[Label | None]) -> None:
        """Nothing may be staged."""
        assert self.keys is not None
        if len(numbers := self.keys.remove(labels, self.journal)):
            for bank in self.store.banks:
                bank.clear(self.ledger.slots_of(numbers), self.journal)
            clear_scales(self.scales, numbers, self.journal)
            self.ledger.close(numbers, self.journal)

    def advance_clock(self, time: float) -> None:
        self.ledger.advance(self.key_numbers(), time, self.journal)

    def reset_clock(self, time: float) -> int:
        """Returns how many rows it gave up. Nothing may be staged."""
        ledger, rows_before = self.ledger, self.n_rows
        keys = self.key_numbers()
        keys = keys[ledger.accounts["clock"][keys] > time]
        given_up = np.zeros(len(keys), np.int64)
        if self.has_columns and len(keys):
            given_up = give_up_later_rows(self.store, keys, time, self.journal)
        ledger.move_back(keys, time, given_up, self.journal)
        move_scales_back(self.scales, keys, time, self.journal)
        return rows_before - self.n_rows
