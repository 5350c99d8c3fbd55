"""What a runner learns, checked before any message is read."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from confluent_kafka import Message

from streamridge import CheckpointError, InputError, KeyedRidge, MergeError, StreamingRidge
from streamridge.distributed.partitioned import blank_for_partition, counts_rows, term_columns
from streamridge.kafka.records import Decoder, Fields, MessageRecord, Stream, learn_records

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

    def __post_init__(self) -> None:
        template, fields = self.template, self.fields
        if not isinstance(template, StreamingRidge | KeyedRidge) or template.n_rows:
            raise InputError(f"the template is {template!r}; expected a model with no rows, such as ridge.blank()")
        if isinstance(template, KeyedRidge) != (fields.key is not None):
            raise InputError(f"got {template!r} and key={fields.key!r}; expected a key for a KeyedRidge, and only then")
        if not self.columns or (fields.features and set(fields.features) != set(self.columns)):
            raise InputError(
                f"got features={fields.features!r} and terms={template.options.terms!r}; expected one or the other"
            )
        if not isinstance(self.poison_limit, Integral) or self.poison_limit < 1:
            raise InputError(f"poison_limit is {self.poison_limit!r}; expected a number of messages, one or more")
        # Options that do not suit the fields fail here. Later, they would make every message look like poison.
        names = [*self.columns, *fields.targets, fields.weight, fields.time, fields.key]
        sample = {name: 1 for name in names if name is not None}
        learn_records(template.blank(), fields, [sample], time=[1] if self.uses_timestamps else None)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(term_columns(self.template) or self.fields.features)

    @property
    def uses_timestamps(self) -> bool:
        memory = self.template.options.memory
        return memory is not None and memory.timed and self.fields.time is None

    @property
    def can_merge_partitions(self) -> bool:
        """Two partitions' rows have no common order to count in, though each key's may."""
        return not counts_rows(self.template) or self.fields.key is not None

    def new_state(self) -> Stream:
        return blank_for_partition(self.template)  # type: ignore[type-var]

    def adopt(self, saved: Stream, where: object) -> Stream:
        """A saved state under the template's options, so that a restart can change alpha or the solver."""
        advice = "Restore the old settings, or relearn the topic into a new directory"
        expected = (set(self.columns), set(self.fields.targets))
        if saved.columns and (set(saved.columns), set(saved.targets)) != expected:
            raise CheckpointError(
                f"the checkpoint in {where} predicts {saved.targets} from {saved.columns}; "
                f"expected {self.fields.targets} from {self.columns}. {advice}"
            )
        try:
            return (self.template.blank() if saved.clock else self.new_state()).merge(saved)  # type: ignore[arg-type]
        except MergeError as error:
            raise CheckpointError(f"the template does not suit the checkpoint in {where}: {error}. {advice}") from error

    def report(self, message: Message, error: Exception) -> None:
        """Deal with a poison message. It may be passed over once this has returned."""
        if self.on_poison is not None:
            self.on_poison(message, error)
            return
        fault = f"offset {message.offset()} of {message.topic()}/{message.partition()} cannot be learned: {error!r}"
        if self.template.options.on_invalid == "raise":
            raise InputError(f"{fault}. To go on past such messages, pass on_poison= or on_invalid='skip'") from error
        logger.warning("%s", fault)
