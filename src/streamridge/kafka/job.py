"""What a runner learns, checked before any message is read."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from confluent_kafka import Message

from streamridge import CheckpointError, InputError, KeyedRidge, MergeError
from streamridge.distributed.directory import NOTES_PREFIX, SEED_ROWS, roles_in, seed_beside
from streamridge.distributed.outline import Outline
from streamridge.distributed.partitioned import Stream, blank_for_partition, counts_rows, term_columns
from streamridge.kafka.records import Decoder, Fields, MessageRecord, learn_records

PoisonHandler = Callable[[Message, Exception], object]
PredictionHandler = Callable[[Sequence[Message], Sequence[MessageRecord], np.ndarray[Any, Any]], object]

logger = logging.getLogger("streamridge.kafka")


@dataclass(frozen=True)
class LearningJob:
    template: Stream
    fields: Fields
    decode: Decoder
    on_poison: PoisonHandler | None
    on_predictions: PredictionHandler | None
    poison_limit: int
    seed: Stream | None = None
    """The directory's own, under the template's options."""

    def __post_init__(self) -> None:
        template, fields = self.template, self.fields
        if isinstance(template, KeyedRidge) != (fields.key is not None):
            raise InputError(f"got {template!r} and key={fields.key!r}; expected a key for a KeyedRidge, and only then")
        if not self.columns or (fields.features and set(fields.features) != set(self.columns)):
            raise InputError(
                f"got features={fields.features!r} and terms={template.options.terms!r}; expected one or the other"
            )
        if not isinstance(self.poison_limit, Integral) or self.poison_limit < 1:
            raise InputError(f"poison_limit is {self.poison_limit!r}; expected a number of messages, one or more")
        # Options that do not suit the fields fail here. Later, they would make every message look like poison.
        self._learn_a_sample(template.blank())

    def _learn_a_sample(self, trial: Stream) -> None:
        names = [*self.columns, *self.fields.targets, *self.fields.roles.values()]
        sample = {name: 1 for name in names if name is not None}
        learn_records(trial, self.fields, [sample], time=[1] if self.uses_timestamps else None)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(term_columns(self.template) or self.fields.features)

    @property
    def outline(self) -> Outline:
        return Outline(self.template, self.columns, self.fields.targets)

    @property
    def uses_timestamps(self) -> bool:
        memory = self.template.options.memory
        return memory is not None and memory.timed and self.fields.time is None

    @property
    def can_merge_partitions(self) -> bool:
        """Two partitions' rows have no common order to count in. Each key's may, unless they follow a seed's."""
        return not counts_rows(self.template) or (self.fields.key is not None and self.seed is None)

    def new_state(self) -> Stream:
        return blank_for_partition(self.template if self.seed is None else self.seed)

    def first_state(self, source: str) -> Stream:
        """The seed is kept apart from the partitions, so that it counts once, unless its count of rows must go on."""
        if self.seed is not None and counts_rows(self.seed):
            return deepcopy(self.seed)
        state = self.new_state()
        if self.seed is not None and source in self.seed.positions:
            state.advance(source, self.seed.positions[source])
        return state

    def guide_for(self, state: Stream) -> Stream | None:
        """A model of a partition's rows and the seed's, if the state lacks the seed and anything is predicted."""
        options = self.template.options
        predicts = options.robust or options.track_error or self.on_predictions is not None
        if self.seed is None or SEED_ROWS in state.metadata or not predicts:
            return None
        return self.outline.merged([state, seed_beside([state], deepcopy(self.seed))]).configure(track_error=False)

    def adopt(self, saved: Stream, what: str) -> Stream:
        """A saved state under the template's options, and with the columns and targets that have been added since."""
        advice = "Restore the old settings, or relearn the topic into a new directory"
        for roles in roles_in(saved):
            if roles != self.fields.roles:
                raise CheckpointError(f"{what} has the fields {roles}; expected {self.fields.roles}. {advice}")
        try:
            state = self.outline.merged([saved])
        except MergeError as error:
            raise CheckpointError(f"the template does not suit {what}: {error}. {advice}") from error
        if state.columns and not self._has_our_names(state):
            raise CheckpointError(
                f"{what} predicts {saved.targets} from {saved.columns}; expected {self.fields.targets} from "
                f"{self.columns}, with any new ones last. {advice}"
            )
        return state if state.clock else state.merge(self.new_state())  # type: ignore[arg-type]

    def as_seed(self, template: Stream) -> Stream:
        """A copy of a template's rows, with the columns and targets that the fields add to them."""
        try:
            seed = self.outline.merged([template])
        except MergeError as error:
            raise InputError(f"the template's rows do not suit {self.fields!r}: {error}") from error
        if not self._has_our_names(seed):
            raise InputError(
                f"the template's rows predict {template.targets} from {template.columns}; expected "
                f"{self.fields.targets} from {self.columns}, as in the fields"
            )
        for key in [key for key in seed.metadata if key.startswith(NOTES_PREFIX)]:  # left by another directory
            del seed.metadata[key]
        seed.metadata[SEED_ROWS] = seed.n_rows
        return seed

    def _has_our_names(self, state: Stream) -> bool:
        if (state.columns, state.targets) == (self.columns, self.fields.targets):
            return True
        trial = deepcopy(state)
        with suppress(InputError):
            self._learn_a_sample(trial)  # which names a seed that was learned from arrays
        has_unnamed_seed = self.seed is not None and set(self.seed.columns) != set(self.columns)
        if has_unnamed_seed or isinstance(self.template.options.penalty_factor, tuple):  # these go by position
            return (trial.columns, trial.targets) == (self.columns, self.fields.targets)
        return (set(trial.columns), trial.targets) == (set(self.columns), self.fields.targets)

    def report(self, message: Message, error: Exception) -> None:
        """Deal with a poison message. It may be passed over once this has returned."""
        if self.on_poison is not None:
            self.on_poison(message, error)
            return
        fault = f"offset {message.offset()} of {message.topic()}/{message.partition()} cannot be learned: {error!r}"
        if self.template.options.on_invalid == "raise":
            raise InputError(f"{fault}. To go on past such messages, pass on_poison= or on_invalid='skip'") from error
        logger.warning("%s", fault)
